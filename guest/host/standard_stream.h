/* One of the caller's standard streams, used from a loop. Other processes share its open file, so
 * O_NONBLOCK cannot be set on it, and epoll refuses some kinds of file. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"

#include <sys/types.h>

enum stdio_kind {
    STDIO_ALWAYS_READY, /* A file, or a device such as /dev/null. It must not be watched. */
    STDIO_SOCKET,
    STDIO_REOPENED, /* An output that was opened again, without blocking. */
    STDIO_SHARED,   /* May block, so it is used only when ready, and written in small pieces. */
};

struct stdio_stream {
    int fd; /* A copy. -1 once closed. */
    enum stdio_kind kind;
    struct watch watch;
};

/* Sets errno. The stream needs closing even after a failure. */
MUST_USE bool stdio_open(struct stdio_stream *, int fd, bool is_output, struct loop *,
                         void (*on_ready)(void *owner, short ready), void *owner);
/* As write(2), with EAGAIN where it would wait for a reader. */
ssize_t stdio_write(struct stdio_stream *, struct slice bytes);
void stdio_close(struct stdio_stream *);
