/* A sandbox's network: one interface, lo, on which every address is local, so nothing can leave.
 * Its loopback and its own address are left alone. Other TCP, and port 53, is sent to sockets at
 * the gateway's address, which are handed out of the namespace; all else is rejected. */
#pragma once

#include "base/address.h"
#include "base/problem.h"

/* From the block that RFC 7335 sets aside for use within one host, and a unique local prefix. */
#define NETWORK_GATEWAY_V4 "192.0.0.1"
#define NETWORK_SELF_V4 "192.0.0.2"
#define NETWORK_GATEWAY_V6 "fd79:6574:7400::1"
#define NETWORK_SELF_V6 "fd79:6574:7400::2"

enum { NETWORK_CAPTURE_PORT = 1, NETWORK_DNS_PORT = 53, NETWORK_MAX_SOCKETS = 6 };

enum queue_kind { QUEUE_NONE, QUEUE_XTABLES, QUEUE_NFT };

struct network {
    /* Capture, DNS over UDP and DNS over TCP; then the same for IPv6, if the kernel has it. */
    int sockets[NETWORK_MAX_SOCKETS];
    size_t socket_count;
    int netfilter; /* For rules_read_traffic. */
    int queue;     /* For packets_serve; -1 if rejected packets cannot be recorded. */
    enum queue_kind queue_kind;
};

/* In a new network namespace, with its capabilities. A failure leaves descriptors open. */
MUST_USE bool network_build(struct network *, struct problem *);
/* What the attach protocol calls sockets[index]. */
const char *network_socket_kind(size_t index);

/* One of the constants above as the kernel wants it. Returns the length: 4 or 16. */
size_t network_address_bytes(const char *text, uint8_t bytes[16]);
