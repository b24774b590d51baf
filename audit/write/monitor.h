/* What a run tells its user on standard error: each event as it happens, and at the end what was
 * refused. */
#pragma once

#include "audit/write/sink.h"

struct audit_monitor;

/* `live` is --verbose. Ends the program without memory. */
struct audit_monitor *audit_monitor_new(bool live);
/* Leaves the refusals that match out of the summary. The pattern is HOST or HOST/PATH, in which '*'
 * stands for anything; it is copied. Call this before the sink is opened. */
void audit_monitor_omit(struct audit_monitor *monitor, struct slice pattern);
struct audit_observer audit_monitor_observer(struct audit_monitor *monitor);
/* Names the refusals so far, each with what would permit it, counts what only --learn let through,
 * and forgets both; with neither it prints nothing. Call it after audit_sink_flush, from any
 * thread. `path` is the record's. */
void audit_monitor_summarize(struct audit_monitor *monitor, const char *path);
void audit_monitor_free(struct audit_monitor *monitor); /* After audit_sink_close. Ignores NULL. */
