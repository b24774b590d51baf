/* Bytes are copied between the two streams until neither has anything buffered, and spliced from
 * then on. A side under TLS (to a listener or a parent proxy) or a throttle keeps being copied. */
#include "proxy/conn/tunnel.h"

#include "base/quota.h"
#include "proxy/conn/refusal.h"
#include "proxy/conn/splice.h"
#include "proxy/exchange/chain.h"
#include "proxy/exchange/exchange.h"

#include <unistd.h>

enum { SPLICE_DESCRIPTORS = 6 }; /* Two sockets, and a pipe for each direction. */

enum side { SIDE_CLIENT, SIDE_ORIGIN };

struct tunnel {
    struct exchange x;
    struct client *client;
    struct stream *streams[2]; /* NULL while spliced; the origin's also before it is connected. */
    bool ended[2];             /* That side has sent its last byte. */
    struct tunnel_wait *wait;  /* Until the client has a stream. */
    bool spliced;
    enum stream_close closing;
    struct splice splice;
};

static struct tunnel *tunnel_of(struct exchange *x)
{
    return CONTAINER_OF(x, struct tunnel, x);
}

static void stop_waiting(struct tunnel *tunnel)
{
    if (tunnel->wait)
        tunnel->wait->over(tunnel->wait);
    tunnel->wait = NULL;
}

static void release(struct exchange *x)
{
    struct tunnel *tunnel = tunnel_of(x);
    stop_waiting(tunnel);
    if (tunnel->spliced) {
        splice_stop(&tunnel->splice);
        quota_give_back(x->tenant->quota, SPLICE_DESCRIPTORS);
    }
    for (int i = 0; i < 2; i++) {
        if (tunnel->spliced)
            tunnel->streams[i] = stream_open(x->worker->loop, tunnel->splice.fds[i]);
        if (tunnel->spliced && tunnel->streams[i])
            stream_set_quota(tunnel->streams[i], x->tenant->quota);
        stream_close(tunnel->streams[i], tunnel->closing);
    }
    client_close(tunnel->client);
}

static void send_reply(struct exchange *x)
{
    struct tunnel *tunnel = tunnel_of(x);
    struct stream *client = tunnel->streams[SIDE_CLIENT];
    if (tunnel->wait)
        return;
    if (client_send_pending_refusal(tunnel->client, client, &x->reply) ||
        (!x->sent && stream_tls(client)))
        tunnel->closing = CLOSE_CLEAN;
    /* A captured connection whose handshake was not held is complete already. */
    if (x->reply.fault == FAULT_CONNECT && x->url.scheme == SCHEME_TCP &&
        tunnel->client->listener.kind == LISTENER_TRANSPARENT)
        exchange_hint(x, "the client's connect() had already succeeded, and was then reset; to "
                         "wait for this port, use a check that reads from it, such as pg_isready");
}

static void end(void *owner, bool cleanly)
{
    struct tunnel *tunnel = owner;
    tunnel->x.complete = cleanly;
    tunnel->closing = cleanly ? CLOSE_CLEAN : CLOSE_CUT;
    exchange_finish(&tunnel->x);
}

static bool count(void *owner, int from, size_t bytes)
{
    struct exchange *x = &((struct tunnel *)owner)->x;
    x->active = true;
    if (from == SIDE_CLIENT && chain_tunnel_upload(x, bytes) != FAULT_NONE) {
        exchange_deny(x);
        return false;
    }
    *(from == SIDE_CLIENT ? &x->bytes_up : &x->bytes_down) += bytes;
    return true;
}

/* False if that ended the tunnel. */
static bool copy(struct tunnel *tunnel, enum side from)
{
    struct stream *source = tunnel->streams[from], *sink = tunnel->streams[!from];
    struct slice bytes = stream_input(source);
    enum stream_input state = stream_input_state(source);
    if (bytes.len) {
        if (stream_congested(sink))
            return true;
        if (!count(tunnel, from, bytes.len))
            return false;
        stream_write(sink, bytes);
        stream_consume(source, bytes.len);
    }
    if (state == INPUT_BROKEN || (state != INPUT_OPEN && stream_write_failed(source))) {
        end(tunnel, false);
        return false;
    }
    if (state != INPUT_OPEN && !tunnel->ended[from]) {
        tunnel->ended[from] = true;
        stream_end_output(sink);
    }
    return true;
}

static void try_splicing(struct tunnel *tunnel)
{
    static const struct splice_handler handler = {count, end};
    int fds[2];
    if (!quota_allows(tunnel->x.tenant->quota, QUOTA_OPTIONAL))
        return;
    for (int i = 0; i < 2; i++)
        if (!stream_flushed(tunnel->streams[i]) || !stream_is_bare(tunnel->streams[i]))
            return;
    for (int i = 0; i < 2; i++) {
        fds[i] = stream_unwrap(tunnel->streams[i]);
        tunnel->streams[i] = NULL;
    }
    tunnel->spliced = true;
    quota_charge(tunnel->x.tenant->quota, SPLICE_DESCRIPTORS);
    if (!splice_start(&tunnel->splice, tunnel->x.worker->loop, fds,
                      tunnel->client->pipeline->spare_pipe, &handler, tunnel))
        end(tunnel, false);
}

static void stream_changed(void *owner)
{
    struct tunnel *tunnel = owner;
    if (tunnel->wait)
        return;
    if (tunnel->x.stage != STAGE_RELAYING) {
        if (stream_input_state(tunnel->streams[SIDE_CLIENT]) == INPUT_BROKEN) {
            exchange_refuse(&tunnel->x, FAULT_CLIENT_GONE, "the client hung up");
            exchange_fail(&tunnel->x);
        }
        return;
    }
    if (!copy(tunnel, SIDE_CLIENT) || !copy(tunnel, SIDE_ORIGIN))
        return;
    if (tunnel->ended[SIDE_CLIENT] && tunnel->ended[SIDE_ORIGIN])
        end(tunnel, true);
    else
        try_splicing(tunnel);
}

static void connect_origin(struct exchange *x)
{
    exchange_dial(x, &(struct upstream_request){0}, false);
}

static void connected(struct exchange *x, const struct upstream_result *result)
{
    struct tunnel *tunnel = tunnel_of(x);
    x->sent = true;
    client_send_pending_reply(tunnel->client, tunnel->streams[SIDE_CLIENT]);
    tunnel->streams[SIDE_ORIGIN] = result->tunnel;
    stream_set_owner(result->tunnel, stream_changed, tunnel);
    if (tunnel->wait)
        tunnel->wait->connected(tunnel->wait);
}

static bool client_closed(struct exchange *x)
{
    struct stream *client = tunnel_of(x)->streams[SIDE_CLIENT];
    return client && stream_input_state(client) != INPUT_OPEN;
}

static const struct exchange_ops tunnel_ops = {
    .connect = connect_origin,
    .connected = connected,
    .client_closed = client_closed,
    .send_reply = send_reply,
    .release = release,
};

static void start(struct client *client, enum scheme scheme, struct tunnel_wait *wait)
{
    struct tunnel *tunnel = calloc(1, sizeof *tunnel);
    if (!tunnel) {
        client_refuse(client, FAULT_NO_RESOURCES, NULL, NULL);
        if (wait)
            wait->over(wait);
        return;
    }
    struct exchange *x = &tunnel->x;
    exchange_init(x, &tunnel_ops, &client->pipeline->exchanges, client->tenant, &client->peer);
    x->url = (struct url){scheme, client->destination.port, client->destination.host};
    tunnel->client = client;
    tunnel->closing = CLOSE_CUT;
    tunnel->streams[SIDE_CLIENT] = client_take_transport(client);
    tunnel->wait = wait;
    if (wait)
        wait->tunnel = tunnel;
    else
        stream_set_owner(tunnel->streams[SIDE_CLIENT], stream_changed, tunnel);
    exchange_start(x);
}

void tunnel_start(struct client *client, enum scheme scheme)
{
    start(client, scheme, NULL);
}

void tunnel_start_waiting(struct client *client, struct tunnel_wait *wait)
{
    start(client, SCHEME_TCP, wait);
}

void tunnel_join(struct tunnel_wait *wait, int fd)
{
    struct tunnel *tunnel = wait->tunnel;
    struct stream *stream = stream_open(tunnel->x.worker->loop, fd);
    if (!stream) {
        exchange_refuse(&tunnel->x, FAULT_NO_RESOURCES, "the gateway is out of memory");
        exchange_fail(&tunnel->x);
        return;
    }
    stop_waiting(tunnel);
    tunnel->streams[SIDE_CLIENT] = stream;
    stream_set_throttle(stream, tunnel->x.tenant->throttle);
    stream_set_quota(stream, tunnel->x.tenant->quota);
    stream_set_owner(stream, stream_changed, tunnel);
}

void tunnel_abandon(struct tunnel_wait *wait)
{
    struct exchange *x = &wait->tunnel->x;
    exchange_refuse(x, FAULT_CLIENT_GONE, "the client hung up");
    exchange_fail(x);
}
