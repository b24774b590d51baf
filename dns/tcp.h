/* Queries that come over TCP (RFC 7766): several on one connection, answered as they are ready. */
#pragma once

#include "dns/answer.h"

struct dns_tcp;

/* The listener and the answerer are borrowed. NULL on failure. */
struct dns_tcp *dns_tcp_open(struct loop *loop, int listener, struct dns_answerer *answerer);
void dns_tcp_close(struct dns_tcp *tcp); /* Ignores NULL. */
