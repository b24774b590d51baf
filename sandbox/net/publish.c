#include "sandbox/net/publish.h"

#include "base/clock.h"
#include "base/net.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum { RELAY_BUFFER_BYTES = 32 * KIB };
enum { OUTSIDE, INSIDE };

/* One socket of a relay, and what has been read from it for the other. */
struct side {
    int fd;
    struct watch watch;
    size_t sent, held;
    bool ended;
    char bytes[RELAY_BUFFER_BYTES];
};

enum relay_state { RELAY_DIALLING_V4, RELAY_DIALLING_V6, RELAY_OPEN };

struct relay {
    struct published_port *port;
    enum relay_state state;
    struct side sides[2];
};

static void set_accepting(struct publisher *publisher)
{
    bool room = publisher->connection_count < PUBLISH_MAX_CONNECTIONS;
    for (size_t i = 0; i < publisher->port_count; i++)
        watch_want(&publisher->ports[i].watch, room ? EV_READ : 0);
}

static void reset_on_close(int fd, bool reset)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset},
               sizeof(struct linger));
}

static void close_side(struct side *side, bool cut)
{
    watch_want(&side->watch, 0);
    if (cut && side->fd >= 0)
        reset_on_close(side->fd, true);
    close_descriptor(&side->fd);
}

/* A stream that was cut must look cut, so both ends are then reset. */
static void close_relay(struct relay *relay, bool cut)
{
    struct publisher *publisher = relay->port->publisher;
    close_side(&relay->sides[OUTSIDE], cut);
    close_side(&relay->sides[INSIDE], cut);
    publisher->unfinished_count -= !relay->sides[INSIDE].ended;
    free(relay);
    publisher->connection_count--;
    set_accepting(publisher);
}

static bool pump(struct side *from, struct side *to)
{
    if (!from->held && !from->ended) {
        ssize_t got = recv(from->fd, from->bytes, sizeof from->bytes, 0);
        if (got < 0)
            return errno == EAGAIN;
        from->held = (size_t)got;
        from->ended = got == 0;
        if (from->ended)
            shutdown(to->fd, SHUT_WR);
    }
    if (!from->held)
        return true;
    ssize_t put = send(to->fd, from->bytes + from->sent, from->held - from->sent, MSG_NOSIGNAL);
    if (put < 0)
        return errno == EAGAIN;
    from->sent += (size_t)put;
    if (from->sent == from->held)
        from->sent = from->held = 0;
    return true;
}

static bool update_interest(struct side *side, const struct side *other)
{
    return watch_want(&side->watch, (short)((side->held || side->ended ? 0 : EV_READ) |
                                            (other->held ? EV_WRITE : 0)));
}

static void on_ready(void *owner, short ready);

static bool dial(struct relay *relay, enum relay_state state)
{
    struct side *inside = &relay->sides[INSIDE];
    struct endpoint to = {address_from_v4(INADDR_LOOPBACK), relay->port->inside};
    if (state == RELAY_DIALLING_V6)
        to.address = (struct address){.bytes[15] = 1};
    close_side(inside, false);
    relay->state = state;
    inside->fd = net_connect(&to);
    if (inside->fd < 0)
        return false;
    watch_init(&inside->watch, relay->port->publisher->loop, inside->fd, on_ready, relay);
    return watch_want(&inside->watch, EV_WRITE);
}

static void on_ready(void *owner, UNUSED short ready)
{
    struct relay *relay = owner;
    struct side *outside = &relay->sides[OUTSIDE], *inside = &relay->sides[INSIDE];
    if (relay->state != RELAY_OPEN && net_error(inside->fd) != 0) {
        if (relay->state == RELAY_DIALLING_V6 || !dial(relay, RELAY_DIALLING_V6))
            close_relay(relay, true);
        return;
    }
    relay->state = RELAY_OPEN;
    bool had_ended = inside->ended;
    bool ok = pump(outside, inside) && pump(inside, outside) && update_interest(outside, inside) &&
              update_interest(inside, outside);
    if (inside->ended && !had_ended) {
        reset_on_close(outside->fd, false);
        relay->port->publisher->unfinished_count--;
    }
    if (!ok || (outside->ended && inside->ended))
        close_relay(relay, !ok);
}

static void on_connection(void *owner, UNUSED short ready)
{
    struct published_port *port = owner;
    struct endpoint peer;
    int fd = net_accept(port->listener, &peer);
    struct relay *relay = fd < 0 ? NULL : calloc(1, sizeof *relay);
    if (!relay) {
        close_descriptor(&fd);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    reset_on_close(fd, true);
    relay->port = port;
    relay->sides[OUTSIDE].fd = fd;
    relay->sides[INSIDE].fd = -1;
    watch_init(&relay->sides[OUTSIDE].watch, port->publisher->loop, fd, on_ready, relay);
    port->publisher->connection_count++;
    port->publisher->unfinished_count++;
    set_accepting(port->publisher);
    if (!dial(relay, RELAY_DIALLING_V4) && !dial(relay, RELAY_DIALLING_V6))
        close_relay(relay, true);
}

bool publish_listen(struct publisher *publisher, const struct sandbox_port *port,
                    struct problem *problem)
{
    for (; port; port = port->next) {
        struct endpoint at = {address_from_v4(INADDR_LOOPBACK), port->host};
        int listener = net_listen(&at, SOCK_STREAM, problem);
        if (listener < 0)
            return problem_prefix(problem, "--publish %u (another port is HOST_PORT:%u)",
                                  port->host, port->inside);
        publisher->ports[publisher->port_count++] =
            (struct published_port){publisher, listener, port->inside};
    }
    return true;
}

void publish_close(struct publisher *publisher)
{
    while (publisher->port_count)
        close(publisher->ports[--publisher->port_count].listener);
}

void publish_start(struct publisher *publisher, struct loop *loop)
{
    publisher->loop = loop;
    for (size_t i = 0; i < publisher->port_count; i++) {
        struct published_port *port = &publisher->ports[i];
        watch_init(&port->watch, loop, port->listener, on_connection, port);
    }
    set_accepting(publisher);
}

void publish_drain(struct publisher *publisher)
{
    int64_t deadline = clock_ms() + PUBLISH_DRAIN_MS;
    while (publisher->unfinished_count && clock_ms() < deadline)
        loop_run_once(publisher->loop, deadline - clock_ms());
}
