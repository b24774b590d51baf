/* HTTP/1.1 connections to other nodes, which are kept for the next request. upstream/ dials only
 * servers that have certificates, and may go through the parent proxy. */
#include "api/fleet/state.h"
#include "base/clock.h"
#include "base/net.h"
#include "http/connection.h"

#include <errno.h>
#include <openssl/ssl.h>

enum {
    PEER_CONNECT_MS = 3000,
    PEER_IDLE_MS = 30 * 1000, /* Far less than the other end waits, so this end closes first. */
    PEER_SILENCE_S = 15,
    PEER_AVOID_MS = 2000,
};

struct peer {
    struct link link;
    struct fleet *fleet;
    struct fleet_node *node; /* NULL once that has been dropped. */
    /* It has one of `fd`, `handshake` and `http`, in that order. */
    int fd;
    struct watch connected;
    struct stream *handshake;
    struct http_connection *http;
    struct timer deadline;
    const char *failure; /* To report at the deadline. */
    struct link waits;
};

static void free_peer(struct peer *peer)
{
    list_remove(&peer->link);
    timer_stop(&peer->deadline);
    watch_want(&peer->connected, 0);
    close_descriptor(&peer->fd);
    if (peer->handshake)
        stream_close(peer->handshake, CLOSE_NOW);
    peer->fleet->connection_count--;
    free(peer);
}

static void fail(struct peer *peer, const char *why)
{
    if (peer->node)
        peer->node->avoid_until_ms = clock_ms() + PEER_AVOID_MS;
    list_remove(&peer->link);
    api_waits_call(&peer->waits, NULL, why);
    free_peer(peer);
}

static void on_deadline(void *owner)
{
    struct peer *peer = owner;
    fail(peer, peer->failure);
}

static void on_room(void *owner)
{
    struct peer *peer = owner;
    if (!peer->node)
        return;
    list_remove(&peer->link);
    list_append(http_connection_room(peer->http) ? &peer->node->idle : &peer->node->busy,
                &peer->link);
}

static void on_closed(void *peer, UNUSED const struct http_failure *failure)
{
    free_peer(peer);
}

static void on_handshake(void *owner)
{
    static const struct http_connection_handler handler = {.on_room = on_room,
                                                           .on_closed = on_closed};
    struct peer *peer = owner;
    struct stream *transport = peer->handshake;
    if (!peer->node)
        return;
    if (stream_input_state(transport) != INPUT_OPEN) {
        fail(peer,
             "the TLS handshake failed; it must have this node's first key in `api.fleet.keys`");
        return;
    }
    if (stream_handshaking(transport))
        return;
    peer->handshake = NULL;
    timer_stop(&peer->deadline);
    peer->http = http_connect(transport, HTTP_1, (struct http_timeouts){PEER_IDLE_MS, PEER_IDLE_MS},
                              &handler, peer);
    if (!peer->http) {
        fail(peer, strerror(ENOMEM));
        return;
    }
    on_room(peer);
    api_waits_call(&peer->waits, NULL, NULL);
}

static void on_connected(void *owner, UNUSED short ready)
{
    struct peer *peer = owner;
    int error = net_error(peer->fd);
    if (error) {
        fail(peer, strerror(error));
        return;
    }
    watch_want(&peer->connected, 0);
    net_probe_when_silent(peer->fd, PEER_SILENCE_S);
    peer->handshake = stream_open(peer->fleet->api->loop, peer->fd);
    peer->fd = -1;
    SSL *tls = peer->handshake ? SSL_new(peer->fleet->client_tls) : NULL;
    if (!tls) {
        fail(peer, strerror(ENOMEM));
        return;
    }
    SSL_set_connect_state(tls);
    stream_set_owner(peer->handshake, on_handshake, peer);
    stream_start_tls(peer->handshake, tls);
}

static void fail_soon(struct peer *peer, const char *why)
{
    peer->failure = why;
    timer_start(&peer->deadline, 0);
}

void peer_connect(struct fleet_node *node, struct api_wait *wait)
{
    struct loop *loop = node->fleet->api->loop;
    struct peer *peer = must_calloc(1, sizeof *peer);
    *peer = (struct peer){.fleet = node->fleet, .node = node, .failure = strerror(ETIMEDOUT)};
    node->fleet->connection_count++;
    list_append(&node->busy, &peer->link);
    list_append(&peer->waits, &wait->link);
    timer_init(&peer->deadline, loop, on_deadline, peer);
    timer_start(&peer->deadline, PEER_CONNECT_MS);
    peer->fd = net_connect(&node->address);
    if (peer->fd >= 0)
        watch_init(&peer->connected, loop, peer->fd, on_connected, peer);
    if (peer->fd < 0 || !watch_want(&peer->connected, EV_WRITE))
        fail_soon(peer, strerror(errno));
}

struct http_stream *peer_take(struct fleet_node *node)
{
    for (struct link *link; (link = list_last(&node->idle));) {
        struct peer *peer = CONTAINER_OF(link, struct peer, link);
        list_remove(link);
        list_append(&node->busy, link);
        if (http_connection_room(peer->http))
            return http_connection_open_stream(peer->http);
    }
    return NULL;
}

void peers_drop(struct fleet_node *node)
{
    for (struct link *link; (link = list_pop(&node->idle)) || (link = list_pop(&node->busy));) {
        struct peer *peer = CONTAINER_OF(link, struct peer, link);
        peer->node = NULL;
        if (peer->http)
            http_connection_abort(peer->http, FAULT_ORIGIN_TIMEOUT);
        else
            fail_soon(peer, "it has left the fleet");
    }
}
