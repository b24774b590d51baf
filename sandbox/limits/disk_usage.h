/* How much a sandbox has written to a disk, where an ordinary user can set no quota. These need
 * the rights that user_fork_for_files gives. */
#pragma once

#include "base/common.h"

/* Adds what is beneath the directory, but for the name `except` in its top, which may be NULL.
 * False if some of it could not be measured. */
MUST_USE bool disk_usage_add_tree(int directory, const char *except, uint64_t *bytes);
/* Adds the files of overlays that have no name left, and that a process in `proc` has open. */
void disk_usage_add_unlinked(int proc, uint64_t *bytes);
