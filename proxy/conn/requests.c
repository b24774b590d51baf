#include "proxy/conn/requests.h"

#include "proxy/conn/detect.h"
#include "proxy/conn/target.h"
#include "proxy/exchange/relay.h"
#include "proxy/exchange/self_page.h"

struct arrival {
    struct client *client;
    struct http_stream *stream;
    struct http_head *head;
    struct tenant *tenant; /* May be NULL only with a fault. */
    enum fault fault;
    const char *why;
};

static struct transit *begin(const struct arrival *arrival)
{
    struct client *c = arrival->client;
    c->on_record = true;
    return relay_new(c->pipeline, arrival->tenant, &c->peer, arrival->stream, arrival->head,
                     c->cleartext_http2);
}

static void refuse(struct transit *t, enum fault fault, const char *why)
{
    exchange_refuse(&t->x, fault, "%s", why ? why : "");
    transit_deny(t);
}

static void serve_self_page(struct transit *t)
{
    if (transit_check_not_revoked(t) != FAULT_NONE || self_page_compose(&t->x) != FAULT_NONE) {
        transit_deny(t);
        return;
    }
    t->verdict = VERDICT_ALLOW;
    relay_answer(t);
}

static void serve_request(const struct arrival *arrival)
{
    struct transit *t = begin(arrival);
    if (!t)
        return;
    enum fault fault = target_resolve(t, &arrival->client->destination);
    if (arrival->fault != FAULT_NONE)
        refuse(t, arrival->fault, arrival->why);
    else if (fault != FAULT_NONE)
        transit_deny(t);
    else if (self_page_wanted(t))
        serve_self_page(t);
    else
        transit_judge(t);
}

/* False if the connection cannot leave HTTP. */
static bool leave_http(const struct arrival *arrival)
{
    struct client *c = arrival->client;
    c->transport = http_stream_take_transport(arrival->stream);
    if (!c->transport)
        return false;
    c->http = NULL;
    c->on_record = false;
    c->pending_reply = CONNECT_REPLY_CONNECT;
    detect_follow_destination(c);
    return true;
}

static void serve_connect(struct arrival *arrival)
{
    struct client *c = arrival->client;
    const struct ruleset *ruleset = client_ruleset(c);
    struct destination before = c->destination;
    struct url url = {.scheme = SCHEME_HTTPS};
    struct decision decision = {0};
    bool valid = authority_parse(arrival->head->authority, 0, &url.host, &url.port);
    if (arrival->fault == FAULT_NONE) {
        arrival->fault = !valid || before.port ? FAULT_BAD_REQUEST : FAULT_REVOKED;
        arrival->why = !valid        ? "CONNECT needs a host and a port"
                       : before.port ? "CONNECT is taken only on the proxy listener itself"
                                     : "this sandbox has ended, or its access was withdrawn";
        if (valid && !before.port && ruleset) {
            client_aim(c, &url.host, url.port);
            url.host = c->destination.host;
            bool passes = client_decide(c, ruleset, &decision) != CONN_MODE_NONE;
            if (passes && leave_http(arrival))
                return;
            c->destination = before;
            arrival->fault = passes ? FAULT_BAD_REQUEST : FAULT_NONE;
            arrival->why = "CONNECT is taken over HTTP/1 only";
        }
    }
    struct transit *t = begin(arrival);
    if (!t)
        return;
    t->x.url = url;
    t->has_url = valid;
    if (arrival->fault != FAULT_NONE)
        refuse(t, arrival->fault, arrival->why);
    else
        transit_deny_connection(t, &decision, false);
}

static void request_arrived(void *client, struct http_stream *stream, struct http_head *head,
                            const struct http_failure *failure)
{
    struct client *c = client;
    struct slice credentials = SLICE("Proxy-Authorization");
    struct arrival arrival = {.client = c, .stream = stream, .head = head};
    if (!c->pipeline) {
        http_stream_release(stream);
        return;
    }
    struct field *authorization = http_field_find(&head->fields, credentials);
    arrival.fault = client_identify(c, authorization ? authorization->value : SLICE(""),
                                    &arrival.tenant, &arrival.why);
    if (authorization)
        http_field_remove(&head->fields, credentials);
    if (c->over_limit)
        http_connection_drain(c->http);
    if (failure) {
        arrival.fault = failure->fault;
        arrival.why = failure->why;
        /* Nothing more of it will be read. */
        head->body = BODY_NONE;
        head->upgrade = SLICE("");
    }
    if (slice_equal(head->method, SLICE("CONNECT")))
        serve_connect(&arrival);
    else
        serve_request(&arrival);
    tenant_release(arrival.tenant);
}

static void connection_closed(void *client, const struct http_failure *failure)
{
    struct client *c = client;
    c->http = NULL;
    if (c->pipeline && failure)
        client_refuse(c, failure->fault, failure->why, NULL);
    else if (!c->pipeline || c->on_record || !client_refuse_if_denied(c))
        client_close(c);
}

void requests_serve(struct client *c, enum http_version version)
{
    static const struct http_connection_handler handler = {.on_request = request_arrived,
                                                           .on_closed = connection_closed};
    const struct gateway_spec *gateway = &c->pipeline->worker->policy->gateway;
    struct http_timeouts timeouts = {gateway->timeouts.head_ms, gateway->timeouts.idle_ms};
    c->http = http_accept(client_hand_over(c), version, timeouts, &handler, c);
    if (!c->http) {
        client_refuse(c, FAULT_NO_RESOURCES, NULL, NULL);
        return;
    }
    c->phase = CLIENT_HTTP;
    if (c->pipeline->draining || c->over_limit)
        http_connection_drain(c->http);
}
