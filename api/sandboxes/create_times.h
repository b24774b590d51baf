/* A histogram of how long creates took. A zeroed one is empty. */
#pragma once

#include "base/buf.h"

enum { CREATE_TIME_BUCKETS = 12 };

struct create_times {
    uint64_t counts[CREATE_TIME_BUCKETS + 1]; /* The last has those past every bound. */
    uint64_t sum_us;
};

void create_times_add(struct create_times *, int64_t elapsed_us);
/* As Prometheus samples. `label` is NAME="VALUE". */
void create_times_write(const struct create_times *, const char *name, const char *label,
                        struct buf *out);
