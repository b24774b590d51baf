#include "api/sandboxes/create_times.h"

#include <inttypes.h>

static const int64_t bounds_ms[CREATE_TIME_BUCKETS] = {2,   5,   10,   25,   50,    100,
                                                       250, 500, 1000, 2500, 10000, 60000};

void create_times_add(struct create_times *times, int64_t elapsed_us)
{
    size_t i = 0;
    while (i < CREATE_TIME_BUCKETS && elapsed_us > bounds_ms[i] * 1000)
        i++;
    times->counts[i]++;
    times->sum_us += (uint64_t)elapsed_us;
}

void create_times_write(const struct create_times *times, const char *name, const char *label,
                        struct buf *out)
{
    uint64_t total = 0;
    for (size_t i = 0; i < CREATE_TIME_BUCKETS; i++) {
        total += times->counts[i];
        buf_printf(out, "%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", name, label,
                   (double)bounds_ms[i] / 1e3, total);
    }
    total += times->counts[CREATE_TIME_BUCKETS];
    buf_printf(out, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, label, total);
    buf_printf(out, "%s_sum{%s} %.6f\n", name, label, (double)times->sum_us / 1e6);
    buf_printf(out, "%s_count{%s} %" PRIu64 "\n", name, label, total);
}
