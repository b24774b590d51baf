/* Copies a tree of files as records (guest/record.h). The host and the guest share this code, and
 * it blocks.
 *
 * A tree is one ENTRY. After a directory's come a tree for each name in it, then LEAVE. After a
 * regular file's come CONTENT records, then LEAVE. A symbolic link is copied as a link, and any
 * other kind of file is skipped. Permissions and times are kept; owners and set-id bits are not.
 *
 * The sender may be hostile. An entry has one name and no path, the receiver chooses the name of
 * the first, and no link is ever followed, so nothing is written outside the destination. A file
 * replaces another whole or not at all. */
#pragma once

#include "base/problem.h"
#include "guest/record.h"

enum { GUEST_MAX_TREE_DEPTH = 256 };

struct guest_tree_io {
    bool (*write)(void *owner, struct slice bytes, struct problem *);
    /* Adds at least one byte, or fails. */
    bool (*read)(void *owner, struct buf *into, struct problem *);
    void (*on_skipped)(void *owner, const char *path); /* May be NULL. */
    void *owner;
};

/* On failure these leave a cause in errno. */
MUST_USE bool guest_tree_pack(const char *path, const struct guest_tree_io *, struct problem *);
/* If `path` is a directory the tree goes into it as `name`, which may be "."; else it becomes
 * `path`. A `path` that is a link is refused, since an earlier copy may have planted it. */
MUST_USE bool guest_tree_unpack(const char *path, const char *name, const struct guest_tree_io *,
                                struct problem *);

/* Adds the names in a directory to a list, sorted and without "." and "..". Sets errno. */
MUST_USE bool guest_directory_names(int at, const char *path, struct buf *list);
