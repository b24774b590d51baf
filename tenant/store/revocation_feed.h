/* Revocations that replicas share, as a stream in the store. A feed reads it from the start on each
 * new connection and then waits at its end, so none is missed, and any may come more than once. */
#pragma once

#include "base/problem.h"
#include "tenant/store/connection.h"

/* `revoked_wall_ms` is what store_revoke was given. The id is borrowed for the call. */
typedef void revocation_handler(void *owner, struct slice id, int64_t revoked_wall_ms);

struct revocation_feed;

/* One for a process, on any one loop. NULL without memory. */
struct revocation_feed *revocation_feed_new(const struct store_access *access,
                                            revocation_handler *handler, void *owner);
/* After a reload. If it returns false the store is another: free the feed and make a new one. */
MUST_USE bool revocation_feed_keep(struct revocation_feed *feed, const struct store_access *access);
void revocation_feed_free(struct revocation_feed *feed); /* Ignores NULL. */

/* True while it is connected and has passed on all that the store holds. `on_change` may be NULL;
 * it is called with the feed's owner whenever this answer changes. */
bool revocation_feed_is_current(const struct revocation_feed *feed);
void revocation_feed_watch(struct revocation_feed *feed, loop_callback *on_change);
