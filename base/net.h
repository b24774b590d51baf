/* Sockets. All are made non-blocking and close-on-exec; a failure returns -1. */
#pragma once

#include "base/address.h"
#include "base/problem.h"

/* SOCK_STREAM listens and SOCK_DGRAM only binds. [::] takes IPv4 too. */
int net_listen(const struct endpoint *at, int type, struct problem *);
/* Starts to connect, with TCP_NODELAY. Once writable, net_error tells the outcome. Sets errno. */
int net_connect(const struct endpoint *to);
int net_error(int fd);                               /* The pending errno, or 0. */
int net_accept(int listener, struct endpoint *peer); /* Sets errno. */

MUST_USE bool net_local_endpoint(int fd, struct endpoint *local);
/* Where the client meant to go before netfilter redirected it; fails if netfilter cannot say. */
MUST_USE bool net_original_destination(int fd, struct endpoint *original);

/* TCP keep-alive: a peer that has gone leaves an error on the socket, some time after `silence_s`.
 */
void net_probe_when_silent(int fd, int silence_s);
