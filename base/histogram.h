/* A histogram of durations, for Prometheus. A zeroed one is empty. `bounds_ms` rise, end with 0,
 * and are the same in every call for one histogram. */
#pragma once

#include "base/buf.h"
#include "base/counter.h"

enum { HISTOGRAM_BUCKETS = 13 };

struct histogram {
    shared_counter counts[HISTOGRAM_BUCKETS]; /* The one after the last bound takes the rest. */
    shared_counter sum_us;
};

void histogram_add(struct histogram *, const int32_t bounds_ms[HISTOGRAM_BUCKETS],
                   int64_t elapsed_us);
void histogram_merge(struct histogram *total, const struct histogram *one);
/* Its samples. `label` is NAME="VALUE", or NULL. */
void histogram_write(const struct histogram *, const int32_t bounds_ms[HISTOGRAM_BUCKETS],
                     const char *name, const char *label, struct buf *out);
