/* --program: the files that a sandbox may execute. */
#pragma once

#include "base/arena.h"
#include "base/problem.h"

/* Inside the sandbox. Returns the paths with the loader of each, ending with NULL; or NULL if one
 * is not there. A folder stands for all beneath it, and gets the loader of /bin/sh. */
const char **programs_with_loaders(const char *const *paths, struct arena *, struct problem *);
