/* An overlay that an ordinary user mounts cannot rename a directory of its lower layer: the call
 * gives EXDEV, which `mv` copes with and `git mv` does not. So before such a call goes ahead, the
 * supervisor replaces the directory with one that has the same entries and is in the upper layer
 * alone. It does nothing that the sandbox could not have done itself. */
#pragma once

#include "sandbox/plan.h"

enum { RENAMES_MAX_MS = 10000, RENAMES_MAX_DEPTH = 64 };

/* `directory` and `path` are the source, as the process gave it to renameat. Says why if the call
 * will still fail. */
void renames_prepare(const struct plan *, pid_t process, int directory, const char *path);
