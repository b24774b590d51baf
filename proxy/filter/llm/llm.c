/* `models` and `meter`: checks a call before it is sent, reads its usage as the reply passes, and
 * charges the budget as soon as the counts are final, so that the client's next call sees them. */
#include "audit/write/log.h"
#include "base/clock.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/inject/inject.h"
#include "proxy/filter/llm/charge.h"
#include "proxy/filter/llm/request.h"
#include "proxy/filter/llm/usage_hider.h"
#include "proxy/filter/request.h"
#include "proxy/filter/search.h"
#include "tenant/ledger.h"

/* Of a prompt or a completion. The margin is scrubbed and then cut off, so that no secret is
 * missed for being cut in two. */
enum { RECORDED_TEXT_BYTES = 16 * KIB, SCRUB_MARGIN_BYTES = 8 * KIB };
enum { USD_PLACES = 9 };

struct llm {
    const struct meter_spec *meter; /* NULL if only the model is checked. */
    enum llm_route route;
    struct slice model;
    struct call_facts facts;
    unsigned origin_status;
    bool hides_usage;
    uint64_t charged_tokens, charged_nano_usd;
    struct buf prompt;
    struct usage_hider hider;
    struct usage_reader reply;
};

static bool has_token_budget(const struct llm *llm, const struct exchange *x)
{
    return llm->meter && budget_limits_tokens(x->ruleset->budget);
}

static void *llm_open(struct exchange *x)
{
    if (!x->decision.meter && !x->decision.models)
        return NULL;
    enum llm_route route = llm_route(x->request, &x->url, &x->arena);
    if (route == ROUTE_FREE || (route == ROUTE_READ && !x->decision.meter))
        return NULL;
    struct llm *llm = ARENA_NEW(&x->arena, struct llm, 1);
    if (!llm)
        return NULL;
    llm->meter = x->decision.meter ? x->decision.meter->meter : NULL;
    llm->route = route;
    llm->model = llm_path_model(x->url.path, &x->arena);
    llm->facts.has_output = route != ROUTE_INPUT_ONLY;
    bool records = llm->meter && llm->meter->prompts;
    usage_reader_init(&llm->reply, records ? RECORDED_TEXT_BYTES + SCRUB_MARGIN_BYTES : 0);
    llm->reply.completion.sensitive = llm->reply.scan.text.sensitive = records;
    return llm;
}

/* The request */

static enum fault refuse_unseen(struct exchange *x, const char *what)
{
    exchange_refuse(x, FAULT_UNMETERED, "%s spends tokens where the budget cannot count them",
                    what);
    return exchange_hint(x, "make a plain or streamed call, or take `tokens` and `usd` out of the "
                            "budget");
}

static enum step llm_admit(void *state, struct exchange *x)
{
    struct llm *llm = state;
    if (llm_route_spends(llm->route) && has_token_budget(llm, x) &&
        llm_masks_reply(x->request, &x->url)) {
        refuse_unseen(x, "a call with a field mask");
        return STEP_STOP;
    }
    if (llm->route != ROUTE_UNSEEN) {
        x->plain_response |= llm->meter != NULL;
        return STEP_NEXT;
    }
    if (has_token_budget(llm, x)) {
        refuse_unseen(x, x->request->upgrade.len ? "a WebSocket" : "this route");
        return STEP_STOP;
    }
    /* A WebSocket is here only because its rule says `websocket: true`. */
    if (x->decision.models && !x->request->upgrade.len) {
        exchange_refuse(x, FAULT_MODEL_REFUSED, "this route runs models that `models` cannot see");
        exchange_hint(x, "make a plain or streamed call, or take `models` off the rule '%s'",
                      x->decision.models->text.at);
        return STEP_STOP;
    }
    llm->meter = NULL;
    return STEP_NEXT;
}

static enum fault check_model(struct exchange *x, struct slice model)
{
    const struct rule *rule = x->decision.models;
    if (!rule || (model.len && name_list_has(&rule->models->models, model)))
        return FAULT_NONE;
    if (model.len)
        exchange_refuse(x, FAULT_MODEL_REFUSED, "the model '%.*s' is not permitted",
                        SLICE_ARG(slice_first(model, MODEL_NAME_BYTES)));
    else
        exchange_refuse(x, FAULT_MODEL_REFUSED, "the request names no model");
    const struct name_list *models = &rule->models->models;
    return exchange_hint(x, "use a model that `models` lists on the rule '%s'%s%s, or add this one",
                         rule->text.at, models->count ? ", such as " : "",
                         models->count ? models->patterns[0].at : "");
}

/* If both the path and the body name a model, the path's is the one that runs. Both must pass. */
static enum fault settle_model(struct llm *llm, struct exchange *x, struct slice in_body)
{
    if (llm->model.len && in_body.len) {
        slice_take_prefix(&in_body, SLICE("models/"));
        TRY(check_model(x, in_body));
    } else if (in_body.len) {
        llm->model = arena_copy(&x->arena, in_body);
    }
    TRY(check_model(x, llm->model));
    if (!has_token_budget(llm, x) || x->ruleset->budget->limits[BUDGET_USD] == BUDGET_UNLIMITED ||
        price_find(x->policy->prices, llm->model))
        return FAULT_NONE;
    exchange_refuse(x, FAULT_UNMETERED, "the budget is in usd, and the model '%.*s' has no price",
                    SLICE_ARG(slice_first(llm->model, MODEL_NAME_BYTES)));
    return exchange_hint(x, "add the model to `prices`");
}

static enum fault ask_for_usage(struct llm *llm, struct exchange *x,
                                const struct llm_request *request, struct slice body)
{
    AUTO_BUF struct buf edited = {.sensitive = x->held.sensitive};
    if (!llm_request_ask_for_usage(request, body, &edited))
        return request_unreadable(x, "meter", "has a `stream_options` that is not a small object");
    if (edited.failed)
        return exchange_out_of_memory(x);
    struct buf original = x->held;
    x->held = edited;
    edited = original;
    http_field_remove(&x->request->fields, SLICE("content-encoding"));
    llm->hides_usage = true;
    return FAULT_NONE;
}

static enum fault read_request(struct llm *llm, struct exchange *x)
{
    const char *rule_key = x->decision.models ? "models" : "meter";
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    struct llm_request request = {
        .permitted = x->decision.models ? &x->decision.models->models->models : NULL};
    TRY(request_body(x, rule_key, &storage, &body));
    if (body.len)
        TRY(request_scan(x, rule_key, body, llm_request_terms(&request)));
    if (body.len && !request.is_object)
        return request_unreadable(x, rule_key, "is not a JSON object");
    if (request.model_is_odd)
        return request_unreadable(x, rule_key, "has a `model` that is not a name");
    TRY(settle_model(llm, x, (struct slice){request.model.text, request.model.len}));
    if (request.unlisted.len)
        TRY(check_model(x, (struct slice){request.unlisted.text, request.unlisted.len}));
    if (!llm->meter)
        return FAULT_NONE;
    /* Even one that streams: it goes on after a hang-up, and can be read back for nothing. */
    if (request.in_background && has_token_budget(llm, x))
        return refuse_unseen(x, "a background response");
    llm->facts.request_bytes = body.len;
    llm->facts.max_output_tokens = request.max_output_tokens * GREATER(request.answers, 1);
    if (llm->meter->prompts)
        llm_request_prompt(body, RECORDED_TEXT_BYTES + SCRUB_MARGIN_BYTES, &llm->prompt);
    if (llm->route == ROUTE_CHAT && request.streams && !request.asks_for_usage)
        return ask_for_usage(llm, x, &request, body);
    return FAULT_NONE;
}

/* A route that is not known may take a form or a file, which can pass unread if no model need be
 * checked. */
static bool must_read_body(const struct llm *llm, const struct exchange *x)
{
    struct slice type = http_field_value(&x->request->fields, SLICE("content-type"));
    return llm->route != ROUTE_UNKNOWN || x->decision.models ||
           slice_starts_nocase(type, SLICE("application/json"));
}

static enum step llm_inspect(void *state, struct exchange *x)
{
    struct llm *llm = state;
    if (llm->route == ROUTE_READ || llm->route == ROUTE_UNSEEN)
        return STEP_NEXT;
    if (!must_read_body(llm, x))
        return settle_model(llm, x, SLICE("")) ? STEP_STOP : STEP_NEXT;
    if (!x->held_whole)
        return STEP_MORE;
    return read_request(llm, x) ? STEP_STOP : STEP_NEXT;
}

/* The reply */

static struct slice reply_model(const struct llm *llm)
{
    const struct model_name *named = &llm->reply.model;
    return named->len ? (struct slice){named->text, named->len} : llm->model;
}

/* The name that was asked for comes first, since a reply often names a dated snapshot of it. */
static const struct price *price_of(const struct llm *llm, const struct exchange *x)
{
    const struct price *price = price_find(x->policy->prices, llm->model);
    return price ? price : price_find(x->policy->prices, reply_model(llm));
}

/* Brings what has been charged up to `usage`. */
static void charge(struct llm *llm, struct exchange *x, const struct token_usage *usage)
{
    uint64_t tokens = usage->input + usage->output;
    if (tokens <= llm->charged_tokens)
        return;
    const struct price *price = price_of(llm, x);
    uint64_t nano_usd = price ? charge_nano_usd(usage, price) : 0;
    int64_t amounts[BUDGET_ITEMS] = {
        [BUDGET_TOKENS] = (int64_t)(tokens - llm->charged_tokens),
        [BUDGET_USD] = (int64_t)nano_usd - (int64_t)llm->charged_nano_usd,
    };
    llm->charged_tokens = tokens;
    llm->charged_nano_usd = nano_usd;
    if (x->ruleset->budget)
        ledger_charge(x->tenant, x->ruleset->budget, amounts, clock_ms());
}

static enum fault llm_response_head(void *state, UNUSED struct exchange *x, struct http_head *head)
{
    struct llm *llm = state;
    if (head->status < 200)
        return FAULT_NONE;
    llm->origin_status = head->status;
    llm->hides_usage &= head->status == 200;
    if (llm->hides_usage && head->body == BODY_SIZED)
        head->body = BODY_STREAMED;
    return FAULT_NONE;
}

static enum fault llm_response_data(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    struct llm *llm = state;
    if (!llm->meter)
        return FAULT_NONE;
    if (!llm->hides_usage)
        usage_reader_feed(&llm->reply, *bytes);
    else if (!usage_hider_pass(&llm->hider, &llm->reply, bytes, last))
        return exchange_out_of_memory(x);
    if (last)
        usage_reader_finish(&llm->reply);
    if (llm->reply.certainty == USAGE_FINAL)
        charge(llm, x, &llm->reply.usage);
    return FAULT_NONE;
}

/* The record */

static void record_count(struct audit_log *log, const char *name, uint64_t count, bool known)
{
    if (known)
        audit_number(log, name, (int64_t)count);
    else
        audit_null(log, name);
}

enum kept_end { KEEP_START, KEEP_END };

static void record_text(const struct llm *llm, struct exchange *x, const char *name,
                        const struct buf *text, enum kept_end kept)
{
    AUTO_BUF struct buf clean = {.sensitive = true};
    inject_scrub(x, buf_slice(text), &clean);
    search_mask(llm->meter->masked, &clean);
    for (size_t i = 0; i < x->decision.block_count; i++)
        search_mask(x->decision.blocks[i]->block, &clean);
    size_t excess = text->len - LESSER(text->len, RECORDED_TEXT_BYTES);
    struct slice shown = buf_slice(&clean);
    shown = kept == KEEP_END ? slice_after(shown, excess)
                             : slice_first(shown, shown.len - LESSER(excess, shown.len));
    audit_long_text(x->worker->audit, name, shown, RECORDED_TEXT_BYTES);
}

static void record_call(const struct llm *llm, struct exchange *x, bool estimated)
{
    struct audit_log *log = x->worker->audit;
    const struct token_usage *usage = &llm->reply.usage;
    bool whole = llm->reply.certainty == USAGE_FINAL;
    bool has_input = whole || llm->reply.certainty == USAGE_INPUT_ONLY;
    metrics_add(&x->worker->metrics, METRIC_INPUT_TOKENS, has_input ? usage->input : 0);
    metrics_add(&x->worker->metrics, METRIC_OUTPUT_TOKENS, whole ? usage->output : 0);

    audit_begin(log, "llm", x->tenant->id);
    audit_string(log, "provider", provider_name(llm->meter->provider));
    audit_text(log, "host", host_slice(&x->url.host));
    if (reply_model(llm).len)
        audit_text(log, "model", slice_first(reply_model(llm), MODEL_NAME_BYTES));
    else
        audit_null(log, "model");
    record_count(log, "status", llm->origin_status, llm->origin_status != 0);
    record_count(log, "input_tokens", usage->input, has_input);
    record_count(log, "cached_tokens", usage->cached, has_input);
    record_count(log, "output_tokens", usage->output, whole);
    audit_number(log, "charged_tokens", (int64_t)llm->charged_tokens);
    audit_bool(log, "estimated", estimated);
    if (price_of(llm, x))
        audit_decimal(log, "usd", (int64_t)llm->charged_nano_usd, USD_PLACES);
    else
        audit_null(log, "usd");
    audit_number(log, "duration_ms", llm->facts.duration_ms);
    if (llm->meter->prompts) {
        record_text(llm, x, "prompt", &llm->prompt, KEEP_END);
        record_text(llm, x, "completion", &llm->reply.completion, KEEP_START);
    }
    audit_end(log);
}

static void settle(struct llm *llm, struct exchange *x)
{
    usage_reader_catch_up(&llm->reply);
    if (llm->route == ROUTE_READ && llm->reply.certainty == USAGE_UNKNOWN)
        return;
    llm->facts.duration_ms = (clock_us() - x->started_us) / 1000;
    llm->facts.request_bytes = llm->facts.request_bytes ? llm->facts.request_bytes : x->bytes_up;
    /* A provider does not bill for what it turns away. With no answer at all, it may have. */
    bool estimated = llm->reply.certainty != USAGE_FINAL && llm->origin_status < 300;
    if (estimated) {
        struct token_usage usage = charge_estimate(&llm->reply, &llm->facts);
        charge(llm, x, &usage);
    }
    record_call(llm, x, estimated);
}

static void llm_close(void *state, struct exchange *x)
{
    struct llm *llm = state;
    if (llm->meter && x->sent)
        settle(llm, x);
    buf_free(&llm->prompt);
    usage_hider_free(&llm->hider);
    usage_reader_free(&llm->reply);
}

const struct filter llm_filter = {
    .open = llm_open,
    .admit = llm_admit,
    .inspect = llm_inspect,
    .response_head = llm_response_head,
    .response_data = llm_response_data,
    .close = llm_close,
};
