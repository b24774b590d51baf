/* The part of git's configuration that names other files for git to obey. It errs toward finding
 * too much: every value counts, not only the last, and so does every conditional include. */
#pragma once

#include "base/buf.h"

enum { GIT_CONFIG_MAX_FILES = 32, GIT_CONFIG_MAX_BYTES = 1 * MIB };

/* Lists of paths, each with a NUL. A zeroed one is empty. */
struct git_config {
    struct buf files; /* Those read or included, absolute, whether they exist or not. */
    struct buf hooks; /* core.hooksPath. A relative one starts at the working tree. */
    size_t file_count;
};

/* Adds a file, and those that it includes. One that cannot be read says nothing. */
void git_config_read(struct git_config *, const char *directory, const char *name);
/* The same for the system's and the caller's own. */
void git_config_read_global(struct git_config *);
void git_config_free(struct git_config *);

/* Where a file that holds `prefix` and a path leads, as .git and commondir do. For free(); NULL if
 * there is no such file. */
char *git_read_pointer(const char *directory, const char *name, struct slice prefix);
