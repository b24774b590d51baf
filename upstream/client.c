#include "upstream/client.h"

#include "base/clock.h"

#include <time.h>
#include <unistd.h>

enum { FILE_BLOCK_BYTES = 32 * KIB };
/* So that a guarded request never gets a connection that was made without the guard. */
#define GUARDED_POOL UINT64_MAX

struct client_call {
    struct arena arena; /* Holds this and the copy of the request. */
    struct upstream *upstream;
    client_callback *callback;
    void *owner;

    struct url url;
    struct http_head head;
    struct slice body;
    size_t max_response_bytes;
    bool retried;

    int body_file;
    uint64_t body_file_bytes, body_file_sent;
    bool (*on_body)(void *owner, unsigned status, struct slice bytes);
    int64_t idle_ms; /* 0 if the deadline is fixed. */
    bool guarded;
    const struct address_permit *permit;

    struct upstream_wait wait;
    struct http_stream *stream;
    struct timer deadline;
    const char *mistake; /* In the request; reported when the deadline, set to now, comes. */
    struct client_response response;
    struct buf response_body;
};

static void stop(struct client_call *call)
{
    timer_stop(&call->deadline);
    upstream_cancel(&call->wait);
    if (call->stream)
        http_stream_release(call->stream);
    call->stream = NULL;
}

void client_cancel(struct client_call *call)
{
    if (!call)
        return;
    stop(call);
    buf_free(&call->response_body);
    arena_free(&call->arena);
}

static void finish(struct client_call *call, const struct client_response *response)
{
    stop(call);
    call->callback(call->owner, response);
    client_cancel(call);
}

static void fail(struct client_call *call, enum fault fault, const char *reason)
{
    finish(call, &(struct client_response){.fault = fault, .reason = reason});
}

static void on_head(void *owner, struct http_head *head)
{
    struct client_call *call = owner;
    call->response.status = head->status;
    call->response.fields = head->fields;
}

static void note_progress(struct client_call *call)
{
    if (call->idle_ms)
        timer_start(&call->deadline, call->idle_ms);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct client_call *call = owner;
    note_progress(call);
    if (call->on_body && call->response.status / 100 == 2) {
        if (!call->on_body(call->owner, call->response.status, bytes))
            fail(call, FAULT_BODY_TOO_LARGE, "the response was not accepted");
    } else if (bytes.len > call->max_response_bytes - call->response_body.len) {
        fail(call, FAULT_BODY_TOO_LARGE, "the response is too large");
    } else {
        buf_add(&call->response_body, bytes);
    }
    return bytes.len;
}

static void on_end(void *owner, struct http_fields *trailers UNUSED)
{
    struct client_call *call = owner;
    call->response.body = buf_slice(&call->response_body);
    if (call->response_body.failed)
        fail(call, FAULT_NO_RESOURCES, "the gateway is out of memory");
    else
        finish(call, &call->response);
}

/* Sends more of a body that is in a file. */
static void on_drain(void *owner)
{
    struct client_call *call = owner;
    while (call->body_file_sent < call->body_file_bytes && !http_stream_congested(call->stream)) {
        char block[FILE_BLOCK_BYTES];
        size_t wanted = LESSER(sizeof block, call->body_file_bytes - call->body_file_sent);
        ssize_t len = pread(call->body_file, block, wanted, (off_t)call->body_file_sent);
        if (len <= 0) {
            fail(call, FAULT_NO_RESOURCES, "the file to send cannot be read");
            return;
        }
        note_progress(call);
        http_stream_send_data(call->stream, (struct slice){block, (size_t)len});
        call->body_file_sent += (uint64_t)len;
        if (call->body_file_sent == call->body_file_bytes)
            http_stream_send_end(call->stream, NULL);
    }
}

static void open_stream(struct client_call *call);

static void on_failure(void *owner, const struct http_failure *failure)
{
    struct client_call *call = owner;
    bool repeatable =
        failure->unprocessed || (failure->stale && slice_equal(call->head.method, SLICE("GET")));
    if (!repeatable || call->retried) {
        fail(call, failure->fault, failure->why);
        return;
    }
    http_stream_release(call->stream);
    call->stream = NULL;
    call->retried = true;
    open_stream(call);
}

static void on_opened(void *owner, const struct upstream_result *result)
{
    static const struct http_stream_handler handler = {on_head, on_data, on_end, on_drain,
                                                       on_failure};
    struct client_call *call = owner;
    if (result->fault) {
        fail(call, result->fault, result->reason);
        return;
    }
    call->stream = result->stream;
    http_stream_set_owner(call->stream, &handler, call);
    http_stream_send_head(call->stream, &call->head);
    if (call->body_file_bytes) {
        call->body_file_sent = 0;
        on_drain(call);
        return;
    }
    http_stream_send_data(call->stream, call->body);
    http_stream_send_end(call->stream, NULL);
}

static void open_stream(struct client_call *call)
{
    /* What cannot be repeated is not risked on a connection that may have gone stale. */
    bool fresh = call->retried || !slice_equal(call->head.method, SLICE("GET"));
    struct upstream_request request = {.url = &call->url,
                                       .pool = call->guarded ? GUARDED_POOL : 0,
                                       .permit = call->permit,
                                       .http1_only = true,
                                       .fresh = fresh,
                                       .unguarded = !call->guarded};
    upstream_open(call->upstream, &call->wait, &request, on_opened, call);
}

static void on_deadline(void *owner)
{
    struct client_call *call = owner;
    if (call->mistake)
        fail(call, FAULT_BAD_REQUEST, call->mistake);
    else
        fail(call, FAULT_ORIGIN_TIMEOUT, "no whole answer came in time");
}

/* Returns what is wrong with the request, or NULL. */
static const char *copy_request(struct client_call *call, const struct client_request *request)
{
    struct arena *arena = &call->arena;
    struct url *url = &call->url;
    if (!url_parse(arena_copy(arena, request->url), url) ||
        (url->scheme != SCHEME_HTTP && url->scheme != SCHEME_HTTPS))
        return "the address is not an http:// or https:// URL";
    if (!field_name_valid(request->method))
        return "the method is not a token";

    AUTO_BUF struct buf authority = {0};
    url_write_authority(url, &authority);
    arena->failed |= authority.failed;
    call->body = arena_copy(arena, request->body);
    bool bodiless = !request->body.len && (slice_equal(request->method, SLICE("GET")) ||
                                           slice_equal(request->method, SLICE("HEAD")));
    call->head = (struct http_head){
        .method = arena_copy(arena, request->method),
        .scheme = slice_of(scheme_name(url->scheme)),
        .authority = arena_copy(arena, buf_slice(&authority)),
        .target = arena_printf(arena, "%.*s%.*s", SLICE_ARG(url->path), SLICE_ARG(url->query)),
        .sensitive_target = true,
        .body = bodiless ? BODY_NONE : BODY_SIZED,
        .length = request->body_file_bytes ? request->body_file_bytes : request->body.len};
    for (size_t i = 0; i < request->field_count; i++) {
        const struct field *given = &request->fields[i];
        if (!field_name_valid(given->name) || !field_value_valid(given->value))
            return "a header holds a byte that HTTP cannot carry";
        struct field *copy =
            http_field_add(&call->head.fields, arena, arena_copy(arena, given->name),
                           arena_copy(arena, given->value));
        if (copy)
            copy->sensitive = true;
    }
    return NULL;
}

struct client_call *client_send(struct upstream *u, const struct client_request *request,
                                client_callback *callback, void *owner)
{
    struct arena arena = {.sensitive = true};
    struct client_call *call = ARENA_NEW(&arena, struct client_call, 1);
    if (!call)
        return NULL;
    *call = (struct client_call){.arena = arena,
                                 .upstream = u,
                                 .callback = callback,
                                 .owner = owner,
                                 .max_response_bytes = request->max_response_bytes
                                                           ? request->max_response_bytes
                                                           : CLIENT_RESPONSE_BYTES,
                                 .body_file = request->body_file,
                                 .body_file_bytes = request->body_file_bytes,
                                 .on_body = request->on_body,
                                 .guarded = request->guarded,
                                 .permit = request->permit,
                                 .response_body.sensitive = true};
    call->mistake = copy_request(call, request);
    if (call->arena.failed) {
        client_cancel(call);
        return NULL;
    }
    int64_t timeout_ms = request->timeout_ms ? request->timeout_ms : CLIENT_TIMEOUT_MS;
    call->idle_ms = request->timeout_is_idle ? timeout_ms : 0;
    timer_init(&call->deadline, upstream_loop(u), on_deadline, call);
    timer_start(&call->deadline, call->mistake ? 0 : timeout_ms);
    if (!call->mistake)
        open_stream(call);
    return call;
}

int64_t client_retry_after_ms(const struct client_response *response, int64_t longest_ms)
{
    struct slice value = http_field_value(&response->fields, SLICE("Retry-After"));
    uint64_t seconds;
    if (slice_to_u64(value, &seconds))
        return (int64_t)LESSER(seconds, (uint64_t)longest_ms / 1000) * 1000;
    char text[64];
    struct tm date = {0};
    if (!slice_to_text(value, text, sizeof text) || !strptime(text, "%a, %d %b %Y %T GMT", &date))
        return 0;
    int64_t ms = (int64_t)timegm(&date) * 1000 - clock_wall_ms();
    return LESSER(GREATER(ms, 0), longest_ms);
}
