/* Asking several nodes the same thing. Each gets the caller's request without its body, marked as a
 * broadcast, and answers in JSON for what it holds itself. */
#pragma once

#include "api/fleet/fleet.h"

enum { BROADCAST_MS = 5000, BROADCASTS_AT_ONCE = 1024, BROADCAST_ANSWER_BYTES = 64 * MIB };

/* `nodes` is an object whose names are ids, or NULL for all; this node is left out. The result has
 * by id the answers whose status was 200. It comes also with a failure, which means that some node
 * gave no such answer. The wait is called back from the loop. */
void fleet_broadcast(struct api_request *, const json_t *nodes, struct api_wait *);
