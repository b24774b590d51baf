/* The control thread's part in revoking tokens: it hears of revocations from the keeper and from
 * the store, keeps the threads' set of them, and ends the sandboxes that they name. */
#pragma once

#include "gateway/worker/threads.h"

/* How long new settings wait for the store's revocations before tokens are refused instead. */
enum { REVOKER_FIRST_READ_MS = 1000 };

struct revoker;

struct revoker *revoker_new(struct threads *threads); /* Makes the threads' set. */
void revoker_free(struct revoker *revoker);           /* Once the threads have stopped. */

/* Call before any thread moves to these settings. With a new store, it blocks for the first read.
 */
void revoker_configure(struct revoker *revoker, const struct worker_settings *settings);
void revoker_add_lines(struct revoker *revoker, struct slice lines);
