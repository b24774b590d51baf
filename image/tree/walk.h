/* Visits every entry of a directory that a sandbox has shaped, in order of name, parents first. */
#pragma once

#include "image/tree/node.h"

struct walk_entry {
    int directory;
    const char *name;
    const char *path; /* From the top, with no '/' at either end. */
    size_t depth;     /* 0 for what is in the top. */
    struct stat status;
    const char *same_as; /* The path of an earlier hard link to this file, or NULL. */
    bool opaque;
};

struct walk {
    /* Both set errno. `leave` follows a directory's entries, and may be NULL. */
    bool (*visit)(void *context, const struct walk_entry *);
    bool (*leave)(void *context, const struct walk_entry *);
    void *context;
    const char *const *leave_out; /* Absolute paths. Ends with NULL, or is NULL. */
    struct tree_usage *usage;
    const char *apart; /* May be NULL. This name in the top is left out, */
    bool only_apart;   /* or else every other name there is. */
};

/* Skips sockets, and devices that are not whiteouts. */
MUST_USE bool walk_tree(const struct walk *, int top, struct problem *);
