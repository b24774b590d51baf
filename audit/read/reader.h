/* Streams the events of an audit file in flat memory. A line that is no event is skipped, and an
 * event of an unknown type is passed on; each draws a warning on standard error. */
#pragma once

#include "audit/read/event.h"
#include "base/problem.h"

enum {
    READER_LINE_BYTES = MIB, /* A longer line is skipped. */
    READER_WARNINGS = 5,     /* Of each kind. */
    FOLLOW_POLL_MS = 50,
    TAIL_FETCH_BYTES = 4 * MIB,
};

struct audit_reading {
    /* The event is borrowed for the call. */
    void (*see)(void *owner, const struct audit_event *event);
    /* May be NULL. Called before each wait for more; with false, reading ends. */
    bool (*caught_up)(void *owner);
    void *owner;
    bool follow; /* Waits at the end of a file, and goes on in a new one after a rotation. */
};

/* "-" is standard input. Fails if the file cannot be read, is not in JSON lines, or has whole lines
 * but no event. */
MUST_USE bool audit_read(const char *path, const struct audit_reading *, struct problem *);

/* Follows a plain file without waiting, for a caller that has other work. It gives no warnings. */
struct audit_tail;

/* Borrows the path. NULL on failure. */
struct audit_tail *audit_tail_open(const char *path,
                                   void (*see)(void *owner, const struct audit_event *event),
                                   void *owner, struct problem *);
/* Before the first fetch: reading starts at the least offset given, or at 0 if the file is no
 * longer the one with that inode. */
void audit_tail_start_by(struct audit_tail *, uint64_t inode, uint64_t offset);
/* Reads up to TAIL_FETCH_BYTES, and returns whether there may be more. Deliver before the next. */
bool audit_tail_fetch(struct audit_tail *);
void audit_tail_deliver(struct audit_tail *); /* Shows `see` the whole lines that were fetched. */
void audit_tail_close(struct audit_tail *);
