#include "proxy/conn/requests.h"

#include "proxy/conn/detect.h"
#include "proxy/conn/refusal.h"
#include "proxy/exchange/reply.h"
#include "proxy/exchange/request.h"

static void refuse(struct client *c, const struct incoming_request *in, enum fault fault,
                   const char *reason)
{
    request_refuse(&c->pipeline->exchanges, in,
                   &(struct reply){fault, slice_of(reason ? reason : "")}, NULL);
}

/* If the first message on a connection has no request line, the client probably speaks another
 * protocol, such as Redis or AMQP inside TLS. */
static void refuse_malformed(struct client *c, const struct incoming_request *in,
                             const struct http_failure *failure)
{
    const struct client_destination *to = &c->destination;
    AUTO_ARENA struct arena arena = {0};
    struct reply reply = {failure->fault, slice_of(failure->why ? failure->why : "")};
    if (failure->fault == FAULT_BAD_REQUEST && !c->had_request && !in->head->target.len &&
        to->port_known)
        reply.hint = arena_printf(&arena, "if this is not HTTP, then %.*s",
                                  SLICE_ARG(hint_for_tunnel(&arena, &to->host, to->port, to->tls)));
    /* Nothing more of it will be read. */
    in->head->body = BODY_NONE;
    in->head->upgrade = SLICE("");
    request_refuse(&c->pipeline->exchanges, in, &reply, NULL);
}

/* Returns true if the connection has left HTTP, and false if the CONNECT was refused. */
static bool serve_connect(struct client *c, const struct incoming_request *in)
{
    const struct ruleset *ruleset = client_ruleset(c);
    struct url url = {.scheme = SCHEME_HTTPS};
    struct decision decision;
    if (!authority_parse(in->head->authority, 0, &url.host, &url.port)) {
        refuse(c, in, FAULT_BAD_REQUEST, "CONNECT needs a host and a port");
        return false;
    }
    if (c->destination.port) {
        refuse(c, in, FAULT_BAD_REQUEST, "CONNECT is taken only on the proxy listener itself");
        return false;
    }
    if (!ruleset) {
        refuse(c, in, FAULT_REVOKED, REASON_REVOKED);
        return false;
    }
    target_restore_name(c->tenant, &url.host);
    struct access access = {ACCESS_CONNECTION, &url.host, url.port};
    if (tenant_decide(c->tenant, ruleset, &access, &decision).answer == ANSWER_DENY) {
        AUTO_ARENA struct arena arena = {0};
        struct reply reply = refusal_for_destination(&arena, url, &decision, CONNECT_REPLY_CONNECT);
        request_refuse(&c->pipeline->exchanges, in, &reply, decision.rule);
        return false;
    }
    c->transport = http_stream_take_transport(in->stream);
    if (!c->transport) {
        refuse(c, in, FAULT_BAD_REQUEST, "CONNECT is taken over HTTP/1 only");
        return false;
    }
    c->http = NULL;
    c->pending_reply = CONNECT_REPLY_CONNECT;
    client_set_destination(c, &url.host, url.port);
    detect_follow_destination(c);
    return true;
}

/* NTLM and Negotiate (RFC 4559) log in a connection rather than a request. */
static bool logs_connection_in(const struct http_head *head)
{
    const struct field *field = http_field_find(&head->fields, SLICE("Authorization"));
    return field && (slice_starts_nocase(field->value, SLICE("NTLM ")) ||
                     slice_starts_nocase(field->value, SLICE("Negotiate ")));
}

static void serve_request(struct client *c, struct incoming_request *in)
{
    if (logs_connection_in(in->head))
        client_use_private_pool(c);
    in->private_pool = c->private_pool;
    request_serve(&c->pipeline->exchanges, in);
}

static void request_arrived(void *client, struct http_stream *stream, struct http_head *head,
                            const struct http_failure *failure)
{
    struct client *c = client;
    if (!c->pipeline) {
        http_stream_release(stream);
        return;
    }
    struct incoming_request in = {.stream = stream,
                                  .head = head,
                                  .peer = &c->peer,
                                  .destination = &c->destination,
                                  .cleartext_http2 = c->cleartext_http2};
    struct slice credentials = SLICE("Proxy-Authorization");
    struct field *authorization = http_field_find(&head->fields, credentials);
    const char *why = NULL;
    enum fault fault =
        client_identify(c, authorization ? authorization->value : SLICE(""), &in.tenant, &why);
    if (authorization)
        http_field_remove(&head->fields, credentials);
    if (c->over_limit)
        http_connection_drain(c->http);

    bool left_http = false;
    if (failure)
        refuse_malformed(c, &in, failure);
    else if (fault != FAULT_NONE)
        refuse(c, &in, fault, why);
    else if (slice_equal(head->method, SLICE("CONNECT")))
        left_http = serve_connect(c, &in);
    else
        serve_request(c, &in);
    c->had_request = !left_http;
    tenant_release(in.tenant);
}

static void connection_closed(void *client, const struct http_failure *failure)
{
    struct client *c = client;
    c->http = NULL;
    if (c->pipeline && failure)
        client_refuse(c, failure->fault, failure->why, NULL);
    else if (!c->pipeline || c->had_request || !client_refuse_if_denied(c))
        client_close(c);
}

void requests_serve(struct client *c, enum http_version version)
{
    static const struct http_connection_handler handler = {.on_request = request_arrived,
                                                           .on_closed = connection_closed};
    const struct gateway_spec *gateway = &c->pipeline->worker->policy->gateway;
    struct http_timeouts timeouts = {gateway->timeouts.head_ms, gateway->timeouts.idle_ms};
    c->http = http_accept(client_take_transport(c), version, timeouts, &handler, c);
    if (!c->http) {
        client_refuse(c, FAULT_NO_RESOURCES, NULL, NULL);
        return;
    }
    c->phase = CLIENT_HTTP;
    if (c->pipeline->draining || c->over_limit)
        http_connection_drain(c->http);
}
