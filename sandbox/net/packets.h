/* The record of packets that are neither TCP nor DNS. The rules queue some, and reject all. */
#pragma once

#include "audit/write/log.h"
#include "base/address.h"

/* Binds the queue of the caller's network namespace; -1 if the kernel has none. */
int packets_open(void);
/* Records what waits in the queue, and lets it go on to its rejection. */
void packets_serve(int queue, struct audit_log *, const char *sandbox);

struct packet_summary {
    char protocol[8];                     /* A name, or a number. */
    char destination[ADDRESS_TEXT_BYTES]; /* With a port, if the protocol has them. */
};

/* From the start of an IP packet. */
MUST_USE bool packet_summarise(struct slice packet, struct packet_summary *);
