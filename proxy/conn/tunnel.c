/* Bytes are copied between the two streams until neither has anything buffered, and spliced from
 * then on. A side under TLS (to a listener or a parent proxy) or a throttle keeps being copied. */
#include "proxy/conn/tunnel.h"

#include "proxy/conn/socks5.h"
#include "proxy/conn/splice.h"
#include "proxy/exchange/reply.h"

#include <unistd.h>

enum side { SIDE_CLIENT, SIDE_ORIGIN };

struct tunnel {
    struct transit t;
    struct client *client;
    struct stream *streams[2]; /* NULL while spliced; the origin's also before it is connected. */
    bool ended[2];             /* That side has sent its last byte. */
    bool spliced;
    enum stream_close closing;
    struct splice splice;
};

static struct tunnel *tunnel_of(struct transit *t)
{
    return CONTAINER_OF(t, struct tunnel, t);
}

static void release(struct transit *t)
{
    struct tunnel *tunnel = tunnel_of(t);
    if (tunnel->spliced)
        splice_stop(&tunnel->splice);
    for (int i = 0; i < 2; i++) {
        if (tunnel->spliced)
            tunnel->streams[i] = stream_open(t->x.worker->loop, tunnel->splice.fds[i]);
        stream_close(tunnel->streams[i], tunnel->closing);
    }
    client_close(tunnel->client);
}

static void fail(struct transit *t)
{
    struct tunnel *tunnel = tunnel_of(t);
    struct stream *client = tunnel->streams[SIDE_CLIENT];
    enum connect_reply pending_reply = tunnel->client->pending_reply;
    if (pending_reply == CONNECT_REPLY_CONNECT)
        reply_send_raw(&t->x, client);
    else if (pending_reply == CONNECT_REPLY_SOCKS)
        socks5_write_reply(stream_output(client), t->x.reply.fault);
    if (pending_reply != CONNECT_REPLY_NONE || (!t->x.sent && client && stream_tls(client)))
        tunnel->closing = CLOSE_CLEAN;
    t->x.complete = false;
    transit_finish(t);
}

static void end(void *owner, bool cleanly)
{
    struct tunnel *tunnel = owner;
    tunnel->t.x.complete = cleanly;
    tunnel->closing = cleanly ? CLOSE_CLEAN : CLOSE_CUT;
    transit_finish(&tunnel->t);
}

static bool count(void *owner, int from, size_t bytes)
{
    struct transit *t = &((struct tunnel *)owner)->t;
    t->moved = true;
    if (from == SIDE_CLIENT && chain_tunnel_upload(&t->chain, &t->x, bytes) != FAULT_NONE) {
        transit_deny(t);
        return false;
    }
    *(from == SIDE_CLIENT ? &t->x.bytes_up : &t->x.bytes_down) += bytes;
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
    for (int i = 0; i < 2; i++)
        if (!stream_flushed(tunnel->streams[i]) || !stream_is_bare(tunnel->streams[i]))
            return;
    for (int i = 0; i < 2; i++) {
        fds[i] = stream_unwrap(tunnel->streams[i]);
        tunnel->streams[i] = NULL;
    }
    tunnel->spliced = true;
    if (!splice_start(&tunnel->splice, tunnel->t.x.worker->loop, fds,
                      tunnel->t.pipeline->spare_pipe, &handler, tunnel))
        end(tunnel, false);
}

static void stream_changed(void *owner)
{
    struct tunnel *tunnel = owner;
    if (tunnel->t.stage != STAGE_RELAYING) {
        if (stream_input_state(tunnel->streams[SIDE_CLIENT]) == INPUT_BROKEN) {
            exchange_refuse(&tunnel->t.x, FAULT_CLIENT_GONE, "the client hung up");
            transit_fail(&tunnel->t);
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

static void connect_origin(struct transit *t)
{
    transit_connect(t, (struct upstream_request){0}, false);
}

static void connected(struct transit *t, const struct upstream_result *result)
{
    struct tunnel *tunnel = tunnel_of(t);
    t->x.sent = true;
    client_send_pending_reply(tunnel->client, tunnel->streams[SIDE_CLIENT]);
    tunnel->streams[SIDE_ORIGIN] = result->tunnel;
    stream_set_owner(result->tunnel, stream_changed, tunnel);
}

static const struct carrier tunnel_carrier = {NULL, connect_origin, connected, fail, release};

struct transit *tunnel_new(struct client *client, enum scheme scheme)
{
    struct tunnel *tunnel = calloc(1, sizeof *tunnel);
    if (!tunnel) {
        client_close(client);
        return NULL;
    }
    struct transit *t = &tunnel->t;
    transit_init(t, &tunnel_carrier, client->pipeline, client->tenant, &client->peer);
    t->x.url = (struct url){scheme, client->destination.port, client->destination.host};
    t->has_url = t->x.url.host.len > 0;
    tunnel->client = client;
    tunnel->closing = CLOSE_CUT;
    tunnel->streams[SIDE_CLIENT] = client_hand_over(client);
    if (tunnel->streams[SIDE_CLIENT])
        stream_set_owner(tunnel->streams[SIDE_CLIENT], stream_changed, tunnel);
    return t;
}
