/* Submodules and worktrees that a sandbox has checked out. Once it has ended, each gets a git
 * directory on the host that yett writes, and that receives data like any other. */
#pragma once

#include "sandbox/git/store.h"

/* The final pass over a store, with what is new in it. */
void git_store_finish(struct git_store *);
bool git_store_has_new_checkouts(const struct git_store *);
