/* What store.c (policies) and store_sandboxes.c (sandboxes and workers) share. */
#pragma once

#include "secrets/secret_set.h"
#include "secrets/store.h"

enum {
    RETIRED_POLICY_MS = 10 * 1000, /* Workers change policy a moment after the keeper. */
    ENDED_SANDBOXES_KEPT = 1024,
};

/* One policy's shared secrets. */
struct generation {
    struct secret_store *store;
    const struct policy *policy;
    struct secret_set secrets;
    const struct secret_source *only; /* For secret_read_now. */
    bool network_ready;
};

struct secret_store {
    struct secret_table table;
    struct generation *prepared, *current, *retired; /* Each may be NULL. */
    struct timer retirement;
    secret_done *done; /* Of the prepare or the close that is under way. */
    void *owner;
    struct task task;
    bool closed;

    struct table sandboxes;
    struct link ending;
    /* A worker's question may cross the news that its sandbox has ended. */
    uint64_t ended[ENDED_SANDBOXES_KEPT];
    size_t ended_count;
};

/* The named secret with that key, in any policy that a worker may have. NULL if there is none. */
const struct secret_source *store_find_source(const struct secret_store *store,
                                              const char key[SECRET_KEY_BYTES],
                                              const struct policy **policy);

void sandboxes_drop_unused(struct secret_store *store); /* What no policy has any more. */
void sandboxes_end_all(struct secret_store *store);
void sandboxes_free(struct secret_store *store);
