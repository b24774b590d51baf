#include "proxy/conn/client.h"

#include "base/quota.h"
#include "proxy/conn/detect.h"
#include "proxy/conn/refusal.h"
#include "proxy/conn/socks5.h"
#include "proxy/exchange/reply.h"
#include "tenant/identity.h"

#include <unistd.h>

/* For a connection that has not begun its first request when the gateway starts to drain. */
enum { DRAIN_GRACE_MS = 2000 };

static void join_pipeline(struct client *c, struct pipeline *pipeline,
                          const struct listener_info *listener)
{
    metrics_add(&pipeline->worker->metrics, METRIC_CONNECTIONS_OPENED, 1);
    c->pipeline = pipeline;
    c->loop = pipeline->worker->loop;
    c->listener =
        (struct listener_info){.kind = listener->kind, .tenant = tenant_hold(listener->tenant)};
    list_append(&pipeline->unidentified, &c->link);
    pipeline->unidentified_count++;
}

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
    stream_set_quota(transport, quota_unidentified());
    if (pipeline->unidentified_count >= UNIDENTIFIED_MAX ||
        (pipeline->unidentified_count && !quota_allows(quota_unidentified(), QUOTA_OPTIONAL)))
        client_abort(CONTAINER_OF(list_first(&pipeline->unidentified), struct client, link),
                     FAULT_TOO_MANY);
    join_pipeline(c, pipeline, listener);
    c->transport = transport;
    c->peer = peer->address;
    detect_begin(c, listener->tls);
}

void client_use_private_pool(struct client *c)
{
    /* Pools belong to one thread, and no sandbox's serial has the top bit. */
    if (!c->private_pool)
        c->private_pool = UINT64_C(1) << 63 | ++c->pipeline->private_pool_count;
}

static void close_private_pool(struct client *c)
{
    if (c->private_pool)
        upstream_forget(c->pipeline->worker->upstream, c->private_pool);
    c->private_pool = 0;
}

static enum fault adopt(struct client *c, struct tenant *tenant, const char **why)
{
    INVARIANT(tenant);
    if (c->tenant) {
        close_private_pool(c);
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
    struct stream *transport =
        c->phase == CLIENT_HTTP ? http_connection_transport(c->http) : c->transport;
    if (transport)
        stream_set_quota(transport, tenant->quota);
    bool too_many = atomic_fetch_add(&tenant->connections, 1) >=
                    c->pipeline->worker->policy->gateway.limits.connections;
    c->over_limit = too_many || !quota_allows(tenant->quota, QUOTA_CLIENT);
    *why = too_many ? "this sandbox has too many connections open; close some, or raise "
                      "gateway.limits.connections"
                    : "this sandbox has its share of the gateway's file descriptors open; close "
                      "some connections, or raise the gateway's hard limit on open files";
    return c->over_limit ? FAULT_TOO_MANY : FAULT_NONE;
}

struct client *client_before_handshake(struct pipeline *pipeline, struct tenant *tenant)
{
    struct client *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    const char *why;
    join_pipeline(c, pipeline, &(struct listener_info){LISTENER_TRANSPARENT, tenant});
    if (adopt(c, tenant, &why) == FAULT_NONE)
        return c;
    client_close(c);
    return NULL;
}

enum fault client_identify(struct client *c, struct slice authorization, struct tenant **tenant,
                           const char **why)
{
    bool identified = c->destination.port || (!authorization.len && !c->tenant_by_token);
    if (c->tenant && identified && !c->over_limit) {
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

void client_set_destination(struct client *c, const struct host *host, uint16_t port)
{
    c->destination = (struct client_destination){.host = *host, .port = port, .port_known = true};
    c->destination.named =
        target_restore_name(c->tenant, &c->destination.host) || c->listener.kind == LISTENER_PROXY;
}

void client_send_pending_reply(struct client *c, struct stream *transport)
{
    if (c->pending_reply == CONNECT_REPLY_CONNECT)
        stream_write(transport, SLICE("HTTP/1.1 200 Connection established\r\n\r\n"));
    else if (c->pending_reply == CONNECT_REPLY_SOCKS)
        socks5_write_reply(stream_output(transport), FAULT_NONE);
    c->pending_reply = CONNECT_REPLY_NONE;
}

bool client_send_pending_refusal(struct client *c, struct stream *transport,
                                 const struct reply *reply)
{
    if (c->pending_reply == CONNECT_REPLY_CONNECT)
        reply_send_raw(reply, transport);
    else if (c->pending_reply == CONNECT_REPLY_SOCKS)
        socks5_write_reply(stream_output(transport), reply->fault);
    return c->pending_reply != CONNECT_REPLY_NONE;
}

struct stream *client_take_transport(struct client *c)
{
    struct stream *transport = c->transport;
    c->transport = NULL;
    c->phase = CLIENT_TUNNEL;
    timer_stop(&c->deadline);
    leaf_wait_cancel(&c->leaf);
    return transport;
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
    close_private_pool(c);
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
    stream_close(client_take_transport(c), CLOSE_NOW);
    c->phase = CLIENT_CLOSED;
    leave_pipeline(c);
    if (c->tenant)
        atomic_fetch_sub(&c->tenant->connections, 1);
    task_schedule(c->loop, &c->task, destroy, c);
}
