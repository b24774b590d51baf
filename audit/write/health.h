/* The page that a sink writes and its logs read. */
#pragma once

#include "audit/write/log.h"
#include "base/clock.h"

#include <stdatomic.h>

enum { HEALTH_FAILING = -1, HEALTH_HEARTBEAT_MS = AUDIT_STALL_MS / 8 };

struct health_page {
    /* HEALTH_FAILING, or the clock_ms at which the sink last made progress or had nothing to write.
     * A sink that is stuck in a write, or whose process is stopped, cannot say so, but this ages.
     */
    _Atomic int64_t state;
};

static inline bool health_good(const struct health_page *page)
{
    int64_t state = atomic_load_explicit(&page->state, memory_order_relaxed);
    return state != HEALTH_FAILING && clock_ms() - state < AUDIT_STALL_MS;
}

static inline void health_set(struct health_page *page, int64_t state)
{
    atomic_store_explicit(&page->state, state, memory_order_relaxed);
}
