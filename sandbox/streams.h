/* gVisor reads and writes a file from its first byte, wherever the descriptor stands, and leaves
 * the descriptor there. It would overwrite a log that the caller is redirecting to. So a standard
 * stream that is a file reaches it through a pipe, which a small process copies. */
#pragma once

#include "base/problem.h"

#include <sys/types.h>

/* The processes that copy standard output and error; 0 for none. */
struct streams {
    pid_t copiers[2];
};

/* Replaces the calling process's streams. Into a zeroed one. */
MUST_USE bool streams_pipe_files(struct streams *, struct problem *);
/* Closes them, and waits until all has been written. False if some could not be. */
bool streams_finish(const struct streams *);
