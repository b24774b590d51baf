/* The entries that one policy or one sandbox needs: held together, and awaited together. */
#pragma once

#include "secrets/entry.h"

/* Set `on_ready` and `owner` on a zeroed one. */
struct secret_set {
    struct link items;
    size_t awaited;
    struct task task;
    /* Comes from the loop once all that was awaited is there, or at the first failure. */
    void (*on_ready)(void *owner, const struct problem *failure);
    void *owner;
    bool out_of_memory;
};

/* Takes the reference, even to an entry that it already holds. NULL is noted as a failure. `label`
 * is borrowed, and names the secret in one. */
void secret_set_add(struct secret_set *secrets, struct entry *entry, const char *label);
/* Fetches afresh all that was added since the last call. */
void secret_set_await(struct secret_set *secrets, struct loop *loop);
/* Releases those for which `unwanted` is true; with NULL, all, and `on_ready` comes no more. */
void secret_set_release(struct secret_set *secrets, struct wait_group *wait_group,
                        bool (*unwanted)(void *context, const struct entry *), void *context);
