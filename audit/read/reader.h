/* Streams the events of an audit file in flat memory. A line that is no event is skipped, and an
 * event of an unknown type is passed on; each draws a warning on standard error. */
#pragma once

#include "audit/read/event.h"
#include "base/problem.h"

enum {
    READER_LINE_BYTES = MIB, /* A longer line is skipped. */
    READER_WARNINGS = 5,     /* Of each kind. */
    FOLLOW_POLL_MS = 50,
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
