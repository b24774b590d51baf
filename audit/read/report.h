/* The data of the page that replays a record (audit/read/page.h). Its size is bounded, and its
 * counts and totals are exact: audit/read/rows.h says how. These end the program without memory. */
#pragma once

#include "audit/read/event.h"

enum {
    /* How many events of one class have a row each, and how many subjects a group. The second is
     * for refusals, programs, model calls, changed files and whatever else is rare and matters. */
    REPORT_ROWS = 2000,
    REPORT_NOTABLE_ROWS = 10000,
    REPORT_KEY_TEXT_BYTES = KIB, /* Of each value by which events are grouped. */
};

struct audit_report;

struct audit_report *audit_report_new(void);
void audit_report_add(struct audit_report *report, const struct audit_event *event);
/* Appends the members of a JSON object, without the braces. `events` is how many have been added.
 * Given an earlier `events` as `since`, rows that have not changed after that are only named. */
void audit_report_data(const struct audit_report *report, uint64_t since, struct buf *out);
/* The whole page, as one file. */
void audit_report_write(const struct audit_report *report, struct slice title, struct buf *page);
void audit_report_free(struct audit_report *report);
