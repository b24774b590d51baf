/* --publish: a port on the host's loopback that leads to one on the sandbox's. The launcher opens
 * the listeners in the host's network, and the init, in the sandbox's, relays what they accept. */
#pragma once

#include "base/loop.h"
#include "policy/spec/sandbox.h"

enum {
    PUBLISH_MAX_CONNECTIONS = 256, /* More wait in the listener's backlog. */
    PUBLISH_DRAIN_MS = 2000,
};

struct published_port {
    struct publisher *publisher;
    int listener;
    uint16_t inside;
    struct watch watch;
};

struct publisher {
    struct published_port ports[SANDBOX_MAX_PORTS];
    size_t port_count, connection_count;
    size_t unfinished_count; /* Connections on which the sandbox's side has more to deliver. */
    struct loop *loop;
};

/* Into a zeroed publisher, which needs closing even after a failure. */
MUST_USE bool publish_listen(struct publisher *, const struct sandbox_port *, struct problem *);
void publish_close(struct publisher *);                /* One that has not been started. */
void publish_start(struct publisher *, struct loop *); /* For the rest of the process's life. */
/* Once the servers are gone, delivers what they sent. Whatever is left is reset at exit. */
void publish_drain(struct publisher *);
