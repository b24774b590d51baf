/* Calls of data/claim.lua on one connection.
 *
 * A store that was frozen goes on to run the calls that the gateway has given up on. So a call
 * carries a deadline on the store's clock, after which the script does nothing. That clock is
 * learnt from answers, so the first call on a connection is always answered CLAIM_LATE. */
#pragma once

#include "tenant/ledger.h"
#include "tenant/store/connection.h"

/* A call must run this long before the connection times out, so that its answer has time to come.
 */
enum { SCRIPT_REPLY_MARGIN_MS = 200 };

/* Embedded in its owner, zeroed. */
struct claim_script {
    struct store_connection *conn;       /* Its owner's to set. May be NULL. */
    struct buf prefix;                   /* Likewise. */
    struct store_words by_hash, by_text; /* The two ways to begin a call. */
    bool knows_clock;
    int64_t clock_offset_ms; /* The store's time less the steady clock; never too high. */
};

enum script_outcome { CLAIM_GRANTED, CLAIM_OVER_BUDGET, CLAIM_OVER_RATE, CLAIM_LATE };

struct script_answer {
    enum script_outcome outcome;
    size_t which; /* The item or the rate. Not yet checked against the claim. */
    int64_t wait_ms;
    struct balance balance;
};

struct script_arguments {
    const struct claim *claim; /* With no `answered`, nothing has to be left of the budget. */
    const int64_t *added;      /* For each item. With NULL it is a renewal, and has no deadline. */
    int64_t life_ms;           /* What is left of the sandbox's life; 0 if it never ends. */
};

/* Embedded in its owner, which must last until `done` has been called. That happens once; with NULL
 * if there was no answer, in which case the store may have run the call before its deadline. */
struct script_call {
    struct store_command command;
    struct claim_script *script;
    struct store_words words;
    bool sent_text;
    void (*done)(struct script_call *call, const struct script_answer *answer);
};

void claim_script_init(struct claim_script *);
void claim_script_free(struct claim_script *); /* Free the connection first. */
/* Set `call->done` first. False, with no callback, if it could not be sent. */
MUST_USE bool claim_script_call(struct claim_script *, struct script_call *call,
                                const struct script_arguments *);

static inline bool budget_has_limit(const struct budget_spec *budget, enum budget_item item)
{
    return budget && budget->limits[item] != BUDGET_UNLIMITED;
}
