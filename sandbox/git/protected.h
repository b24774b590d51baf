/* The paths beneath a directory of the host that tell the host's git what to run: git directories,
 * `.git` under a gitlink, hooks and included files. A sandbox's files must not be copied there. */
#pragma once

#include "base/slice.h"

struct git_protected;

/* Searches the directory as it is now. Its path is absolute, and has no link in it. */
struct git_protected *git_protected_find(const char *directory);
/* Whether a path, relative to that directory, is protected or is beneath one that is. With
 * `as_directory` false, also whether it leads to one: a file or a link must not replace it. */
bool git_protected_has(const struct git_protected *, struct slice path, bool as_directory);
void git_protected_free(struct git_protected *); /* Ignores NULL. */
