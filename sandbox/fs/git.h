/* Git runs what a repository's hooks and configuration name. Beneath a writable share, the sandbox
 * must not be able to choose what the user's next `git status` runs on the host. */
#pragma once

#include "sandbox/fs/masks.h"

enum {
    GIT_SEARCH_DIRECTORIES = 10000, /* In each share. Past it, the user is told. */
    GIT_SEARCH_HOME_DEPTH = 3,      /* Below that, a sandbox's home is its tools' caches. */
};

/* A zeroed one is empty. */
struct git_guard {
    /* Files that would redirect git, and that could not be covered because they did not exist.
     * Each path is followed by that of its first missing part. */
    struct buf absent;
};

/* Finds the repositories in the writable shares, and adds their masks. */
MUST_USE bool git_guard_begin(struct git_guard *, const struct plan *, struct buf *masks,
                              struct problem *);
/* Once the sandbox is gone: moves aside any such file that has appeared, and says so. Frees. */
void git_guard_end(struct git_guard *);
