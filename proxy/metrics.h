/* Counters for /metrics. Each traffic thread writes its own, and the admin listener reads them all.
 * No label comes from a client. */
#pragma once

#include "base/buf.h"
#include "base/fault.h"
#include "base/histogram.h"

enum metric {
    METRIC_CONNECTIONS_OPENED, /* From clients. Opened less closed is what is open now. */
    METRIC_CONNECTIONS_CLOSED,
    METRIC_REQUESTS_ALLOWED,
    METRIC_REQUESTS_DENIED,
    METRIC_TUNNELS_ALLOWED,
    METRIC_TUNNELS_DENIED,
    METRIC_DNS_ALLOWED,
    METRIC_DNS_DENIED,
    METRIC_BYTES_UP, /* Of bodies and tunnels. */
    METRIC_BYTES_DOWN,
    METRIC_INPUT_TOKENS,
    METRIC_OUTPUT_TOKENS,
    METRIC_ACCEPT_FAILURES,
    METRIC_COUNT
};

enum { METRICS_STATUS_CLASSES = 5 };

struct metrics {
    shared_counter counts[METRIC_COUNT];
    shared_counter faults[FAULT_COUNT];
    shared_counter statuses[METRICS_STATUS_CLASSES];
    struct histogram durations;
};

static inline void metrics_add(struct metrics *metrics, enum metric metric, uint64_t n)
{
    counter_raise(&metrics->counts[metric], n);
}

/* A request, tunnel or connection that was refused or failed. */
static inline void metrics_fault(struct metrics *metrics, enum fault fault)
{
    counter_raise(&metrics->faults[fault], 1);
}

/* A request that has ended. `status` is 0 if no response was begun. */
void metrics_request(struct metrics *metrics, enum verdict verdict, unsigned status,
                     int64_t duration_us);

/* What is true of the whole gateway. */
struct metrics_gauges {
    size_t sandboxes;
    uint64_t reloads_applied, reloads_failed, spans_dropped;
    bool audit_healthy, draining;
};

void metrics_merge(struct metrics *total, const struct metrics *one);
/* Prometheus's text format. */
void metrics_render(const struct metrics *total, const struct metrics_gauges *gauges,
                    struct buf *out);
