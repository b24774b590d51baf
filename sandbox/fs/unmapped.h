/* A file whose group or owner has no id in the sandbox, such as one of a secondary group, cannot be
 * copied up by overlayfs: a write to it fails with EOVERFLOW. So those that the caller could write
 * are copied into the upper directory beforehand, as the sandbox's own. */
#pragma once

#include "sandbox/user.h"

enum { UNMAPPED_SEARCH_ENTRIES = 20000, UNMAPPED_COPY_BYTES = 256 * MIB };

/* In the init, before the overlay is mounted. Says so if it stops at a bound with more to copy. */
void unmapped_copy_up(const struct host_user *, int lower, int upper);
