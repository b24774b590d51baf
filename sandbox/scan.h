/* Visits a tree that a sandbox has shaped, and may still be changing. No link is followed. */
#pragma once

#include "base/slice.h"

#include <sys/stat.h>

enum { SCAN_MAX_DEPTH = 256 };

struct scan_entry {
    int parent;
    const char *name;
    struct slice path; /* From the top, with a slash before each name. A NUL follows it. */
    unsigned depth;    /* 0 for an entry of the top directory. */
    struct stat status;
};

/* A directory is visited before its entries, and entered only if the visitor returns true. */
typedef bool scan_visitor(void *context, const struct scan_entry *);
/* False if some directory was left out, because it is too deep or cannot be read. */
bool scan_tree(int directory, scan_visitor *, void *context);
