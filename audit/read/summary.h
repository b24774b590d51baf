/* The totals of a record, by host. */
#pragma once

#include "audit/read/event.h"
#include "audit/read/tally.h"

enum { SUMMARY_HOSTS = 2000 }; /* Later hosts share one row. */

enum host_sum {
    SUM_ALLOWED, /* Requests and connections; a lookup that was allowed is neither. */
    SUM_REFUSED, /* Lookups and packets too. */
    SUM_BYTES_UP,
    SUM_BYTES_DOWN,
    SUM_INPUT_TOKENS,
    SUM_OUTPUT_TOKENS,
    SUM_USD,
    SUM_ATTEMPTS, /* Allowed and refused. */
    SUM_COUNT,
};

struct audit_summary {
    struct tally hosts;
    double totals[SUM_COUNT];
};

#define AUDIT_SUMMARY_INIT                                                                         \
    {                                                                                              \
        .hosts.max_rows = SUMMARY_HOSTS                                                            \
    }

/* What one event adds to each sum. False if it adds nothing. */
bool event_sums(const struct audit_event *event, double sums[SUM_COUNT]);

void audit_summary_add(struct audit_summary *summary, const struct audit_event *event);
/* Both put the busiest host first. The caller owns the JSON: {"hosts": [...], "total": {...}}. */
void audit_summary_table(struct audit_summary *summary, struct buf *out);
json_t *audit_summary_json(struct audit_summary *summary);
void audit_summary_free(struct audit_summary *summary);
