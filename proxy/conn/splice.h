/* Moves bytes both ways between two sockets without copying them through the process. */
#pragma once

#include "base/loop.h"

struct splice_half {
    int pipe[2]; /* Held only while bytes are in it; else -1. */
    size_t pending;
    bool ended;
};

struct splice_handler {
    /* Bytes have been read from that side (0 or 1). Returning false stops the splice without
     * passing them on; nothing more is called, and the callee may have freed it. */
    bool (*moved)(void *owner, int from, size_t count);
    void (*ended)(void *owner, bool cleanly); /* Both directions. The callee may free it. */
};

struct splice {
    int fds[2];
    struct splice_side {
        struct splice *splice;
        struct watch watch;
        struct splice_half outflow; /* What this side sends. */
    } sides[2];
    bool broken;
    int *spare_pipe;
    const struct splice_handler *handler;
    void *owner;
};

/* The sockets and the spare pipe are borrowed. False if the kernel will not watch them. */
MUST_USE bool splice_start(struct splice *splice, struct loop *loop, const int fds[2],
                           int spare_pipe[2], const struct splice_handler *handler, void *owner);
void splice_stop(struct splice *splice);
