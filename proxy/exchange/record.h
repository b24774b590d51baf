/* The audit events and metrics of exchanges, and of connections that never became one. */
#pragma once

#include "proxy/exchange/exchanges.h"

void record_open(struct exchange *x); /* For one that has lasted, in case the gateway dies. */
void record_end(struct exchange *x);

struct refused_connection {
    const struct tenant *tenant; /* NULL if the client is unidentified. */
    const struct address *peer;
    const struct url *url;   /* Its host is empty if the client named none. */
    const struct rule *rule; /* May be NULL. */
    const struct reply *reply;
};

void record_refused_connection(struct exchanges *all, const struct refused_connection *);
