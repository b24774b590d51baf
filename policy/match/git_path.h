/* The URLs beneath a repository that git and Git LFS use (gitprotocol-http(5)). */
#pragma once

#include "policy/pattern/glob.h"

struct git_request {
    struct symbols repository; /* Without ".git". */
    const struct slice *methods;
    size_t method_count;
    bool writes;
};

/* Finds the next way to read the path as a repository and one of those URLs. `cursor` starts at 0.
 */
bool git_path_next(struct symbols path, struct slice query, enum match_mode, size_t *cursor,
                   struct git_request *);

struct symbols git_path_without_suffix(struct symbols repository, enum match_mode);
