/* Keeps a sandbox from choosing what git runs on the host. It never writes to a git directory of
 * the host's: a private one is mounted there (store.h), or else that is read-only. Hooks and
 * included files elsewhere are read-only too (search.h). */
#pragma once

#include "sandbox/git/search.h"

enum {
    GIT_MAX_PRIVATE_STORES = 32, /* The nearest. The others are read-only, and the user is told. */
    GIT_MAX_PRIVATE_TREES = 32,
};

/* A zeroed one is empty. */
struct git_guard {
    struct git_search search;
    struct plan before; /* With the shares as the user gave them. */
    struct buf masks;
    char *changes; /* The parent of the folder of kept.h, if there is one. */
    bool has_live, has_copied;
};

/* Searches the shares. Returns whether git_guard_mount needs a folder. */
bool git_guard_search(struct git_guard *, const struct plan *);
/* Makes the private directories, adds them to the plan's shares, and completes `masks`. `name` is
 * one that no other sandbox has. */
MUST_USE bool git_guard_mount(struct git_guard *, struct plan *, const char *changes,
                              const char *name, struct problem *);
/* Once the sandbox is gone: names the repositories that it has made in writable shares. */
void git_guard_name_new(const struct git_guard *);
void git_guard_free(struct git_guard *);
