/* The page that a sink writes and its logs read. */
#pragma once

#include "audit/write/log.h"
#include "base/clock.h"

#include <stdatomic.h>

enum { HEALTH_IDLE = 0, HEALTH_FAILING = -1 };

struct health_page {
    /* One of the above, or the clock_ms at which the sink last got on with the lines in its hands.
     * A sink that is stuck in a write cannot say so, but this grows old. */
    _Atomic int64_t state;
};

static inline bool health_good(const struct health_page *page)
{
    int64_t state = atomic_load_explicit(&page->state, memory_order_relaxed);
    return state == HEALTH_IDLE || (state != HEALTH_FAILING && clock_ms() - state < AUDIT_STALL_MS);
}

static inline void health_set(struct health_page *page, int64_t state)
{
    atomic_store_explicit(&page->state, state, memory_order_relaxed);
}
