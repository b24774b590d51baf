#include "proxy/exchange/reply.h"

#include "base/encoding.h"

void reply_explain(struct reply *reply, struct arena *arena, const struct decision *decision,
                   const struct policy_query *query)
{
    AUTO_BUF struct buf reason = {0};
    AUTO_BUF struct buf hint = {0};
    decision_write_reason(decision, query, &reason);
    decision_write_hint(decision, query, &hint);
    reply->fault = decision->fault;
    reply->reason = arena_copy(arena, buf_slice(&reason));
    reply->hint = arena_copy(arena, buf_slice(&hint));
}

struct slice hint_for_tunnel(struct arena *arena, const struct host *host, uint16_t port, bool tls)
{
    AUTO_BUF struct buf authority = {0};
    url_write_authority(&(struct url){SCHEME_TCP, port, *host}, &authority);
    return arena_printf(arena, "to permit it, pass --allow %s://%s", tls ? "tls" : "tcp",
                        buf_text(&authority));
}

struct slice reply_reason(const struct reply *reply)
{
    if (reply->reason.len)
        return reply->reason;
    return reply->fault == FAULT_NO_RESOURCES ? SLICE("the gateway is out of memory or descriptors")
                                              : slice_of(fault_name(reply->fault));
}

static const char *usual_hint(enum fault fault)
{
    if (fault == FAULT_CLIENT_GONE)
        return "nothing was refused: the client hung up";
    if (fault == FAULT_NAME_MISMATCH)
        return "name one host: in the connection, the TLS server name, the URL and Host";
    if (fault == FAULT_PARENT)
        return "check `user` and `password` under gateway.upstream.proxy";
    switch (fault_status(fault)) {
    case 403:
        return "change the policy if this should be allowed";
    case 407:
        return "send a valid token as the proxy password, or connect from a known source";
    case 408:
        return "send the request without long pauses";
    case 413:
    case 414:
    case 431:
        return "send a smaller request";
    case 429:
    case 503:
        return "try again later";
    case 502:
    case 504:
        return "the policy allows this, but the origin failed; try again";
    default:
        return "send a well-formed request";
    }
}

struct slice reply_hint(const struct reply *reply)
{
    return reply->hint.len ? reply->hint : slice_of(usual_hint(reply->fault));
}

static void write_body(const struct reply *reply, struct buf *body)
{
    if (reply->content_type.len) {
        buf_add(body, reply->body);
        return;
    }
    buf_printf(body, "{\"error\": \"%s\", \"reason\": ", fault_name(reply->fault));
    json_quote(body, reply_reason(reply));
    buf_add_text(body, ", \"hint\": ");
    json_quote(body, reply_hint(reply));
    buf_add_text(body, "}\n");
}

static void add_field(struct arena *arena, struct http_head *head, const char *name,
                      struct slice value)
{
    http_field_add(&head->fields, arena, slice_of(name), value);
}

static struct http_head compose(const struct reply *reply, struct arena *arena, struct buf *body)
{
    write_body(reply, body);
    unsigned status = reply->status ? reply->status : fault_status(reply->fault);
    struct http_head head = {.status = status,
                             .reason = http_usual_reason(status),
                             .body = BODY_SIZED,
                             .length = body->len,
                             .fields = reply->fields};
    add_field(arena, &head, "Content-Type",
              reply->content_type.len ? reply->content_type : SLICE("application/json"));
    add_field(arena, &head, "Cache-Control", SLICE("no-store"));
    if (reply->fault != FAULT_NONE)
        add_field(arena, &head, "Proxy-Status",
                  arena_printf(arena, "yett; error=%s", fault_proxy_status(reply->fault)));
    if (reply->retry_after_s)
        add_field(arena, &head, "Retry-After",
                  arena_printf(arena, "%llu", (unsigned long long)reply->retry_after_s));
    if (status == 407)
        add_field(arena, &head, "Proxy-Authenticate", SLICE("Basic realm=\"yett\""));
    return head;
}

void reply_send(struct exchange *x, struct http_stream *client)
{
    AUTO_BUF struct buf body = {0};
    struct http_head head = compose(&x->reply, &x->arena, &body);
    x->status = head.status;
    x->complete = true;
    http_stream_send_head(client, &head);
    http_stream_send_data(client, buf_slice(&body));
    http_stream_send_end(client, NULL);
}

void reply_send_raw(const struct reply *reply, struct stream *client)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUF struct buf body = {0};
    struct http_head head = compose(reply, &arena, &body);
    struct buf *out = stream_output(client);
    buf_printf(out, "HTTP/1.1 %u %.*s\r\n", head.status, SLICE_ARG(head.reason));
    for (size_t i = 0; i < head.fields.count; i++)
        buf_printf(out, "%.*s: %.*s\r\n", SLICE_ARG(head.fields.at[i].name),
                   SLICE_ARG(head.fields.at[i].value));
    buf_printf(out, "Content-Length: %zu\r\nConnection: close\r\n\r\n", body.len);
    buf_add(out, buf_slice(&body));
}
