/* What a sandbox did to a tree: an overlay's upper directory, compared with its lower one. */
#pragma once

#include "base/arena.h"
#include "base/problem.h"
#include "sandbox/fs/files.h"

enum { CHANGES_MAX_DEPTH = 128, CHANGES_MAX_ENTRIES = 2 * 1000 * 1000 };

enum change_kind { CHANGE_CREATED, CHANGE_CHANGED, CHANGE_DELETED };

enum change_flag {
    CHANGE_SAME = 1 << 0, /* It was written again, with the content and the mode that it had. */
    /* It, or a directory above it, takes the place of an entry of another type. */
    CHANGE_AFTER_DELETION = 1 << 1,
    CHANGE_HAS_BASE = 1 << 2, /* See kept.h. */
};

/* Enough of the lower entry to tell later whether the host has changed it. */
struct file_version {
    uint64_t mode, size, inode, changed_ns;
};

struct change {
    const char *path; /* Relative. */
    enum change_kind kind;
    unsigned flags;
    uint64_t mode, size;        /* Of the upper entry; 0 for a deletion. */
    struct file_version before; /* Zeroed for a creation. */
};

/* A directory comes before what is created in it, and after what is deleted from it. A change of
 * type between directory and other is a deletion and a creation. A zeroed list is empty. */
struct change_list {
    struct arena arena;
    struct change *changes;
    size_t count, capacity;
    uint64_t unread;             /* Entries that are not listed, with all beneath them. */
    struct problem first_unread; /* "PATH: why". */
};

/* `lower` may be -1. Whatever in `upper` its owner cannot read is made readable. An entry that was
 * only copied up, and has its old time, is no change. */
void change_list_scan(struct change_list *, int upper, int lower);
void change_list_free(struct change_list *);
#define AUTO_CHANGE_LIST CLEANUP(change_list_free)

void change_list_encode(const struct change_list *, struct buf *out);
MUST_USE bool change_list_decode(struct change_list *, struct slice bytes);

struct file_version file_version_of(const struct stat *);

/* Not a deletion, nor a FIFO or a socket. */
static inline bool change_can_be_copied(const struct change *change)
{
    return S_ISREG(change->mode) || S_ISLNK(change->mode) || S_ISDIR(change->mode);
}
