/* Git's index, versions 2 to 4, as gitformat-index(5) describes it. Only the entries are kept: the
 * extensions are caches, in which a sandbox could lie. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"

enum { GIT_SHA1_BYTES = 20, GIT_SHA256_BYTES = 32, GIT_MODE_GITLINK = 0160000 };

struct git_entry {
    struct slice path;   /* With a NUL after it. */
    struct slice status; /* Times, inode and size as they are stored; empty if unknown. */
    struct slice id;
    uint32_t mode;
    uint16_t flags, extended_flags; /* Without the path's length. */
};

/* A zeroed one is empty. */
struct git_index {
    struct arena arena;
    struct buf bytes;
    struct git_entry *entries; /* In git's order. */
    size_t count;
    bool partial; /* It is split or sparse, so it does not list every file. */
};

#define AUTO_GIT_INDEX CLEANUP(git_index_free)

/* A missing file is an empty index. Sets errno, to EBADMSG for a damaged one. */
MUST_USE bool git_index_read(struct git_index *, int directory, const char *path, size_t id_bytes);
MUST_USE bool git_index_write(const struct git_index *, int directory, const char *path,
                              size_t id_bytes);
void git_index_free(struct git_index *);

/* The entries of one path, one for each stage. None means that the path is absent. */
struct git_stages {
    const struct git_entry *at;
    size_t count;
};

/* Whether `target` takes the change from `base` to `source` at one path. It is asked only where
 * those two differ. */
typedef bool git_index_judge(void *owner, struct slice path, struct git_stages base,
                             struct git_stages source, struct git_stages target);
/* Makes `merged`, which borrows from the other three. Returns how many paths it took. */
size_t git_index_merge(struct git_index *merged, const struct git_index *base,
                       const struct git_index *source, const struct git_index *target,
                       git_index_judge *, void *owner);
/* Takes the entries of a path off the front of an index, and drops those before them. */
struct git_stages git_stages_take(struct git_stages *rest, struct slice path);
bool git_stages_equal(struct git_stages, struct git_stages);

/* Whether a checkout of this relative path stays in the work tree, and out of any `.git`. */
bool git_path_is_safe(struct slice path);
bool git_entry_is_safe(const struct git_entry *);
