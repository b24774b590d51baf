/* Keeps parallel calls from passing a `tokens` or `usd` budget by more than one call.
 *
 * A call reserves the most that it is expected to cost. It starts only if something would be left
 * of the budget even if all the calls in flight cost what they reserved. Otherwise it waits for
 * them, since they usually cost less; it is refused only once the budget is really spent. */
#pragma once

#include "proxy/filter/filter.h"
#include "proxy/filter/llm/charge.h"

enum {
    RESERVED_OUTPUT_TOKENS = 128 * 1024, /* For a call that states no maximum. */
    RESERVATION_WAIT_MS = 10 * 60 * 1000,
    /* The calls in flight may be on other threads, so one that waits looks again at intervals. */
    RESERVATION_FIRST_POLL_MS = 5,
    RESERVATION_LAST_POLL_MS = 250,
};

enum reservation_phase { RESERVATION_NONE, RESERVATION_WAITING, RESERVATION_HELD };

/* Embedded in its owner, zeroed. */
struct reservation {
    enum reservation_phase phase;
    uint64_t amounts[BUDGET_ITEMS];
    int64_t since_ms;
    struct timer poll;
};

/* For the inspect hook of an exchange whose budget limits tokens or money. After STEP_WAIT the hook
 * is called again, and goes on with reservation_retry. `price` may be NULL. */
enum step reservation_take(struct reservation *, struct exchange *, const struct call_facts *,
                           const struct price *price);
enum step reservation_retry(struct reservation *, struct exchange *);
/* After the call has been charged. Harmless in any phase. */
void reservation_release(struct reservation *, struct exchange *);
