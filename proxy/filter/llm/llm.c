/* `models` and `meter`: checks a call before it is sent, reads its usage as the reply passes, and
 * charges the budget as soon as the counts are final, so that the client's next call sees them. */
#include "proxy/filter/filters.h"
#include "proxy/filter/llm/call.h"
#include "proxy/filter/llm/reservation.h"
#include "proxy/filter/llm/socket.h"
#include "proxy/filter/llm/usage_hider.h"
#include "proxy/filter/request.h"

struct llm {
    bool is_metered; /* The exchange is one call, on a rule with `meter`. */
    enum llm_route route;
    struct llm_socket *socket; /* For ROUTE_SOCKET, which has many calls. */
    struct llm_call call;
    struct reservation reservation;
    bool hides_usage;
    struct usage_hider hider;
    struct usage_reader reply;
};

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
    llm->route = route;
    if (route == ROUTE_SOCKET) {
        llm->socket = llm_socket_new(x);
        return llm->socket ? llm : NULL;
    }
    llm->is_metered = route != ROUTE_UNSEEN && x->decision.meter;
    llm->call.started_us = x->started_us;
    llm->call.facts.has_output = route != ROUTE_INPUT_ONLY;
    llm_reply_init(&llm->reply, x);
    return llm;
}

/* The request */

static enum fault check_unseen(struct exchange *x)
{
    if (exchange_has_token_budget(x))
        return llm_refuse_unseen(x, x->request->upgrade.len ? "this WebSocket" : "this route");
    /* A WebSocket is here only because its rule says `websocket: true`. An origin could ignore the
     * upgrade on a request with a body, and run that as a call. */
    if (!x->decision.models || (x->request->upgrade.len && !request_has_body(x->request)))
        return FAULT_NONE;
    exchange_refuse(x, FAULT_MODEL_REFUSED, "this route runs models that `models` cannot see");
    return exchange_hint(x, "make a plain or streamed call, or take `models` off the rule '%s'",
                         x->decision.models->text.at);
}

static enum fault check_route(struct llm *llm, struct exchange *x)
{
    if (llm_route_spends(llm->route) && exchange_has_token_budget(x) &&
        llm_masks_reply(x->request, &x->url))
        return llm_refuse_unseen(x, "a call with a field mask");
    if (llm->socket)
        return llm_socket_admit(llm->socket, x);
    x->plain_response |= llm->is_metered;
    return llm->route == ROUTE_UNSEEN ? check_unseen(x) : FAULT_NONE;
}

static enum step llm_admit(void *state, struct exchange *x)
{
    return check_route(state, x) ? STEP_STOP : STEP_NEXT;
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

/* Mistral always reports usage, and answers 422 to a request that has `stream_options`. */
static bool reports_usage_unasked(const struct exchange *x)
{
    return exchange_meter(x)->provider == PROVIDER_MISTRAL ||
           slice_ends(host_slice(&x->url.host), SLICE(".mistral.ai"));
}

static enum fault read_request(struct llm *llm, struct exchange *x)
{
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    struct llm_request request = {0};
    llm_request_use_policy(&request, x);
    TRY(request_body(x, llm_rule_key(x), &storage, &body));
    if (body.len)
        TRY(request_scan(x, llm_rule_key(x), body, llm_request_terms(&request)));
    if (body.len && !request.is_object)
        return request_unreadable(x, llm_rule_key(x), "is not a JSON object");
    TRY(llm_call_check(&llm->call, x, &request, llm_path_model(x->url.path, &x->arena)));
    if (!llm->is_metered)
        return FAULT_NONE;
    llm->call.facts.request_bytes = body.len;
    if (exchange_meter(x)->prompts) {
        struct llm_prompt prompt = {&llm->call.prompt, KEPT_TEXT_BYTES};
        CLEANUP(json_scan_free)
        struct json_scan scan = {.terms = llm_prompt_terms(&prompt, body.len + KIB)};
        json_scan_feed(&scan, body);
    }
    if (llm->route == ROUTE_CHAT && request.streams && !request.asks_for_usage &&
        !reports_usage_unasked(x))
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
    static const struct llm_request unread = {0};
    struct llm *llm = state;
    enum fault fault = FAULT_NONE;
    if (llm->reservation.phase == RESERVATION_WAITING)
        return reservation_retry(&llm->reservation, x);
    if (llm->route == ROUTE_UNSEEN || llm->route == ROUTE_SOCKET)
        return STEP_NEXT;
    if (llm->route == ROUTE_READ)
        model_name_set(&llm->call.model, llm_path_model(x->url.path, &x->arena));
    else if (!must_read_body(llm, x))
        fault = llm_call_check(&llm->call, x, &unread, llm_path_model(x->url.path, &x->arena));
    else if (!x->held_whole)
        return STEP_MORE;
    else
        fault = read_request(llm, x);
    if (fault || !llm_route_spends(llm->route) || !exchange_has_token_budget(x))
        return fault ? STEP_STOP : STEP_NEXT;
    return reservation_take(&llm->reservation, x, &llm->call.facts,
                            price_find(x->policy->prices, model_name_slice(&llm->call.model)));
}

static enum fault llm_request_data(void *state, struct exchange *x, struct slice *bytes,
                                   UNUSED bool last)
{
    struct llm *llm = state;
    return llm->socket ? llm_socket_from_client(llm->socket, x, *bytes) : FAULT_NONE;
}

/* The reply */

static enum fault llm_response_head(void *state, struct exchange *x, struct http_head *head)
{
    struct llm *llm = state;
    if (llm->socket)
        return llm_socket_response_head(llm->socket, x, head);
    if (head->status < 200)
        return FAULT_NONE;
    llm->call.origin_status = head->status;
    if (llm->is_metered && head->status == 200)
        usage_reader_take_fields(&llm->reply, &head->fields);
    llm->hides_usage &= head->status == 200;
    if (llm->hides_usage && head->body == BODY_SIZED)
        head->body = BODY_STREAMED;
    return FAULT_NONE;
}

static enum fault llm_response_data(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    struct llm *llm = state;
    if (llm->socket)
        return llm_socket_from_origin(llm->socket, x, *bytes);
    if (!llm->is_metered)
        return FAULT_NONE;
    if (!llm->hides_usage)
        usage_reader_feed(&llm->reply, *bytes);
    else if (!usage_hider_pass(&llm->hider, &llm->reply, bytes, last))
        return exchange_out_of_memory(x);
    if (last)
        usage_reader_finish(&llm->reply);
    if (llm->reply.certainty == USAGE_FINAL)
        llm_call_charge(&llm->call, x, &llm->reply);
    return FAULT_NONE;
}

static void finish_call(struct llm *llm, struct exchange *x)
{
    usage_reader_catch_up(&llm->reply);
    if (llm->route == ROUTE_READ && llm->reply.certainty == USAGE_UNKNOWN)
        return;
    if (!llm->call.facts.request_bytes)
        llm->call.facts.request_bytes = x->bytes_up;
    llm_call_finish(&llm->call, x, &llm->reply);
}

static void llm_close(void *state, struct exchange *x)
{
    struct llm *llm = state;
    if (llm->socket)
        llm_socket_close(llm->socket, x);
    if (llm->is_metered && x->sent)
        finish_call(llm, x);
    reservation_release(&llm->reservation, x);
    buf_free(&llm->call.prompt);
    usage_hider_free(&llm->hider);
    usage_reader_free(&llm->reply);
}

const struct filter llm_filter = {
    .open = llm_open,
    .admit = llm_admit,
    .inspect = llm_inspect,
    .request_data = llm_request_data,
    .response_head = llm_response_head,
    .response_data = llm_response_data,
    .close = llm_close,
    .policy_replaced = filter_keeps_no_policy,
};
