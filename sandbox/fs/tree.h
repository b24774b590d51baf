/* Mounts as descriptors. A tree is a mount that is attached nowhere yet. All of these set errno. */
#pragma once

#include "base/common.h"

#include <sys/mount.h>

enum {
    TREE_WRITABLE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    TREE_READ_ONLY = TREE_WRITABLE | MOUNT_ATTR_RDONLY,
    TREE_PATH_BYTES = 32,
};

/* A private copy of the mounts at a path and beneath it, with the attributes added. */
int tree_copy(int directory, const char *path, uint64_t attributes);
/* A new filesystem. `options` are names and values in turn, and end with NULL. */
int tree_new(const char *type, const char *const *options, unsigned attributes);

/* An O_PATH descriptor for a path that has no link before its last part. A link there is opened
 * itself. What is beneath a writable share may be the work of an earlier sandbox. */
int tree_open_point(const char *path);
/* The same, making what is missing: directories, and at the end a directory or a file. */
int tree_make_point(const char *path, bool directory);

/* Both close the tree, and fail if it is -1. The second makes the mount point if need be. */
MUST_USE bool tree_attach_at(int tree, int point);
MUST_USE bool tree_attach(int tree, const char *path);

/* A path for a descriptor, for options that take no descriptor. Returns `out`. */
const char *tree_path_of(int fd, char out[TREE_PATH_BYTES]);
