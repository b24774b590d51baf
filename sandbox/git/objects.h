/* Objects, from the private git directory to the host's. The host's git does this work, in a
 * scratch repository whose config yett wrote, and can write nowhere else. It packs what is wanted
 * and unpacks it with fsck, so each object gets its name from its content. */
#pragma once

#include "sandbox/git/store.h"

enum {
    GIT_PROGRAM_SECONDS = 600,
    GIT_MOST_LOOSE_OBJECTS = 100, /* More arrive as a pack, as with `git fetch`. */
    GIT_MOST_SINGLE_ATTEMPTS = 32,
};

/* Carries the objects whose ids are the keys of `wanted`, and all that they lead to. Afterwards the
 * value of each is its type, or "missing" if the host lacks it. `known` is the host's values. */
void git_objects_carry(const struct git_store *, json_t *wanted, json_t *known);
/* The commits that the keys of `wanted` lead to, and the refs in `known` do not. */
uint64_t git_objects_count_commits(const struct git_store *, json_t *wanted, json_t *known);
/* The same for Git LFS, whose files are named after their SHA-256. */
void git_objects_carry_large_files(const struct git_store *);
