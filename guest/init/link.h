/* The guest's end of the pipe to the host. The guest exits when the pipe closes or carries
 * anything but frames. */
#pragma once

#include "base/problem.h"
#include "guest/protocol.h"

struct host_link {
    int read_fd, write_fd;
    struct buf in, out;
    struct buf scratch; /* For whoever reads a stream's output. */
    bool timed_out;     /* Goes into every result. */
};

void link_read(struct host_link *); /* Adds to `in`. */
void link_flush(struct host_link *);
bool link_is_full(const struct host_link *); /* Streams wait with their output. */
void link_release_memory(struct host_link *);

void link_end(struct host_link *, uint32_t stream, struct guest_result);
void link_fail(struct host_link *, uint32_t stream, int error, const char *why);
