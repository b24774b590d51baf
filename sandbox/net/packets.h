/* The packets that the rules queue: some of those that are neither TCP nor DNS, to put them on
 * record before they are rejected; and each SYN that the gateway is asked about. */
#pragma once

#include "audit/write/log.h"
#include "base/address.h"

/* Binds the queue of the caller's network namespace; -1 if the kernel has none. */
int packets_open(void);
/* Takes what waits in the queue. `handshakes` leads to the gateway (proxy/conn/handshake_wire.h);
 * with -1, no SYN is held. */
void packets_serve(int queue, int handshakes, struct audit_log *, const char *sandbox);
bool packets_take_answers(int queue, int handshakes); /* False once the gateway has hung up. */

struct packet_summary {
    char protocol[8];                     /* A name, or a number. */
    char destination[ADDRESS_TEXT_BYTES]; /* With a port, if the protocol has them. */
    struct endpoint from, to;
};

/* From the start of an IP packet. */
MUST_USE bool packet_summarise(struct slice packet, struct packet_summary *);
