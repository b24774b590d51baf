/* A page that replays a record: one file, with its style, script and data inside.
 *
 * It keeps REPORT_ROWS events of each type, and as many again that were refused. Past that, a row
 * stands for a run of neighbouring events: it shows the first, and carries the sums of all. So the
 * page's size is bounded, and its totals are exact. */
#pragma once

#include "audit/read/event.h"

enum {
    REPORT_ROWS = 2000,
    REPORT_TEXT_BYTES = 600,      /* Of one value; a longer one is cut. */
    REPORT_EVENT_BYTES = 2 * KIB, /* An event's fields beyond this are left out. */
};

struct audit_report;

struct audit_report *audit_report_new(void); /* These end the program without memory. */
void audit_report_add(struct audit_report *report, const struct audit_event *event);
void audit_report_write(struct audit_report *report, struct slice title, struct buf *page);
void audit_report_free(struct audit_report *report);
