/* A few patterns that cover all the paths seen for one origin and method. They are written as in a
 * rule. A star in a path is escaped, so a wildcard is only ever added here. */
#pragma once

#include "base/slice.h"

enum {
    STAR_AFTER_IDS = 2, /* Paths that differ in one segment that looks like an id become one. */
    STAR_AFTER_SIBLINGS = 8,     /* So do this many that differ in one segment of any kind. */
    PATH_PATTERNS = 24,          /* Beyond this, the deepest busy folder is allowed whole. */
    LEARNED_SEGMENT_BYTES = 256, /* A longer one, such as a signed token, becomes a star. */
    LEARNED_PATH_BYTES = 1024,
};

/* A zeroed one is empty. */
struct path_set {
    char *patterns[PATH_PATTERNS + 1];
    size_t count;
};

/* Fails on a path that no rule could spell. Ends the program without memory. */
MUST_USE bool path_set_add(struct path_set *set, struct slice path);
void path_set_free(struct path_set *set);
