/* The distinct attempts that were refused, or that failed, each with its remedy. */
#pragma once

#include "audit/read/event.h"
#include "audit/read/tally.h"

enum { REFUSALS_KEPT = 200 };

struct refusals {
    struct tally tally;
    double total;
};

#define REFUSALS_INIT                                                                              \
    {                                                                                              \
        .tally.max_rows = REFUSALS_KEPT                                                            \
    }

/* Both take any event. The second keeps what the rules allowed and yett could not carry out. */
void refusals_add(struct refusals *refusals, const struct audit_event *event);
void refusals_add_failure(struct refusals *refusals, const struct audit_event *event);
/* Appends the first `limit` of them, and a count of the rest. Each line begins with `margin`, and
 * has nothing in it that a terminal or a YAML comment would act on. */
void refusals_write(const struct refusals *refusals, size_t limit, const char *margin,
                    struct buf *out);
void refusals_free(struct refusals *refusals); /* Leaves it empty and usable. */
