/* The kernel completes a captured connection before the gateway hears of it, so connect() would
 * succeed where the origin's port is closed. A supervisor therefore holds a sandbox's SYN, and asks
 * the gateway about it. Each of these is one packet on a SOCK_SEQPACKET socket. */
#pragma once

#include "base/address.h"

struct handshake_question {
    uint32_t id;
    struct endpoint source, destination;
};

enum handshake_verdict {
    HANDSHAKE_ACCEPT,
    HANDSHAKE_REFUSE,
    HANDSHAKE_DROP, /* It repeats one that is still held. */
};

struct handshake_answer {
    uint32_t id, verdict;
};
