#include "dns/tcp.h"

#include "base/net.h"
#include "base/stream.h"

#include <errno.h>

enum { ACCEPTS_A_TURN = 16, ACCEPT_PAUSE_MS = 100 };

struct dns_tcp {
    struct loop *loop;
    struct dns_answerer *answerer;
    int listener;
    struct watch watch;
    struct timer pause;
    struct link connections; /* The longest idle first. */
    size_t connection_count;
};

struct connection {
    struct link link;
    struct dns_transport transport;
    struct dns_tcp *tcp;
    struct stream *stream;
    struct endpoint peer;
    struct timer idle;
};

static void connection_close(struct connection *connection, enum stream_close how)
{
    dns_transport_cancel(&connection->transport);
    timer_stop(&connection->idle);
    stream_close(connection->stream, how);
    list_remove(&connection->link);
    connection->tcp->connection_count--;
    free(connection);
}

static void on_idle(void *owner)
{
    connection_close(owner, CLOSE_NOW);
}

/* Only a whole query counts, so that trickling bytes keeps no connection. */
static void mark_active(struct connection *connection)
{
    timer_start(&connection->idle, DNS_IDLE_MS);
    list_remove(&connection->link);
    list_append(&connection->tcp->connections, &connection->link);
}

static void send_reply(struct connection *connection, struct slice reply)
{
    struct buf *output = stream_output(connection->stream);
    buf_add_u16(output, (uint16_t)reply.len);
    buf_add(output, reply);
}

static void send_late(struct dns_transport *transport, UNUSED const void *route, struct slice reply)
{
    struct connection *connection = CONTAINER_OF(transport, struct connection, transport);
    send_reply(connection, reply);
    stream_request_callback(connection->stream);
}

static bool answer_next(struct connection *connection)
{
    struct slice input = stream_input(connection->stream), query;
    uint16_t len;
    if (!slice_take_u16(&input, &len) || !slice_take(&input, len, &query))
        return false;
    struct dns_sender sender = {.peer = connection->peer, .transport = &connection->transport};
    struct dns_message reply;
    if (dns_answer(connection->tcp->answerer, &sender, query, &reply))
        send_reply(connection, dns_message_slice(&reply));
    stream_consume(connection->stream, sizeof len + len);
    mark_active(connection);
    return true;
}

static void on_changed(void *owner)
{
    struct connection *connection = owner;
    struct stream *stream = connection->stream;
    while (!stream_congested(stream) && answer_next(connection))
        continue;
    if (stream_write_failed(stream) || stream_input_state(stream) == INPUT_BROKEN)
        connection_close(connection, CLOSE_NOW);
    else if (stream_input_state(stream) != INPUT_OPEN &&
             list_empty(&connection->transport.waiting) && stream_flushed(stream))
        connection_close(connection, CLOSE_CLEAN);
}

static void connection_open(struct dns_tcp *tcp, int fd, const struct endpoint *peer)
{
    if (tcp->connection_count == DNS_CONNECTIONS)
        on_idle(CONTAINER_OF(list_pop(&tcp->connections), struct connection, link));
    struct stream *stream = stream_open(tcp->loop, fd);
    if (!stream)
        return;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        stream_close(stream, CLOSE_NOW);
        return;
    }
    connection->transport.send_late = send_late;
    connection->tcp = tcp;
    connection->stream = stream;
    connection->peer = *peer;
    timer_init(&connection->idle, tcp->loop, on_idle, connection);
    tcp->connection_count++;
    mark_active(connection);
    stream_set_owner(stream, on_changed, connection);
}

static void on_pause_over(void *owner)
{
    struct dns_tcp *tcp = owner;
    if (!watch_want(&tcp->watch, EV_READ))
        timer_start(&tcp->pause, ACCEPT_PAUSE_MS);
}

static void on_acceptable(void *owner, UNUSED short ready)
{
    struct dns_tcp *tcp = owner;
    for (int i = 0; i < ACCEPTS_A_TURN; i++) {
        struct endpoint peer;
        int fd = net_accept(tcp->listener, &peer);
        if (fd >= 0) {
            connection_open(tcp, fd, &peer);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED) {
            /* Out of descriptors, the listener would stay ready and spin the loop. */
            watch_want(&tcp->watch, 0);
            timer_start(&tcp->pause, ACCEPT_PAUSE_MS);
            return;
        }
    }
}

struct dns_tcp *dns_tcp_open(struct loop *loop, int listener, struct dns_answerer *answerer)
{
    struct dns_tcp *tcp = calloc(1, sizeof *tcp);
    if (!tcp)
        return NULL;
    tcp->loop = loop;
    tcp->answerer = answerer;
    tcp->listener = listener;
    timer_init(&tcp->pause, loop, on_pause_over, tcp);
    watch_init(&tcp->watch, loop, listener, on_acceptable, tcp);
    if (watch_want(&tcp->watch, EV_READ))
        return tcp;
    free(tcp);
    return NULL;
}

void dns_tcp_close(struct dns_tcp *tcp)
{
    if (!tcp)
        return;
    LIST_EACH (link, &tcp->connections)
        connection_close(CONTAINER_OF(link, struct connection, link), CLOSE_NOW);
    timer_stop(&tcp->pause);
    watch_want(&tcp->watch, 0);
    free(tcp);
}
