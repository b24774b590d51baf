/* No message is held. A client's is scanned as it passes and judged at its last bytes, which a
 * refusal keeps from the origin; an origin cannot act on a message that never ends.
 *
 * `calls` has the responses that were asked for or announced and have not ended, oldest first. The
 * origin has announced the first `running` of them. */
#include "proxy/filter/llm/socket.h"

#include "base/clock.h"
#include "proxy/filter/llm/call.h"
#include "proxy/filter/request.h"
#include "proxy/filter/websocket.h"
#include "tenant/ledger.h"

#define EXTENSIONS SLICE("sec-websocket-extensions")

enum { SWITCHING_PROTOCOLS = 101, TYPE_BYTES = 64 };

enum event_type { TYPE_OTHER, TYPE_CREATED, TYPE_ENDED, TYPE_TRANSCRIBED, TYPE_ERROR };

struct llm_socket {
    struct slice url_model;
    bool upgraded;
    struct llm_call calls[SOCKET_MAX_CALLS];
    size_t count, running;
    struct {
        struct websocket_reader frames;
        struct llm_request request;
        struct json_scan scan, prompt_scan;
        struct llm_prompt prompt;
        struct buf text;
    } client;
    struct {
        struct websocket_reader frames;
        struct json_scan scan;
        enum event_type type;
        struct usage_reader reply;
    } origin;
};

static void on_type(void *owner, const struct json_value *value)
{
    static const struct {
        struct slice name;
        enum event_type type;
    } types[] = {
        {SLICE_INIT("response.created"), TYPE_CREATED},
        {SLICE_INIT("response.completed"), TYPE_ENDED},
        {SLICE_INIT("response.incomplete"), TYPE_ENDED},
        {SLICE_INIT("response.failed"), TYPE_ENDED},
        {SLICE_INIT("response.done"), TYPE_ENDED},
        {SLICE_INIT("conversation.item.input_audio_transcription.completed"), TYPE_TRANSCRIBED},
        {SLICE_INIT("error"), TYPE_ERROR},
    };
    for (size_t i = 0; value->id && value->kind == SCANNED_STRING && i < COUNT_OF(types); i++)
        if (slice_equal(value->text, types[i].name))
            *(enum event_type *)owner = types[i].type;
}

struct llm_socket *llm_socket_new(struct exchange *x)
{
    static const struct json_watch members[] = {{SLICE_INIT("type"), 1}, {{0}}};
    static const struct json_watch event = {.members = members};
    struct llm_socket *s = ARENA_NEW(&x->arena, struct llm_socket, 1);
    if (!s)
        return NULL;
    s->client.scan.terms = llm_request_terms(&s->client.request);
    s->client.prompt = (struct llm_prompt){&s->client.text, KEPT_TEXT_BYTES};
    s->client.prompt_scan.terms = llm_prompt_terms(&s->client.prompt, SOCKET_PROMPT_STRING_BYTES);
    s->origin.scan.terms = (struct json_scan_terms){&event, on_type, &s->origin.type, TYPE_BYTES};
    llm_reply_init(&s->origin.reply, x);
    return s;
}

enum fault llm_socket_admit(struct llm_socket *s, struct exchange *x)
{
    http_field_remove(&x->request->fields, EXTENSIONS);
    if (!slice_ends(request_loose_path(&x->arena, x->url.path), SLICE("/realtime")))
        return FAULT_NONE;
    /* A Realtime session has one model, and responds to speech without being asked. */
    s->url_model = llm_query_model(x->url.query, &x->arena);
    return llm_check_model(x, s->url_model);
}

enum fault llm_socket_response_head(struct llm_socket *s, struct exchange *x,
                                    const struct http_head *head)
{
    s->upgraded = head->status == SWITCHING_PROTOCOLS;
    if (s->upgraded && http_field_find(&head->fields, EXTENSIONS))
        return exchange_refuse(x, FAULT_ORIGIN_ENCODING,
                               "the origin uses a WebSocket extension that was not offered");
    return FAULT_NONE;
}

/* The calls */

static struct llm_call new_call(const struct llm_socket *s)
{
    struct llm_call call = {
        .facts.has_output = true, .started_us = clock_us(), .origin_status = SWITCHING_PROTOCOLS};
    model_name_set(&call.model, s->url_model);
    return call;
}

static enum fault add_call(struct llm_socket *s, struct exchange *x, struct llm_call call)
{
    if (s->count == SOCKET_MAX_CALLS) {
        exchange_refuse(x, FAULT_TOO_MANY, "this WebSocket has %d responses that have not ended",
                        SOCKET_MAX_CALLS);
        return exchange_hint(x, "wait for some to end, or open another WebSocket");
    }
    call.prompt = s->client.text;
    s->client.text = (struct buf){0};
    s->calls[s->count++] = call;
    return FAULT_NONE;
}

static void remove_call(struct llm_socket *s, size_t index)
{
    buf_free(&s->calls[index].prompt);
    s->running -= index < s->running;
    memmove(&s->calls[index], &s->calls[index + 1], (--s->count - index) * sizeof *s->calls);
}

static void finish_call(struct llm_socket *s, struct exchange *x, struct llm_call *call)
{
    llm_call_finish(call, x, &s->origin.reply);
    usage_reader_free(&s->origin.reply);
    llm_reply_init(&s->origin.reply, x);
}

/* Responses can end out of order, so it is the oldest call for the model that the reply names. */
static size_t find_ended_call(const struct llm_socket *s)
{
    size_t found = 0, longest = 0;
    for (size_t i = 0; i < (s->running ? s->running : s->count); i++) {
        struct slice asked = model_name_slice(&s->calls[i].model);
        if (asked.len > longest && slice_starts(model_name_slice(&s->origin.reply.model), asked)) {
            found = i;
            longest = asked.len;
        }
    }
    return found;
}

/* From the client */

static enum fault check_budget(struct exchange *x)
{
    const struct budget_spec *budget = x->ruleset->budget;
    if (!exchange_has_token_budget(x))
        return FAULT_NONE;
    struct balance balance = ledger_balance(x->tenant, budget, clock_ms());
    for (enum budget_item item = BUDGET_TOKENS; item <= BUDGET_USD; item++) {
        if (balance_left(&balance, budget, item))
            continue;
        exchange_refuse(x, FAULT_BUDGET, "this sandbox has spent its budget of %s",
                        budget_item_name(item));
        return exchange_hint(x, "raise `budget.%s` in the policy", budget_item_name(item));
    }
    return FAULT_NONE;
}

static enum fault end_client_message(struct llm_socket *s, struct exchange *x)
{
    const struct llm_request *request = &s->client.request;
    struct llm_call call = new_call(s);
    call.facts.request_bytes = s->client.scan.offset;
    if (!json_scan_finish(&s->client.scan))
        return request_unreadable(x, llm_rule_key(x), s->client.scan.error);
    if (!request->is_object)
        return request_unreadable(x, llm_rule_key(x), "is not a JSON object");
    TRY(check_budget(x));
    if (request->creates_response || request->model.len || request->model_is_odd ||
        request->unlisted.len)
        TRY(llm_call_check(&call, x, request, s->url_model));
    if (request->creates_response && exchange_meter(x))
        TRY(add_call(s, x, call));
    s->client.request = (struct llm_request){0};
    json_scan_restart(&s->client.scan);
    json_scan_restart(&s->client.prompt_scan);
    return FAULT_NONE;
}

enum fault llm_socket_from_client(struct llm_socket *s, struct exchange *x, struct slice bytes)
{
    char room[WEBSOCKET_PIECE_BYTES];
    struct slice data;
    for (enum websocket_part part;
         (part = websocket_next(&s->client.frames, &bytes, room, &data)) != WEBSOCKET_NOTHING;) {
        if (part == WEBSOCKET_BROKEN)
            return request_unreadable(x, llm_rule_key(x), "has a malformed WebSocket frame");
        llm_request_use_policy(&s->client.request, x);
        if (!json_scan_feed(&s->client.scan, data))
            return request_unreadable(x, llm_rule_key(x), s->client.scan.error);
        if (exchange_meter(x) && exchange_meter(x)->prompts)
            json_scan_feed(&s->client.prompt_scan, data);
        if (part == WEBSOCKET_LAST)
            TRY(end_client_message(s, x));
    }
    return FAULT_NONE;
}

/* From the origin */

static enum fault end_origin_message(struct llm_socket *s, struct exchange *x)
{
    enum event_type type = s->origin.type;
    s->origin.type = TYPE_OTHER;
    json_scan_restart(&s->origin.scan);
    usage_reader_end_message(&s->origin.reply);
    /* Some servers put zeros in each event, so only the counts at a response's end are final. */
    if (type != TYPE_ENDED && type != TYPE_TRANSCRIBED)
        s->origin.reply.certainty = USAGE_UNKNOWN;
    if ((type == TYPE_CREATED && s->running == s->count) || (type == TYPE_ENDED && !s->count))
        TRY(add_call(s, x, new_call(s)));
    if (type == TYPE_CREATED) {
        s->running++;
    } else if (type == TYPE_ENDED) {
        size_t index = find_ended_call(s);
        finish_call(s, x, &s->calls[index]);
        remove_call(s, index);
    } else if (type == TYPE_TRANSCRIBED && s->origin.reply.certainty == USAGE_FINAL) {
        struct llm_call call = new_call(s);
        finish_call(s, x, &call);
    } else if (type == TYPE_ERROR && s->running < s->count) {
        remove_call(s, s->running); /* The origin refused it, which costs nothing. */
    }
    return FAULT_NONE;
}

enum fault llm_socket_from_origin(struct llm_socket *s, struct exchange *x, struct slice bytes)
{
    char room[WEBSOCKET_PIECE_BYTES];
    struct slice data;
    if (!s->upgraded || !exchange_meter(x))
        return FAULT_NONE;
    for (enum websocket_part part;
         (part = websocket_next(&s->origin.frames, &bytes, room, &data)) != WEBSOCKET_NOTHING;) {
        if (part == WEBSOCKET_BROKEN)
            return exchange_refuse(x, FAULT_ORIGIN_PROTOCOL, "a WebSocket frame is malformed");
        json_scan_feed(&s->origin.scan, data);
        usage_reader_feed_message(&s->origin.reply, data);
        if (part == WEBSOCKET_LAST)
            TRY(end_origin_message(s, x));
    }
    return FAULT_NONE;
}

void llm_socket_close(struct llm_socket *s, struct exchange *x)
{
    for (; s->count; remove_call(s, 0))
        if (s->upgraded)
            finish_call(s, x, &s->calls[0]);
    json_scan_free(&s->client.scan);
    json_scan_free(&s->client.prompt_scan);
    buf_free(&s->client.text);
    json_scan_free(&s->origin.scan);
    usage_reader_free(&s->origin.reply);
}
