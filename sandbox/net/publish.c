#include "sandbox/net/publish.h"

#include "base/net.h"
#include "guest/host/bridge.h"

#include <netinet/in.h>
#include <unistd.h>

struct connection {
    struct link link;
    struct publisher *publisher;
    struct guest_bridge *bridge;
};

static void set_accepting(struct publisher *publisher)
{
    bool room = publisher->connection_count < PUBLISH_MAX_CONNECTIONS;
    LIST_EACH (link, &publisher->ports)
        watch_want(&CONTAINER_OF(link, struct published_port, link)->watch, room ? EV_READ : 0);
}

static void close_connection(void *owner)
{
    struct connection *connection = owner;
    struct publisher *publisher = connection->publisher;
    guest_bridge_free(connection->bridge);
    list_remove(&connection->link);
    free(connection);
    publisher->connection_count--;
    set_accepting(publisher);
}

static void on_connection(void *owner, UNUSED short ready)
{
    struct published_port *port = owner;
    struct publisher *publisher = port->publisher;
    struct endpoint peer;
    int fd = net_accept(port->listener, &peer);
    if (fd < 0)
        return;
    struct connection *connection = must_calloc(1, sizeof *connection);
    connection->publisher = publisher;
    connection->bridge =
        guest_bridge_start(publisher->guest, fd, port->inside, close_connection, connection);
    if (!connection->bridge) {
        free(connection);
        return;
    }
    list_append(&publisher->connections, &connection->link);
    publisher->connection_count++;
    set_accepting(publisher);
}

static void watch_port(struct published_port *port)
{
    watch_init(&port->watch, guest_loop(port->publisher->guest), port->listener, on_connection,
               port);
}

bool publish_add(struct publisher *publisher, uint16_t host, uint16_t inside,
                 struct problem *problem)
{
    if (publisher->port_count == SANDBOX_MAX_PORTS)
        return problem_set(problem, "a sandbox can publish at most %d ports", SANDBOX_MAX_PORTS);
    struct endpoint at = {address_from_v4(INADDR_LOOPBACK), host};
    int listener = net_listen(&at, SOCK_STREAM, problem);
    if (listener < 0) {
        struct problem cause = *problem;
        return problem_set(problem,
                           "--publish %u: %s; for another port of the host, write HOST_PORT:%u",
                           host, cause.text, inside);
    }
    struct published_port *port = must_calloc(1, sizeof *port);
    *port = (struct published_port){
        .publisher = publisher, .listener = listener, .host = host, .inside = inside};
    list_append(&publisher->ports, &port->link);
    publisher->port_count++;
    if (publisher->guest) {
        watch_port(port);
        set_accepting(publisher);
    }
    return true;
}

void publish_start(struct publisher *publisher, struct guest *guest)
{
    publisher->guest = guest;
    LIST_EACH (link, &publisher->ports)
        watch_port(CONTAINER_OF(link, struct published_port, link));
    set_accepting(publisher);
}

void publish_stop_listening(struct publisher *publisher)
{
    for (struct link *link; (link = list_pop(&publisher->ports));) {
        struct published_port *port = CONTAINER_OF(link, struct published_port, link);
        watch_want(&port->watch, 0);
        close(port->listener);
        free(port);
    }
    publisher->port_count = 0;
}

void publish_close(struct publisher *publisher)
{
    publish_stop_listening(publisher);
    for (struct link *link; (link = list_pop(&publisher->connections));)
        close_connection(CONTAINER_OF(link, struct connection, link));
}
