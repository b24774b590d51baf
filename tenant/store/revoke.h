/* Writes a revocation to the store, for a command. tenant/store/revocation_feed.h reads them. */
#pragma once

#include "base/problem.h"
#include "tenant/store/connection.h"

struct policy;

struct store_revocation {
    struct slice id;
    int64_t wall_ms; /* Now, by this host's clock. */
    /* Revocations that are older by both this clock and the store's are dropped. It must be at
     * least the longest life of a token. */
    int64_t keep_ms;
    const struct policy *policy; /* The id's counters under its rules are dropped. May be NULL. */
};

/* Runs the loop until the store has answered, or failed to. True once the revocation is stored; a
 * later step that fails is a warning. */
MUST_USE bool store_revoke(const struct store_access *, const struct store_revocation *,
                           struct problem *);
