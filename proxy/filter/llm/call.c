#include "proxy/filter/llm/call.h"

#include "audit/write/log.h"
#include "base/clock.h"
#include "proxy/filter/inject/inject.h"
#include "proxy/filter/request.h"
#include "proxy/filter/search.h"
#include "tenant/ledger.h"

enum { USD_PLACES = 9 };

/* Checks */

static bool needs_prices(const struct exchange *x)
{
    return exchange_has_token_budget(x) &&
           x->ruleset->budget->limits[BUDGET_USD] != BUDGET_UNLIMITED;
}

void llm_request_use_policy(struct llm_request *request, const struct exchange *x)
{
    /* Only Anthropic's replies count the tokens of a further model, as `iterations`. */
    bool has_steps = slice_ends(x->url.path, SLICE("/messages"));
    request->permitted = x->decision.models ? &x->decision.models->models->models : NULL;
    request->prices = has_steps && needs_prices(x) ? x->policy->prices : NULL;
}

void llm_reply_init(struct usage_reader *reply, const struct exchange *x)
{
    bool records = exchange_meter(x) && exchange_meter(x)->prompts;
    usage_reader_init(reply, records ? KEPT_TEXT_BYTES : 0);
    reply->completion.sensitive = reply->scan.text.sensitive = records;
}

enum fault llm_refuse_unseen(struct exchange *x, const char *what)
{
    exchange_refuse(x, FAULT_UNMETERED, "%s spends tokens where the budget cannot count them",
                    what);
    return exchange_hint(x, "make a plain or streamed call, or take `tokens` and `usd` out of the "
                            "budget");
}

static enum fault check_listed(struct exchange *x, struct slice model)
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

enum fault llm_check_model(struct exchange *x, struct slice model)
{
    TRY(check_listed(x, model));
    if (!needs_prices(x) || price_find(x->policy->prices, model))
        return FAULT_NONE;
    exchange_refuse(x, FAULT_UNMETERED, "the budget is in usd, and the model '%.*s' has no price",
                    SLICE_ARG(slice_first(model, MODEL_NAME_BYTES)));
    return exchange_hint(x, "add the model to `prices`");
}

enum fault llm_call_check(struct llm_call *call, struct exchange *x,
                          const struct llm_request *request, struct slice url_model)
{
    if (request->model_is_odd)
        return request_unreadable(x, llm_rule_key(x), "has a `model` that is not a name");
    /* If both the URL and the body name a model, the URL's is the one that runs. Both must pass. */
    struct slice in_body = model_name_slice(&request->model);
    if (url_model.len && in_body.len) {
        slice_take_prefix(&in_body, SLICE("models/"));
        TRY(check_listed(x, in_body));
    }
    struct slice model = url_model.len ? url_model : in_body;
    TRY(llm_check_model(x, model));
    model_name_set(&call->model, model);
    if (request->unlisted.len)
        TRY(llm_check_model(x, model_name_slice(&request->unlisted)));
    /* Even one that streams: it goes on after a hang-up, and can be read back for nothing. */
    if (request->in_background && exchange_has_token_budget(x))
        return llm_refuse_unseen(x, "a background response");
    call->facts.max_output_tokens = request->max_output_tokens * GREATER(request->answers, 1);
    return FAULT_NONE;
}

/* The charge */

static struct slice reply_model(const struct llm_call *call, const struct usage_reader *reply)
{
    return model_name_slice(reply->model.len ? &reply->model : &call->model);
}

/* The name that was asked for comes first, since a reply often names a dated snapshot of it. */
static const struct price *price_of(const struct llm_call *call, const struct exchange *x,
                                    const struct usage_reader *reply)
{
    const struct price *price = price_find(x->policy->prices, model_name_slice(&call->model));
    return price ? price : price_find(x->policy->prices, reply_model(call, reply));
}

static void charge(struct llm_call *call, struct exchange *x, const struct usage_reader *reply,
                   const struct token_usage *usage)
{
    uint64_t tokens = usage->input + usage->output;
    if (tokens <= call->charged_tokens)
        return;
    struct call_prices prices = {x->policy->prices, price_of(call, x, reply),
                                 model_name_slice(&call->model)};
    uint64_t nano_usd = prices.main ? charge_steps_nano_usd(usage, reply, &prices) : 0;
    int64_t amounts[BUDGET_ITEMS] = {
        [BUDGET_TOKENS] = (int64_t)(tokens - call->charged_tokens),
        [BUDGET_USD] = (int64_t)nano_usd - (int64_t)call->charged_nano_usd,
    };
    call->charged_tokens = tokens;
    call->charged_nano_usd = nano_usd;
    if (x->ruleset->budget)
        ledger_charge(x->tenant, x->ruleset->budget, amounts, clock_ms());
}

void llm_call_charge(struct llm_call *call, struct exchange *x, const struct usage_reader *reply)
{
    charge(call, x, reply, &reply->usage);
}

/* The event */

static void record_count(struct audit_log *log, const char *name, uint64_t count, bool known)
{
    if (known)
        audit_number(log, name, (int64_t)count);
    else
        audit_null(log, name);
}

enum kept_end { KEEP_START, KEEP_END };

static void record_text(struct exchange *x, const char *name, const struct buf *text,
                        enum kept_end kept)
{
    AUTO_BUF struct buf clean = {.sensitive = true};
    inject_scrub(x, buf_slice(text), &clean);
    search_mask(exchange_meter(x)->masked, &clean);
    for (size_t i = 0; i < x->decision.block_count; i++)
        search_mask(x->decision.blocks[i]->block, &clean);
    size_t excess = text->len - LESSER(text->len, RECORDED_TEXT_BYTES);
    struct slice shown = buf_slice(&clean);
    shown = kept == KEEP_END ? slice_after(shown, excess)
                             : slice_first(shown, shown.len - LESSER(excess, shown.len));
    audit_long_text(x->worker->audit, name, shown, RECORDED_TEXT_BYTES);
}

static void record_call(const struct llm_call *call, struct exchange *x,
                        const struct usage_reader *reply, bool estimated)
{
    struct audit_log *log = x->worker->audit;
    const struct token_usage *usage = &reply->usage;
    bool whole = reply->certainty == USAGE_FINAL;
    bool has_input = whole || reply->certainty == USAGE_INPUT_ONLY;
    metrics_add(&x->worker->metrics, METRIC_INPUT_TOKENS, has_input ? usage->input : 0);
    metrics_add(&x->worker->metrics, METRIC_OUTPUT_TOKENS, whole ? usage->output : 0);

    audit_begin(log, "llm", x->tenant->id);
    exchange_write_id(x);
    audit_string(log, "provider", provider_name(exchange_meter(x)->provider));
    audit_text(log, "host", host_slice(&x->url.host));
    if (reply_model(call, reply).len)
        audit_text(log, "model", reply_model(call, reply));
    else
        audit_null(log, "model");
    record_count(log, "status", call->origin_status, call->origin_status != 0);
    record_count(log, "input_tokens", usage->input, has_input);
    record_count(log, "cached_tokens", usage->cached, has_input);
    record_count(log, "output_tokens", usage->output, whole);
    audit_number(log, "charged_tokens", (int64_t)call->charged_tokens);
    audit_bool(log, "estimated", estimated);
    if (price_of(call, x, reply))
        audit_decimal(log, "usd", (int64_t)call->charged_nano_usd, USD_PLACES);
    else
        audit_null(log, "usd");
    audit_number(log, "duration_ms", call->facts.duration_ms);
    if (exchange_meter(x)->prompts) {
        record_text(x, "prompt", &call->prompt, KEEP_END);
        record_text(x, "completion", &reply->completion, KEEP_START);
    }
    audit_end(log);
}

void llm_call_finish(struct llm_call *call, struct exchange *x, const struct usage_reader *reply)
{
    call->facts.duration_ms = (clock_us() - call->started_us) / 1000;
    /* A provider does not bill for a call that it refuses. With no answer at all, it may have. */
    bool estimated = reply->certainty != USAGE_FINAL && call->origin_status < 300;
    struct token_usage usage = charge_estimate(reply, &call->facts);
    if (estimated || reply->certainty == USAGE_FINAL)
        charge(call, x, reply, &usage);
    record_call(call, x, reply, estimated);
}
