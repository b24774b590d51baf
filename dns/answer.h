/* From a query to its answer and its event, whichever way it came. */
#pragma once

#include "dns/server.h"
#include "dns/wire.h"

struct dns_answerer {
    struct audit_log *log;
    const struct dns_hooks *hooks;
    void *owner;
    size_t waiting_count;
};

/* A socket or a connection, as far as queries that wait for the resolver need to know it. */
struct dns_transport {
    void (*send_late)(struct dns_transport *transport, const void *route, struct slice reply);
    struct link waiting;
    bool is_udp;
};

struct dns_sender {
    struct endpoint peer;
    struct dns_transport *transport;
    struct slice route; /* What the transport needs to reply. Copied if the query waits. */
};

/* True if `reply` is to be sent now. Otherwise none is due, or it will go to send_late. */
MUST_USE bool dns_answer(struct dns_answerer *answerer, const struct dns_sender *sender,
                         struct slice message, struct dns_message *reply);
void dns_transport_cancel(struct dns_transport *transport); /* Forgets the queries that wait. */
