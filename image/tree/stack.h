/* A layer that is being made, seen on top of the layers beneath it, as overlayfs will show them.
 * Paths here are relative to the image's root, and the kernel is never left to follow a link. */
#pragma once

#include "base/buf.h"
#include "image/tree/node.h"

struct stack {
    const int *layers; /* Topmost first. Only that one is written. */
    size_t count;
    struct tree_usage *usage;
};

/* Finds a path that has no link in it, in the layers from number `first` down. Returns a descriptor
 * of the directory that holds it, or -1 if it does not show. */
int stack_find(const struct stack *, size_t first, const char *path, struct stat *);

/* Opens a directory of the top layer. Links on the way lead where they would inside the sandbox. A
 * directory that is missing is made, like the one beneath if there is one. `resolved` gets the path
 * without links, ending in '/' unless it is empty. -1 on failure. */
int stack_open_directory(const struct stack *, const char *path, struct buf *resolved,
                         struct problem *);

/* Whether the path leads to a directory in any layer. Makes nothing. */
bool stack_has_directory(const struct stack *, const char *path);

/* Makes a directory in the top layer, unless there is one, and opens it. Sets errno. */
int stack_make_directory(int parent, const char *name);
