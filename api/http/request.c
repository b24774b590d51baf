#include "api/http/request.h"

#include "base/encoding.h"

void api_waits_call(struct link *waits, json_t *result, const char *failure)
{
    struct link due = {0};
    list_move_all(&due, waits);
    for (struct link *link; (link = list_pop(&due));) {
        struct api_wait *wait = CONTAINER_OF(link, struct api_wait, link);
        wait->done(wait->owner, result, failure);
    }
}

static void free_request(void *owner)
{
    struct api_request *r = owner;
    json_decref(r->json);
    buf_free(&r->body);
    arena_free(&r->arena);
    free(r);
}

void api_cut(struct api_request *r)
{
    if (!r->stream)
        return;
    http_stream_release(r->stream);
    r->stream = NULL;
    list_remove(&r->wait.link);
    list_remove(&r->in_flight);
    timer_stop(&r->body_deadline);
    task_schedule(r->loop, &r->task, free_request, r);
}

void api_interrupt(struct api_request *r, unsigned status, const char *message)
{
    if (!r->stream)
        return;
    api_fail(r, status, "%s", message);
    if (r->events && r->events->on_gone)
        r->events->on_gone(r->owner);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct api_request *r = owner;
    if (!r->events)
        return 0;
    return r->events->on_data ? r->events->on_data(r->owner, bytes) : bytes.len;
}

static void deliver_end(void *owner)
{
    struct api_request *r = owner;
    if (r->events && r->events->on_end)
        r->events->on_end(r->owner);
}

static void on_end(void *owner, UNUSED struct http_fields *trailers)
{
    ((struct api_request *)owner)->ended = true;
    deliver_end(owner);
}

static void on_drain(void *owner)
{
    struct api_request *r = owner;
    if (r->events && r->events->on_drain)
        r->events->on_drain(r->owner);
}

static void on_failure(void *owner, const struct http_failure *failure)
{
    api_interrupt(owner, fault_status(failure->fault),
                  failure->why ? failure->why : fault_name(failure->fault));
}

static void on_body_late(void *owner)
{
    api_fail(owner, 408, "the request's body did not arrive within %d seconds", API_BODY_MS / 1000);
}

struct api_request *api_request_new(struct api *api, struct loop *loop, struct http_stream *stream,
                                    struct http_head *head)
{
    static const struct http_stream_handler handler = {
        .on_data = on_data, .on_end = on_end, .on_drain = on_drain, .on_failure = on_failure};
    struct api_request *r = calloc(1, sizeof *r);
    if (!r) {
        http_stream_release(stream);
        return NULL;
    }
    *r = (struct api_request){
        .api = api, .loop = loop, .stream = stream, .head = head, .query = head->target};
    r->path = slice_take_item(&r->query, '?');
    timer_init(&r->body_deadline, loop, on_body_late, r);
    http_stream_set_owner(stream, &handler, r);
    return r;
}

bool api_method_is(const struct api_request *r, const char *method)
{
    return slice_equal(r->head->method, slice_of(method));
}

struct slice api_header(const struct api_request *r, const char *name)
{
    return http_field_value(&r->head->fields, slice_of(name));
}

const char *api_decode(struct api_request *r, struct slice text, bool plus_is_space)
{
    AUTO_BUF struct buf spaced = {0};
    AUTO_BUF struct buf decoded = {0};
    for (; text.len; text = slice_after(text, 1)) {
        if (slice_starts(text, SLICE("%00"))) {
            buf_add_text(&spaced, "\xef\xbf\xbd");
            text = slice_after(text, 2);
        } else if (plus_is_space && text.at[0] == '+') {
            buf_add_byte(&spaced, ' ');
        } else {
            buf_add_byte(&spaced, text.at[0]);
        }
    }
    percent_decode(&decoded, buf_slice(&spaced));
    const char *copy = arena_copy(&r->arena, buf_slice(&decoded)).at;
    return copy ? copy : "";
}

const char *api_query(struct api_request *r, const char *name)
{
    AUTO_BUF struct buf values = {0};
    size_t count = 0;
    for (struct slice rest = r->query; rest.len;) {
        struct slice value = slice_take_item(&rest, '&');
        if (slice_equal(slice_take_item(&value, '='), slice_of(name)))
            buf_printf(&values, "%s%.*s", count++ ? "," : "", SLICE_ARG(value));
    }
    return count ? api_decode(r, buf_slice(&values), true) : NULL;
}

void api_resume_body(struct api_request *r)
{
    if (r->stream)
        http_stream_resume(r->stream);
}

void api_follow(struct api_request *r, const struct api_request_events *events, void *owner)
{
    if (!r->stream)
        return;
    r->events = events;
    r->owner = owner;
    if (r->ended) {
        task_schedule(r->loop, &r->task, deliver_end, r);
        return;
    }
    if (!r->continued && !r->replied &&
        slice_equal_nocase(api_header(r, "Expect"), SLICE("100-continue")))
        http_stream_send_head(r->stream, &(struct http_head){.status = 100});
    r->continued = true;
    api_resume_body(r);
}

static size_t collect_body(void *owner, struct slice bytes)
{
    struct api_request *r = owner;
    if (bytes.len > r->most_bytes - r->body.len)
        api_fail(r, 413, "the request's body is over the limit of %zu bytes", r->most_bytes);
    else
        buf_add(&r->body, bytes);
    return bytes.len;
}

static void finish_body(void *owner)
{
    struct api_request *r = owner;
    timer_stop(&r->body_deadline);
    r->events = NULL;
    if (r->body.failed)
        api_fail(r, 503, "the service is out of memory");
    else
        r->on_body(r);
}

void api_read_body(struct api_request *r, size_t most_bytes, void (*done)(struct api_request *))
{
    static const struct api_request_events events = {collect_body, finish_body};
    if (!r->stream)
        return;
    r->on_body = done;
    r->most_bytes = most_bytes;
    timer_start(&r->body_deadline, API_BODY_MS);
    api_follow(r, &events, r);
}

void api_reply_header(struct api_request *r, const char *name, struct slice value)
{
    http_field_add(&r->reply_fields, &r->arena, arena_copy(&r->arena, slice_of(name)),
                   arena_copy(&r->arena, value));
}

void api_reply_head(struct api_request *r, unsigned status, const char *type, uint64_t length)
{
    if (!r->stream)
        return;
    if (type)
        api_reply_header(r, "Content-Type", slice_of(type));
    struct http_head head = {.status = status, .fields = r->reply_fields};
    if (length == API_STREAMED)
        head.body = BODY_STREAMED;
    else if (status != 204)
        head = (struct http_head){
            .status = status, .fields = r->reply_fields, .body = BODY_SIZED, .length = length};
    if (r->arena.failed)
        head.fields.count = 0;
    r->replied = true;
    http_stream_send_head(r->stream, &head);
}

void api_reply_data(struct api_request *r, struct slice bytes)
{
    if (r->stream && bytes.len)
        http_stream_send_data(r->stream, bytes);
}

bool api_reply_congested(struct api_request *r)
{
    return r->stream && http_stream_congested(r->stream);
}

void api_reply_end(struct api_request *r)
{
    if (r->stream)
        http_stream_send_end(r->stream, NULL);
    api_cut(r);
}

void api_reply(struct api_request *r, unsigned status, const char *type, struct slice body)
{
    if (r->replied) {
        api_cut(r);
        return;
    }
    api_reply_head(r, status, type, body.len);
    api_reply_data(r, body);
    api_reply_end(r);
}

void api_reply_json(struct api_request *r, unsigned status, json_t *body)
{
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    json_decref(body);
    if (text)
        api_reply(r, status, "application/json", slice_of(text));
    else
        api_fail(r, 503, "the service is out of memory");
}

bool api_fail(struct api_request *r, unsigned status, const char *format, ...)
{
    AUTO_BUF struct buf message = {0};
    AUTO_BUF struct buf body = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);
    buf_printf(&body, "{\"code\":%u,\"message\":", status);
    json_quote(&body, buf_slice(&message));
    buf_add_byte(&body, '}');
    api_reply(r, status, "application/json", buf_slice(&body));
    return false;
}
