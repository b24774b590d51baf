/* Starts the process behind a stream. All that can block, or that uses the sandbox's files, happens
 * in the child: finding the user, entering the directory, exec, and every file operation. */
#pragma once

#include "guest/init/stream.h"

struct child_context {
    struct guest_request defaults; /* The last SETUP. */
    struct rlimit open_files;      /* As they were before the guest raised its own. */
    struct link *streams;
};

/* Gives the stream its descriptors and pid. Sets errno. */
MUST_USE bool child_start(struct stream *, const struct guest_request *,
                          const struct child_context *, struct problem *);
