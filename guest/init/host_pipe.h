/* The guest's end of the pipe to the host. The guest exits when the pipe closes or carries
 * anything but frames. */
#pragma once

#include "base/problem.h"
#include "guest/protocol.h"

struct host_pipe {
    int read_fd, write_fd;
    struct buf in, out;
    struct buf scratch; /* For whoever reads a stream's output. */
    bool timed_out;     /* Goes into every result. */
};

void host_pipe_read(struct host_pipe *); /* Adds to `in`. */
void host_pipe_flush(struct host_pipe *);
bool host_pipe_is_full(const struct host_pipe *); /* Streams wait with their output. */
void host_pipe_release_memory(struct host_pipe *);

void host_pipe_end(struct host_pipe *, uint32_t stream, struct guest_result);
void host_pipe_fail(struct host_pipe *, uint32_t stream, int error, const char *why);
