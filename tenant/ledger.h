/* What each sandbox has used of its rates and its budget. A ledger belongs to its tenant, so all
 * threads share it and it outlives a reload. It is made at the first limited request, and its lock
 * is held only for arithmetic. Times are on the steady clock. */
#pragma once

#include "policy/spec/govern.h"
#include "policy/verdict.h"
#include "tenant/tenant.h"

/* One request's call on the limits. It is granted whole or not at all: it takes one from each rate
 * and one request from the budget. */
struct claim {
    struct tenant *tenant;
    const struct rule *const *rates;
    size_t rate_count;
    const struct budget_spec *budget; /* May be NULL. */
    uint64_t upload;                  /* A stated length, which must fit. It is not yet taken. */
    bool may_upload;                  /* It has a body, or is a tunnel. */
    bool spends_tokens;               /* Some tokens and some money must be left. */

    /* The answer. */
    enum fault fault;        /* NONE, RATE, BUDGET, STORE or NO_RESOURCES. */
    const struct rule *rate; /* For FAULT_RATE. */
    enum budget_item item;   /* For FAULT_BUDGET. */
    int64_t retry_ms;        /* 0 if waiting does not help. */

    /* For a store. */
    void (*answered)(struct claim *claim);
    void *pending;
};

struct balance {
    uint64_t spent[BUDGET_ITEMS]; /* Tokens and money can pass their limits. */
    int64_t resets_in_ms;         /* 0 if no period is running. */
};

void ledger_claim(struct claim *claim, int64_t now_ms);
/* Takes all the bytes, or none and says so in the claim's answer. */
MUST_USE bool ledger_take_upload(struct claim *claim, uint64_t bytes, int64_t now_ms);
/* Adds what has been used already, whatever the limit. Negative amounts give back. */
void ledger_charge(struct tenant *tenant, const struct budget_spec *budget,
                   const int64_t amounts[BUDGET_ITEMS], int64_t now_ms);

/* Sets `amounts` aside for a call in flight, if some tokens and some money would be left even if
 * all earlier reservations were spent. Otherwise the claim's answer is a fault if that is final,
 * and FAULT_NONE if it is worth waiting for the others. Reservations are this process's own. */
MUST_USE bool ledger_reserve(struct claim *claim, const uint64_t amounts[BUDGET_ITEMS],
                             int64_t now_ms);
void ledger_release(struct tenant *tenant, const uint64_t amounts[BUDGET_ITEMS]);

struct balance ledger_balance(struct tenant *tenant, const struct budget_spec *budget,
                              int64_t now_ms);
uint64_t balance_left(const struct balance *balance, const struct budget_spec *budget,
                      enum budget_item item);

/* A copy of what has been spent, in memory that outlives the process. A zeroed one is unspent. */
struct saved_budget {
    uint64_t spent[BUDGET_ITEMS];
    int64_t period_start_ms; /* 0 if no period is running. */
};

/* Fills an unused ledger from the copy, which may be hostile, and then keeps the copy up to date.
 * It is borrowed for as long as the tenant is used. Fails only for want of memory. */
MUST_USE bool ledger_keep_saved(struct tenant *tenant, struct saved_budget *saved, int64_t now_ms);

/* Counters that replicas share. With a store, claims go to it instead, and the tenant's ledger is a
 * copy of its last answer plus what this process has added since. */
struct ledger_store {
    /* True if the answer is set already. Otherwise `answered` is called once it is. */
    bool (*claim)(struct ledger_store *store, struct claim *claim);
    void (*cancel)(struct ledger_store *store, struct claim *claim); /* Before it is answered. */
    /* Told of every charge and of all upload that was taken. The pointers are borrowed. */
    void (*charge)(struct ledger_store *store, struct tenant *tenant,
                   const struct budget_spec *budget, const int64_t amounts[BUDGET_ITEMS]);
};

void ledger_use_store(struct ledger_store *store); /* For the calling thread; NULL for none. */
/* NULL too for a run, which has only the one gateway, and whose id a later run may take. */
struct ledger_store *ledger_store_for(const struct tenant *tenant);
void ledger_mirror(struct tenant *tenant, const struct balance *balance, int64_t now_ms);
