/* Writes events for one thread. A log gathers whole lines and passes them to the sink
 * (audit/write/sink.h) in batches, at most AUDIT_BATCH_MS late. It never blocks while it runs.
 *
 *     audit_begin(log, "tcp", sandbox);
 *     audit_verdict(log, VERDICT_ALLOW);
 *     audit_number(log, "bytes_up", sent);
 *     audit_end(log);
 *
 * Nothing here fails: what cannot be queued is counted, and the count becomes an event. */
#pragma once

#include "base/fault.h"
#include "base/loop.h"
#include "base/slice.h"

enum {
    AUDIT_LINE_BYTES = 64 * KIB, /* With its newline. Values are cut to fit, and `truncated` set. */
    AUDIT_TEXT_BYTES = 8 * KIB,  /* Of one value, before it is escaped. */
    AUDIT_BATCH_MS = 25,
    AUDIT_BACKLOG_BYTES = 8 * MIB, /* Waiting for the sink. Unhealthy from half of this. */
    AUDIT_STALL_MS = 2000,         /* A sink that takes nothing for so long is unhealthy. */
};

/* The two descriptors that lead to a sink. They may be passed to another process. */
struct audit_port {
    int socket;
    int health; /* A memfd. With -1, audit_healthy knows only of this log's own backlog. */
};

struct audit_log;

/* The port is borrowed: its socket must stay open until audit_log_close, and any number of logs
 * may share it. With a NULL loop each event is sent by audit_end, and merged ones by a later event
 * or by audit_log_flush. NULL without memory. */
struct audit_log *audit_log_open(struct loop *loop, struct audit_port port);
/* Sends what it holds, merged lines too, as far as the socket has room. True if that was all. */
bool audit_log_flush(struct audit_log *log);
/* Flushes, waiting up to AUDIT_STALL_MS for the sink. Ignores NULL. */
void audit_log_close(struct audit_log *log);

/* False while events are not reaching the file. Cheap enough for every request. */
bool audit_healthy(const struct audit_log *log);

/* Starts an event with `v`, `ts`, `sandbox` and `type`. The gateway's own events have the sandbox
 * "" (NULL means the same). Types and field names are the program's own, and are not escaped. */
void audit_begin(struct audit_log *log, const char *type, const char *sandbox);

/* The same for what a sandbox can repeat at no cost: lookups, refusals, packets. If it returns
 * true, add the fields (`verdict` too) and call audit_end. If false, the event has been counted in
 * an earlier one with the same key, and there is nothing more to do. The key is whatever tells
 * events apart, such as the URL. audit/write/flood.h has the rates. */
MUST_USE bool audit_begin_mergeable(struct audit_log *log, const char *type, const char *sandbox,
                                    enum verdict verdict, struct slice key);

void audit_text(struct audit_log *log, const char *name, struct slice value); /* Any bytes. */
/* With a bound of the caller's in place of AUDIT_TEXT_BYTES. The line's bound still holds. */
void audit_long_text(struct audit_log *log, const char *name, struct slice value, size_t max_bytes);
void audit_string(struct audit_log *log, const char *name, const char *value); /* NULL is null. */
void audit_number(struct audit_log *log, const char *name, int64_t value);
/* value / 10^places, exactly: (1500, 3) is 1.500. At most 18 places. */
void audit_decimal(struct audit_log *log, const char *name, int64_t value, unsigned places);
void audit_bool(struct audit_log *log, const char *name, bool value);
void audit_null(struct audit_log *log, const char *name);
void audit_verdict(struct audit_log *log, enum verdict verdict);

/* A list of texts. No other field may be added while it is open. */
void audit_list_begin(struct audit_log *log, const char *name);
void audit_list_item(struct audit_log *log, struct slice value);
void audit_list_end(struct audit_log *log);

void audit_end(struct audit_log *log);
