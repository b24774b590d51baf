/* Fills a store's private directory and its base from the host's git directory. */
#pragma once

#include "sandbox/git/store.h"

/* Whether the host's directory has the layout that yett can carry data to. */
bool git_store_can_be_copied(const char *path);
/* The copy has no objects, and borrows those that the sandbox sees at `borrowed`. With `filtered`,
 * its config has no credentials. Sets errno. */
MUST_USE bool git_store_copy(const struct git_store *, const char *borrowed, bool filtered);
