/* Unix stream sockets by name: a path, or "@name" in the abstract namespace. All are close-on-exec,
 * and a failure returns -1. */
#pragma once

#include "base/problem.h"

#include <sys/socket.h>
#include <sys/un.h>

struct unix_address {
    struct sockaddr_un name;
    socklen_t length;
};

MUST_USE bool unix_address_set(struct unix_address *address, const char *name); /* Sets errno. */

/* Non-blocking. A path gets `mode`, and replaces a socket on which nothing listens any more. */
int unix_listen(const char *name, mode_t mode, struct problem *problem);
int unix_connect(const char *name); /* Blocking. Sets errno. */
MUST_USE bool unix_peer(int fd, struct ucred *peer);
bool unix_peer_in_group(int fd, gid_t group); /* Its own group, or a supplementary one. */
