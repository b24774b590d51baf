/* The open exchanges of one thread, and what they share. */
#pragma once

#include "proxy/filter/exchange.h"

struct exchanges {
    struct worker *worker;
    struct link open; /* The oldest first. */
    unsigned sweep_count;
    struct timer sweep; /* Runs while any is open. */
    struct buf text;    /* Where a URL is put together. Holds nothing across calls. */
    struct request_id last_id;
    uint64_t last_ticket; /* See approval.h. */
};

void exchanges_init(struct exchanges *all, struct worker *worker);
void exchanges_free(struct exchanges *all);  /* None may be open. */
void exchanges_abort(struct exchanges *all); /* Cuts those that are open, and records them. */

struct request_id exchanges_next_id(struct exchanges *all);
void exchanges_add(struct exchanges *all, struct exchange *x); /* exchange_finish removes it. */
void exchanges_rejudge(struct exchanges *all);
