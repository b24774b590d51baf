/* Where a sandbox's changes to its image are, while it runs: a folder beneath `roots` in the data
 * directory, with overlayfs's two directories in it. The supervisor holds a lock on the folder, so
 * one without a lock was left by a supervisor that was killed. */
#pragma once

#include "sandbox/user.h"

#define UPPER_CHANGES "upper"
#define UPPER_WORK "work"

/* A zeroed one is empty, and can be freed. */
struct upper {
    char *path;
    int folder, changes;
};

MUST_USE bool upper_create(struct upper *, const struct host_user *, struct problem *);
/* Removes the folders that have no lock. It may fork. */
void upper_sweep(const struct upper *, const struct host_user *);
/* Needs the rights that user_fork_for_files gives, unless the sandbox never ran. */
void upper_remove(const struct upper *);
void upper_free(struct upper *);
