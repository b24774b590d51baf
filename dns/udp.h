/* Queries that come as datagrams. */
#pragma once

#include "dns/answer.h"

struct dns_udp;

/* The descriptor and the answerer are borrowed. NULL on failure. */
struct dns_udp *dns_udp_open(struct loop *loop, int fd, struct dns_answerer *answerer);
void dns_udp_close(struct dns_udp *udp); /* Ignores NULL. */
