/* Sends spans to a collector, on a thread and a loop of its own. Nothing waits for it: events that
 * it has no room for are dropped, and counted. */
#pragma once

#include "gateway/telemetry/collector.h"

enum {
    EXPORT_QUEUE_BYTES = 4 * MIB, /* Of events that wait; lifecycle events get a quarter more. */
    EXPORT_BATCH_SPANS = 512,
    EXPORT_BATCH_BYTES = MIB, /* A batch ends with the span that takes it to this. */
    EXPORT_PERIOD_MS = 200,
    EXPORT_ATTEMPTS = 4,
    EXPORT_FIRST_RETRY_MS = 500, /* It doubles. */
    EXPORT_LONGEST_RETRY_MS = 30 * 1000,
    EXPORT_CLOSING_MS = 1000,
};

struct exporter;

/* Takes the collector. NULL on failure. */
struct exporter *exporter_start(struct collector *collector, struct problem *);
/* Takes the collector, for all later batches. With NULL, what is waiting is dropped. */
void exporter_redirect(struct exporter *exporter, struct collector *collector);
/* Whole lines of the record, for the exporter `owner`. Any thread may call it, and it only copies.
 */
void exporter_offer(void *owner, struct slice lines);
uint64_t exporter_dropped(const struct exporter *exporter); /* Spans, so far. */
/* Ends the open traces, sends for up to EXPORT_CLOSING_MS, and frees. Returns the spans dropped. */
uint64_t exporter_stop(struct exporter *exporter);
