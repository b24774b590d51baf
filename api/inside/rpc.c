#include "api/inside/rpc.h"

#include "base/encoding.h"

#include <errno.h>

enum { ENVELOPE_BYTES = 5, ENVELOPE_LAST = 2, NAME_BYTES = 64 };

static const struct {
    const char *name;
    unsigned status;
} codes[] = {
    [RPC_INVALID_ARGUMENT] = {"invalid_argument", 400},
    [RPC_DEADLINE_EXCEEDED] = {"deadline_exceeded", 504},
    [RPC_NOT_FOUND] = {"not_found", 404},
    [RPC_ALREADY_EXISTS] = {"already_exists", 409},
    [RPC_PERMISSION_DENIED] = {"permission_denied", 403},
    [RPC_RESOURCE_EXHAUSTED] = {"resource_exhausted", 429},
    [RPC_FAILED_PRECONDITION] = {"failed_precondition", 400},
    [RPC_UNIMPLEMENTED] = {"unimplemented", 501},
    [RPC_INTERNAL] = {"internal", 500},
    [RPC_UNAUTHENTICATED] = {"unauthenticated", 401},
};

static const char *content_type(const struct rpc_method *method)
{
    return method->kind == RPC_UNARY ? "application/json" : "application/connect+json";
}

bool rpc_is_open(const struct call *call)
{
    return call->request->stream != NULL;
}

struct call *rpc_call_of(struct link *link)
{
    return CONTAINER_OF(link, struct call, link);
}

static void close_call(void *owner)
{
    struct call *call = owner;
    void (*on_close)(struct call *) = call->on_close;
    call->on_close = NULL;
    list_remove(&call->link);
    timer_stop(&call->deadline);
    timer_stop(&call->keepalive);
    task_cancel(&call->next);
    guest_cancel(call->stream);
    call->stream = NULL;
    buf_free(&call->input);
    buf_free(&call->output);
    if (on_close)
        on_close(call);
}

static void send_envelope(struct call *call, char flags, struct slice message)
{
    struct api_request *r = call->request;
    char header[ENVELOPE_BYTES] = {flags, (char)(message.len >> 24), (char)(message.len >> 16),
                                   (char)(message.len >> 8), (char)message.len};
    if (!rpc_is_open(call))
        return;
    if (!r->replied)
        api_reply_head(r, 200, content_type(call->method), API_STREAMED);
    api_reply_data(r, (struct slice){header, sizeof header});
    api_reply_data(r, message);
    if (call->method->keepalive)
        timer_start(&call->keepalive, call->keepalive_ms);
}

static void end_stream(struct call *call, struct slice last)
{
    send_envelope(call, ENVELOPE_LAST, last);
    api_reply_end(call->request);
    close_call(call);
}

void rpc_end(struct call *call)
{
    end_stream(call, SLICE("{}"));
}

bool rpc_fail(struct call *call, enum rpc_code code, const char *format, ...)
{
    bool streams = call->method->kind != RPC_UNARY;
    AUTO_BUF struct buf message = {0};
    AUTO_BUF struct buf body = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);
    buf_printf(&body, "%s{\"code\":\"%s\",\"message\":", streams ? "{\"error\":" : "",
               codes[code].name);
    json_quote(&body, buf_slice(&message));
    buf_add_text(&body, streams ? "}}" : "}");
    if (streams) {
        end_stream(call, buf_slice(&body));
    } else {
        api_reply(call->request, codes[code].status, "application/json", buf_slice(&body));
        close_call(call);
    }
    return false;
}

bool result_lacks_user(const struct guest_result *result)
{
    return result->error == EINVAL &&
           slice_starts(slice_of(result->message), SLICE("the sandbox has no "));
}

static enum rpc_code code_of(uint64_t error)
{
    switch (error) {
    case ENOENT:
        return RPC_NOT_FOUND;
    case EEXIST:
        return RPC_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return RPC_PERMISSION_DENIED;
    case EAGAIN:
    case EMFILE:
    case ENOSPC:
    case EDQUOT:
    case EOVERFLOW:
        return RPC_RESOURCE_EXHAUSTED;
    case EINVAL:
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case E2BIG:
    case EREMOTE:
        return RPC_INVALID_ARGUMENT;
    default:
        return RPC_INTERNAL;
    }
}

void rpc_fail_as_guest(struct call *call, const struct guest_result *result)
{
    rpc_fail(call, result_lacks_user(result) ? RPC_UNAUTHENTICATED : code_of(result->error), "%s",
             result->message);
}

void rpc_send(struct call *call, const struct buf *message)
{
    if (message->failed)
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "the service is out of memory");
    else
        send_envelope(call, 0, buf_slice(message));
}

void rpc_send_text(struct call *call, const char *message)
{
    send_envelope(call, 0, slice_of(message));
}

static void reply(struct call *call, struct slice message)
{
    if (call->method->kind == RPC_UNARY) {
        api_reply(call->request, 200, "application/json", message);
        close_call(call);
    } else {
        send_envelope(call, 0, message);
        rpc_end(call);
    }
}

void rpc_reply(struct call *call, const struct buf *message)
{
    if (message->failed)
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "the service is out of memory");
    else
        reply(call, buf_slice(message));
}

void rpc_reply_empty(struct call *call)
{
    reply(call, SLICE("{}"));
}

bool rpc_unpack(struct call *call, json_t *object, const char *format, ...)
{
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    int outcome = json_vunpack_ex(object, &error, JSON_STRICT, format, arguments);
    va_end(arguments);
    return outcome == 0 || rpc_fail(call, RPC_INVALID_ARGUMENT, "%s cannot take this request: %s",
                                    call->method->path, error.text);
}

/* Protobuf's JSON allows either spelling, and only the outermost names have several words. */
static void copy_in_camel_case(json_t *to, const char *name, json_t *value)
{
    char camel[NAME_BYTES] = "";
    for (size_t len = 0; *name && len < sizeof camel - 1; name++) {
        bool begins_word = name[0] == '_' && name[1] >= 'a' && name[1] <= 'z';
        name += begins_word;
        camel[len++] = (char)(begins_word ? *name - 'a' + 'A' : *name);
    }
    json_object_set_nocheck(to, camel, value);
}

static bool parse_message(struct call *call, struct slice text)
{
    json_error_t error = {.text = "it is no object"};
    json_auto_t *given = text.len ? json_loadb(text.at, text.len, 0, &error) : json_object();
    if (!json_is_object(given))
        return rpc_fail(call, RPC_INVALID_ARGUMENT,
                        "the message is not JSON that yett can read: %s", error.text);
    json_decref(call->request->json);
    call->message = call->request->json = must_have(json_object());
    const char *name;
    json_t *value;
    json_object_foreach (given, name, value)
        if (!json_is_null(value))
            copy_in_camel_case(call->message, name, value);
    return true;
}

/* False if the envelope is not whole yet, or if the call has failed. */
static bool take_envelope(struct call *call)
{
    struct buf *body = &call->request->body;
    struct slice rest = buf_slice(body), text;
    uint8_t flags;
    uint32_t len;
    if (!slice_take_u8(&rest, &flags) || !slice_take_u32(&rest, &len))
        return false;
    if (flags)
        return rpc_fail(call, RPC_UNIMPLEMENTED, "yett takes no compressed message");
    if (len > RPC_MESSAGE_BYTES)
        return rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "the message is over the limit of %d bytes",
                        RPC_MESSAGE_BYTES);
    if (!slice_take(&rest, len, &text) || !parse_message(call, text))
        return false;
    buf_drop(body, body->len - rest.len);
    return true;
}

static void advance(void *owner)
{
    struct call *call = owner;
    struct api_request *r = call->request;
    if (call->busy || !rpc_is_open(call))
        return;
    if (call->method->kind == RPC_UNARY) {
        call->busy = call->body_ended && parse_message(call, buf_slice(&r->body));
    } else if (take_envelope(call)) {
        call->busy = true;
    } else if (call->body_ended && call->method->kind == RPC_CLIENT_STREAM && !r->body.len) {
        call->busy = true;
        call->message = NULL;
    } else if (call->body_ended) {
        rpc_fail(call, RPC_INVALID_ARGUMENT, "the request ends before its message does");
    }
    if (!call->busy) {
        api_resume_body(r);
        return;
    }
    if (call->method->kind != RPC_CLIENT_STREAM) {
        buf_free(&r->body);
        timer_stop(&call->keepalive);
    }
    call->method->handle(call);
}

void rpc_next(struct call *call)
{
    call->busy = false;
    task_schedule(call->request->loop, &call->next, advance, call);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct call *call = owner;
    struct buf *body = &call->request->body;
    if (call->busy)
        return call->method->kind == RPC_CLIENT_STREAM ? 0 : bytes.len;
    buf_add(body, bytes);
    if (body->failed || (call->method->kind == RPC_UNARY && body->len > RPC_MESSAGE_BYTES))
        rpc_fail(call, RPC_RESOURCE_EXHAUSTED, "the message is over the limit of %d bytes",
                 RPC_MESSAGE_BYTES);
    else if (call->method->kind != RPC_UNARY)
        advance(call);
    return bytes.len;
}

static void on_end(void *owner)
{
    ((struct call *)owner)->body_ended = true;
    advance(owner);
}

static void on_drain(void *owner)
{
    struct call *call = owner;
    if (call->on_drain)
        call->on_drain(call);
}

static void on_deadline(void *owner)
{
    rpc_fail(owner, RPC_DEADLINE_EXCEEDED, "the call's time is up");
}

/* Until the message has come, this timer bounds the wait for it. */
static void on_silence(void *owner)
{
    struct call *call = owner;
    if (!call->busy)
        rpc_fail(call, RPC_DEADLINE_EXCEEDED, "the message did not arrive within %d seconds",
                 API_BODY_MS / 1000);
    else if (!api_reply_congested(call->request))
        rpc_send_text(call, call->method->keepalive);
}

static bool read_user(struct call *call)
{
    struct api_request *r = call->request;
    struct slice value = api_header(r, "Authorization");
    AUTO_BUF struct buf decoded = {0};
    if (!slice_starts_nocase(value, SLICE("Basic ")))
        return true;
    if (!base64_decode(&decoded, slice_trim(slice_after(value, strlen("Basic ")))) ||
        slice_has_byte(buf_slice(&decoded), '\0'))
        return rpc_fail(call, RPC_UNAUTHENTICATED, "Authorization must be `USER:` in base64");
    struct slice rest = buf_slice(&decoded), name = slice_take_item(&rest, ':');
    call->user = name.len ? must_have((char *)arena_copy(&r->arena, name).at) : NULL;
    return true;
}

static bool read_headers(struct call *call)
{
    struct api_request *r = call->request;
    struct slice timeout = api_header(r, "Connect-Timeout-Ms");
    struct slice coding = api_header(r, "Content-Encoding");
    uint64_t number = 0;
    if (coding.len && !slice_equal_nocase(coding, SLICE("identity")))
        return rpc_fail(call, RPC_UNIMPLEMENTED, "yett takes no compressed message");
    if (timeout.len && (timeout.len > 10 || !slice_to_u64(timeout, &number)))
        return rpc_fail(call, RPC_INVALID_ARGUMENT, "Connect-Timeout-Ms must be 1 to 10 digits");
    call->timeout_ms = (int64_t)number;
    bool asks = slice_to_u64(api_header(r, "Keepalive-Ping-Interval"), &number) && number &&
                number < RPC_KEEPALIVE_MS / 1000;
    call->keepalive_ms = asks ? (int64_t)number * 1000 : RPC_KEEPALIVE_MS;
    return read_user(call);
}

static void begin(struct api_request *r, const struct rpc_method *method)
{
    static const struct api_request_events events = {on_data, on_end, on_drain, close_call};
    struct slice rest = api_header(r, "Content-Type"), type = slice_take_item(&rest, ';');
    if (!api_method_is(r, "POST")) {
        api_fail(r, 405, "%s takes only POST", method->path);
        return;
    }
    if (!slice_equal_nocase(slice_trim(type), slice_of(content_type(method)))) {
        api_reply_header(r, "Accept-Post", slice_of(content_type(method)));
        api_fail(r, 415, "%s takes only %s", method->path, content_type(method));
        return;
    }
    struct call *call = must_have(ARENA_NEW(&r->arena, struct call, 1));
    *call = (struct call){.request = r, .inside = r->sandbox->inside, .method = method};
    timer_init(&call->deadline, r->loop, on_deadline, call);
    timer_init(&call->keepalive, r->loop, on_silence, call);
    if (!read_headers(call))
        return;
    if (call->timeout_ms)
        timer_start(&call->deadline, call->timeout_ms);
    if (method->kind != RPC_CLIENT_STREAM)
        timer_start(&call->keepalive, API_BODY_MS);
    api_follow(r, &events, call);
}

bool rpc_serve(struct api_request *r)
{
    const struct rpc_method *const tables[] = {process_methods, filesystem_methods,
                                               watcher_methods};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct rpc_method *method = tables[i]; method->path; method++) {
            if (slice_equal(r->path, slice_of(method->path))) {
                begin(r, method);
                return true;
            }
        }
    }
    return false;
}
