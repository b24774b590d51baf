/* Carries one store's data: objects, then refs and settings, then indexes. See store.h. */
#pragma once

#include "sandbox/git/store.h"

/* What goes wrong is in the outcome of `store->carry`. */
void git_store_carry(const struct git_store *);

/* What the sandbox has changed and the host does not have yet. */
struct git_news {
    uint64_t commits, refs;
    bool other; /* The index, a setting, a submodule. */
};
void git_store_count(const struct git_store *, struct git_news *sum);
/* Names the hooks, settings and unfinished operations that stay behind. */
void git_store_name_uncarried(const struct git_store *);
