/* One file of a layer, as overlayfs with `userxattr` wants it. All of these set errno, and none
 * follows a symbolic link. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

#include <sys/stat.h>

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARKER ".wh..wh..opq"

/* What a layer and its image have used of their limits. */
struct tree_usage {
    uint64_t bytes, image_bytes, image_entries;
};

MUST_USE bool tree_usage_add(struct tree_usage *, uint64_t entry_bytes, struct problem *);

/* `path` may be "", for the root itself. */
int node_open(int root, const char *path, int flags);

static inline bool node_is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

MUST_USE bool node_make_whiteout(int directory, const char *name);
bool node_is_opaque(int directory);
MUST_USE bool node_make_opaque(int directory);

/* Owner, mode and time, of an entry that the caller has made, with the type in `status`. */
MUST_USE bool node_set_status(int directory, const char *name, const struct stat *status);

/* Of extended attributes, a layer keeps file capabilities and those of users. It keeps none of
 * overlayfs's own, with which it could redirect lookups. */
MUST_USE bool node_set_attribute(int fd, const char *name, struct slice value);
typedef bool attribute_visitor(void *context, const char *name, struct slice value);
MUST_USE bool node_visit_attributes(int fd, attribute_visitor *, void *context);

/* Copies a regular file, symbolic link or FIFO to a new name, giving it `status`. For a directory,
 * it makes an empty one that is not opaque. `root_id` is 0, unless the copy is for another user
 * namespace: then it is the id of that one's root, to whom file capabilities belong. */
MUST_USE bool node_copy(int from_directory, const char *name, const struct stat *status,
                        int to_directory, uint32_t root_id);
