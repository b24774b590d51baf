#include "api/http/relay.h"

void api_relay_stop(struct api_relay *relay)
{
    if (relay->origin)
        http_stream_release(relay->origin);
    relay->origin = NULL;
}

static void finish(void *owner)
{
    struct api_relay *relay = owner;
    api_relay_stop(relay);
    relay->done(relay->owner, NULL);
}

static size_t pass_data(struct http_stream *to, struct slice bytes)
{
    if (http_stream_congested(to))
        return 0;
    http_stream_send_data(to, bytes);
    return bytes.len;
}

static void on_response_head(void *owner, struct http_head *head)
{
    struct api_request *r = ((struct api_relay *)owner)->request;
    if (head->status < 200 && head->status != 101)
        return;
    r->replied = true;
    http_stream_send_head(r->stream, head);
}

static size_t on_response_data(void *owner, struct slice bytes)
{
    return pass_data(((struct api_relay *)owner)->request->stream, bytes);
}

static void on_response_end(void *owner, struct http_fields *trailers)
{
    struct api_relay *relay = owner;
    http_stream_send_end(relay->request->stream, trailers);
    api_cut(relay->request);
    finish(relay);
}

static void on_origin_drained(void *owner)
{
    api_resume_body(((struct api_relay *)owner)->request);
}

static void on_origin_failed(void *owner, const struct http_failure *failure)
{
    struct api_relay *relay = owner;
    const char *why = failure->why ? failure->why : fault_name(failure->fault);
    api_relay_stop(relay);
    relay->done(relay->owner, why);
}

static size_t on_request_data(void *owner, struct slice bytes)
{
    return pass_data(((struct api_relay *)owner)->origin, bytes);
}

static void on_request_end(void *owner)
{
    http_stream_send_end(((struct api_relay *)owner)->origin, NULL);
}

static void on_client_drained(void *owner)
{
    http_stream_resume(((struct api_relay *)owner)->origin);
}

void api_relay_start(struct api_relay *relay, struct http_head *head)
{
    static const struct http_stream_handler origin_handler = {
        on_response_head, on_response_data, on_response_end, on_origin_drained, on_origin_failed};
    static const struct api_request_events events = {on_request_data, on_request_end,
                                                     on_client_drained, finish};
    struct api_request *r = relay->request;
    http_stream_set_owner(relay->origin, &origin_handler, relay);
    api_follow(r, &events, relay);
    http_field_remove(&head->fields, SLICE("Expect"));
    http_stream_send_head(relay->origin, head);
    if (r->body.len)
        http_stream_send_data(relay->origin, buf_slice(&r->body));
}
