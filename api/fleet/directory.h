/* Finding the sandboxes that this node does not have. */
#pragma once

#include "api/fleet/fleet.h"

enum { KNOWN_HOLDERS = 128 * 1024 }; /* Remembered, so that most requests need no store. */

/* What to do with a request that was not forwarded. Each answers it, now or later. */
struct search_events {
    void (*absent)(struct api_request *);
    void (*here)(struct api_request *);                   /* It came to this node meanwhile. */
    void (*parked)(struct api_request *, json_t *parked); /* Borrowed: see parking.h. */
};

/* Forwards the request to the node that holds the sandbox, or answers 503, or else calls one of
 * `events`. An empty `id` asks every node, for a signed URL. */
void fleet_search(struct api_request *, struct slice id, const struct search_events *events);
/* The answer to such a search's broadcast. */
void fleet_answer_search(struct api_request *, bool is_here);

/* Asks the nodes that hold sandboxes of the request's key. `done` gets their answers, as from
 * broadcast.h; before that, `see_parked` gets a view of each one that is parked, perhaps twice,
 * unless it is NULL. On a failure it answers 503 and calls neither any more. */
void fleet_gather(struct api_request *,
                  void (*see_parked)(struct api_request *, const struct api_sandbox *),
                  void (*done)(struct api_request *, json_t *answers));
