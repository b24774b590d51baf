/* The git data that a sandbox has left in the folder `git` of its kept changes. `changes` is the
 * path of that folder's parent. Where there is no such folder, there is nothing to carry. */
#pragma once

#include "base/buf.h"

#define GIT_KEPT_FOLDER "git"

enum git_outcome {
    GIT_CARRIED,  /* Everything is on the host. */
    GIT_CONFLICT, /* The host had changed too, and is untouched there. A branch is beside it. */
    GIT_FAILED,   /* Something is only in the kept changes. Trying again is safe. */
};

/* Adds words such as "2 new commits, 1 changed ref". False if the sandbox has changed nothing. */
bool git_kept_describe(const char *changes, struct buf *words);
/* Carries the data to the host's repositories, and says whatever it cannot carry. Call it after the
 * files have been applied. It can be killed at any point, and called again. */
enum git_outcome git_kept_apply(const char *changes);
