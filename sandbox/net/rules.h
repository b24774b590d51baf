/* The nftables rules of a sandbox's network namespace. */
#pragma once

#include "sandbox/net/network.h"

enum { RULES_REFUSED_MARK = 1, RULES_QUEUE_NUMBER = 0, RULES_QUEUED_A_SECOND = 100 };

/* All or nothing. Sets errno. */
MUST_USE bool rules_install(int netfilter, enum queue_kind);

/* Bytes of IP packets so far, to the gateway and from it. 0 if the kernel does not say. */
void rules_read_traffic(int netfilter, uint64_t *up_bytes, uint64_t *down_bytes);
