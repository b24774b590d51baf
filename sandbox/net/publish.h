/* Ports on the host's loopback that lead to ports on the sandbox's. The supervisor accepts, and the
 * guest connects inside, so this works under every runtime. */
#pragma once

#include "guest/host/connection.h"
#include "policy/spec/sandbox.h"

enum { PUBLISH_MAX_CONNECTIONS = 256 }; /* More wait in the listener's backlog. */

struct published_port {
    struct link link;
    struct publisher *publisher;
    int listener;
    uint16_t host, inside;
    struct watch watch;
};

/* A zeroed one is empty. */
struct publisher {
    struct link ports, connections;
    size_t port_count, connection_count;
    struct guest *guest; /* NULL until publish_start. */
};

/* Listens at once. Connections wait for publish_start. */
MUST_USE bool publish_add(struct publisher *, uint16_t host, uint16_t inside, struct problem *);
void publish_start(struct publisher *, struct guest *);
void publish_stop_listening(struct publisher *);
void publish_close(struct publisher *); /* Resets the connections that are left. */
