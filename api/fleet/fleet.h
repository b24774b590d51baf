/* Several `yett api` services that act as one (docs/fleet.md).
 *
 * A node is the authority on its own sandboxes. The store says which nodes are alive and which of
 * them holds a sandbox, and keeps callers' templates and the sandboxes that were parked by a node
 * that drained. The files of both are in a registry. api/data/fleet.lua lists the store's keys.
 *
 *   session.c    calls of the store, joining, and the heartbeat
 *   nodes.c      the other nodes, and the choice of one for new work
 *   peers.c      connections to them, which forward.c and broadcast.c use
 *   directory.c  who holds which sandbox
 *   parking.c    moving a paused sandbox into the store and out of it; drain.c drives the first
 *   templates.c  the catalog in the store, and contents in the registry
 *   transfers.c  the processes that talk to the registry */
#pragma once

#include "api/fleet/keyring.h"
#include "api/sandboxes/api.h"

struct fleet_secrets {
    struct keyring keyring;
    struct buf store_password;
};

#define FLEET_WRONG_KEYS                                                                           \
    "this node cannot join the fleet: each node's first key must be in every other node's "        \
    "`api.fleet.keys`"

struct fleet_status {
    bool has_wrong_keys; /* The store refused its last join for that reason. */
    bool store_is_up;
    size_t nodes; /* This one included. */
    uint64_t forwarded, parked, taken;
};

/* Sets the api's `fleet` and `hooks`. Call it once the stored sandboxes have been adopted. It
 * copies the secrets. `on_first_answer` gets the api when the node has joined, or has first failed
 * to. */
MUST_USE bool fleet_open(struct api *, const struct endpoint *listening,
                         const struct fleet_secrets *, loop_callback *on_first_answer,
                         struct problem *);
/* Once no request, snapshot or build is left. It may run the loop. Harmless without a fleet. */
void fleet_close(struct api *);

SSL_CTX *fleet_listener_tls(const struct fleet *); /* A new one. */
const char *fleet_node_id(const struct fleet *);   /* NULL for NULL. */
struct fleet_status fleet_status(const struct fleet *);

/* Takes no new work from now on, parks what it can, leaves the fleet, and stops the loop. */
void fleet_drain(struct fleet *);
