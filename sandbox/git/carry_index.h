/* Carries a checkout's index, path by path. See store.h. */
#pragma once

#include "sandbox/git/store.h"

/* Whether the sandbox has changed it. Adds the objects that it needs, unless `objects` is NULL. */
bool git_index_list_changes(const struct git_store *, const struct git_checkout *, json_t *objects);
/* `objects` has been through git_objects_carry. */
void git_index_carry(const struct git_store *, const struct git_checkout *, json_t *objects);
