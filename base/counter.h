/* A count that one thread raises and any may read, so raising it is a load and a store. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

typedef _Atomic uint64_t shared_counter;

static inline void counter_raise(shared_counter *counter, uint64_t n)
{
    uint64_t before = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, before + n, memory_order_relaxed);
}

static inline void counters_merge(shared_counter *totals, const shared_counter *more, size_t count)
{
    for (size_t i = 0; i < count; i++)
        counter_raise(&totals[i], atomic_load_explicit(&more[i], memory_order_relaxed));
}
