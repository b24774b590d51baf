/* Takes connections from a listening socket. When descriptors or memory run out it pauses, and
 * clients wait in the kernel's backlog. */
#pragma once

#include "base/address.h"
#include "base/loop.h"

enum { ACCEPT_BATCH = 16, ACCEPT_PAUSE_MS = 50 };

/* The last eighth of the process's descriptors is kept for serving the clients that it has. The
 * kernel gives out the lowest free number, so turn away a client whose number is this or more. */
int acceptor_first_reserved(void);

/* The callee owns `fd`, which is -1 each time that accepting has to pause. `peer` is zeroed for a
 * Unix socket. The callee must not close the acceptor. */
typedef void accept_callback(void *owner, int fd, const struct endpoint *peer);

/* Embedded in its owner. A zeroed one is closed. */
struct acceptor {
    int fd;
    struct watch watch;
    struct timer pause;
    accept_callback *callback;
    void *owner;
};

/* Takes the descriptor, which is non-blocking. */
void acceptor_open(struct acceptor *acceptor, struct loop *loop, int fd, accept_callback *callback,
                   void *owner);
/* Closes a TCP listener, but first takes every connection that its client believes to be open. */
void acceptor_finish(struct acceptor *acceptor);
void acceptor_close(struct acceptor *acceptor); /* Harmless on a closed one. */
