#include "proxy/conn/client.h"

#include "dns/name_map.h"
#include "proxy/conn/detect.h"
#include "proxy/conn/socks5.h"
#include "proxy/conn/tunnel.h"
#include "tenant/identity.h"

#include <unistd.h>

/* For a connection that has not begun its first request when the gateway starts to drain. */
enum { DRAIN_GRACE_MS = 2000 };

void pipeline_accept(struct pipeline *pipeline, int fd, const struct listener_info *listener,
                     const struct endpoint *peer)
{
    struct worker *worker = pipeline->worker;
    struct stream *transport = stream_open(worker->loop, fd);
    struct client *c = transport ? calloc(1, sizeof *c) : NULL;
    if (!c) {
        metrics_fault(&worker->metrics, FAULT_NO_RESOURCES);
        stream_close(transport, CLOSE_NOW);
        return;
    }
    if (pipeline->unidentified_count >= UNIDENTIFIED_MAX)
        client_abort(CONTAINER_OF(list_first(&pipeline->unidentified), struct client, link),
                     FAULT_TOO_MANY);
    metrics_add(&worker->metrics, METRIC_CONNECTIONS_OPENED, 1);
    c->pipeline = pipeline;
    c->loop = worker->loop;
    c->transport = transport;
    c->peer = peer->address;
    c->listener =
        (struct listener_info){.kind = listener->kind, .tenant = tenant_hold(listener->tenant)};
    list_append(&pipeline->unidentified, &c->link);
    pipeline->unidentified_count++;
    detect_begin(c, listener->tls);
}

static enum fault adopt(struct client *c, struct tenant *tenant, const char **why)
{
    if (c->tenant) {
        atomic_fetch_sub(&c->tenant->connections, 1);
        tenant_release(c->tenant);
    } else {
        list_remove(&c->link);
        list_append(&c->pipeline->clients, &c->link);
        c->pipeline->unidentified_count--;
    }
    c->tenant = tenant_hold(tenant);
    /* Only a sandbox that is known by its listener has a throttle, so this is before any HTTP. */
    if (c->transport)
        stream_set_throttle(c->transport, tenant->throttle);
    c->over_limit = atomic_fetch_add(&tenant->connections, 1) >=
                    c->pipeline->worker->policy->gateway.limits.connections;
    *why = "this sandbox has too many connections open; close some, or raise "
           "gateway.limits.connections";
    return c->over_limit ? FAULT_TOO_MANY : FAULT_NONE;
}

enum fault client_identify(struct client *c, struct slice authorization, struct tenant **tenant,
                           const char **why)
{
    bool settled = c->destination.port || (!authorization.len && !c->tenant_by_token);
    if (c->tenant && settled && !c->over_limit) {
        *tenant = tenant_hold(c->tenant);
        return FAULT_NONE;
    }
    struct identity_claim claim = {c->listener.tenant, c->peer, c->certificate, authorization};
    *tenant = NULL;
    TRY(identity_resolve(&c->pipeline->worker->identity, &claim, tenant, why));
    if (c->tenant == *tenant && !c->over_limit)
        return FAULT_NONE;
    /* A connection belongs to whoever used it last, so a tunnel is its CONNECT's sandbox's. */
    c->tenant_by_token = authorization.len > 0;
    return adopt(c, *tenant, why);
}

const struct ruleset *client_ruleset(const struct client *c)
{
    if (!c->tenant || atomic_load(&c->tenant->ended))
        return NULL;
    return policy_ruleset(c->pipeline->worker->policy, slice_of(c->tenant->ruleset));
}

enum conn_mode client_decide(const struct client *c, const struct ruleset *ruleset,
                             struct decision *decision)
{
    struct access access = {ACCESS_CONNECTION, &c->destination.host, c->destination.port};
    return tenant_decide(c->tenant, ruleset, &access, decision).mode;
}

void client_aim(struct client *c, const struct host *host, uint16_t port)
{
    struct address address;
    struct host name;
    bool synthetic = host->is_address && c->tenant && address_parse(host_slice(host), &address) &&
                     name_map_name(c->tenant->names, &address, &name);
    c->destination = (struct destination){
        .host = synthetic ? name : *host,
        .port = port,
        .named = synthetic || c->listener.kind == LISTENER_PROXY,
        .port_known = true,
    };
}

void client_send_pending_reply(struct client *c, struct stream *transport)
{
    if (c->pending_reply == CONNECT_REPLY_CONNECT)
        stream_write(transport, SLICE("HTTP/1.1 200 Connection established\r\n\r\n"));
    else if (c->pending_reply == CONNECT_REPLY_SOCKS)
        socks5_write_reply(stream_output(transport), FAULT_NONE);
    c->pending_reply = CONNECT_REPLY_NONE;
}

struct stream *client_hand_over(struct client *c)
{
    struct stream *transport = c->transport;
    c->transport = NULL;
    c->phase = CLIENT_TUNNEL;
    timer_stop(&c->deadline);
    leaf_wait_cancel(&c->leaf);
    return transport;
}

static enum scheme tunnel_scheme(const struct client *c)
{
    return c->destination.tls ? SCHEME_TLS : SCHEME_TCP;
}

void client_refuse(struct client *c, enum fault fault, const char *reason, const char *hint)
{
    struct transit *t = tunnel_new(c, tunnel_scheme(c));
    if (!t)
        return;
    exchange_refuse(&t->x, fault, "%s", reason ? reason : "");
    exchange_hint(&t->x, "%s", hint ? hint : "");
    transit_deny(t);
}

void client_refuse_server_name(struct client *c)
{
    client_refuse(c, FAULT_NAME_MISMATCH, "the TLS server name is not the host connected to",
                  "send that host's own name as the server name (SNI)");
}

bool client_refuse_if_denied(struct client *c)
{
    const struct ruleset *ruleset = client_ruleset(c);
    const struct destination *to = &c->destination;
    struct decision decision;
    if (to->sni_differs) {
        client_refuse_server_name(c);
        return true;
    }
    if (!ruleset || !to->port_known || client_decide(c, ruleset, &decision) != CONN_MODE_NONE)
        return false;
    struct transit *t = tunnel_new(c, tunnel_scheme(c));
    if (t)
        transit_deny_connection(t, &decision, c->pending_reply == CONNECT_REPLY_SOCKS);
    return true;
}

void client_drain(struct client *c)
{
    if (c->phase == CLIENT_HTTP)
        http_connection_drain(c->http);
    else if (c->phase < CLIENT_HTTP)
        timer_start(&c->deadline, DRAIN_GRACE_MS);
}

/* Leaves the pipeline, which may be freed before `http` has closed. */
static void leave_pipeline(struct client *c)
{
    if (!c->pipeline)
        return;
    metrics_add(&c->pipeline->worker->metrics, METRIC_CONNECTIONS_CLOSED, 1);
    c->pipeline->unidentified_count -= !c->tenant;
    c->pipeline = NULL;
    list_remove(&c->link);
}

void client_abort(struct client *c, enum fault fault)
{
    if (c->phase == CLIENT_HTTP) {
        leave_pipeline(c);
        http_connection_abort(c->http, fault);
    } else if (c->phase < CLIENT_HTTP && !client_refuse_if_denied(c)) {
        client_close(c);
    }
}

static void destroy(void *client)
{
    struct client *c = client;
    tenant_release(c->tenant);
    tenant_release(c->listener.tenant);
    free(c);
}

void client_close(struct client *c)
{
    INVARIANT(c->phase != CLIENT_CLOSED);
    stream_close(client_hand_over(c), CLOSE_NOW);
    c->phase = CLIENT_CLOSED;
    leave_pipeline(c);
    if (c->tenant)
        atomic_fetch_sub(&c->tenant->connections, 1);
    task_schedule(c->loop, &c->task, destroy, c);
}
