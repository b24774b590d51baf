#include "base/histogram.h"

#include <inttypes.h>

void histogram_add(struct histogram *histogram, const int32_t bounds_ms[HISTOGRAM_BUCKETS],
                   int64_t elapsed_us)
{
    size_t i = 0;
    while (bounds_ms[i] && elapsed_us > (int64_t)bounds_ms[i] * 1000)
        i++;
    counter_raise(&histogram->counts[i], 1);
    counter_raise(&histogram->sum_us, (uint64_t)GREATER(elapsed_us, 0));
}

void histogram_merge(struct histogram *total, const struct histogram *one)
{
    counters_merge(total->counts, one->counts, HISTOGRAM_BUCKETS);
    counters_merge(&total->sum_us, &one->sum_us, 1);
}

static void write_name(const char *name, const char *part, const char *label, struct buf *out)
{
    buf_printf(out, "%s_%s", name, part);
    if (label)
        buf_printf(out, "{%s}", label);
}

void histogram_write(const struct histogram *histogram, const int32_t bounds_ms[HISTOGRAM_BUCKETS],
                     const char *name, const char *label, struct buf *out)
{
    uint64_t count = 0;
    for (size_t i = 0; i == 0 || bounds_ms[i - 1]; i++) {
        char bound[32] = "+Inf";
        if (bounds_ms[i])
            snprintf(bound, sizeof bound, "%g", bounds_ms[i] / 1e3);
        count += histogram->counts[i];
        buf_printf(out, "%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", name, label ? label : "",
                   label ? "," : "", bound, count);
    }
    write_name(name, "sum", label, out);
    buf_printf(out, " %.6f\n", (double)histogram->sum_us / 1e6);
    write_name(name, "count", label, out);
    buf_printf(out, " %" PRIu64 "\n", count);
}
