/* The sandboxes that `yett watch` follows: their entries in the registry, and their events as they
 * reach each one's audit file. These end the program without memory. */
#pragma once

#include "audit/read/summary.h"
#include "base/list.h"
#include "sandbox/control/registry.h"

enum {
    WATCH_POLL_MS = 250,
    WATCH_ENDED_KEPT = 200,
    WATCH_LAST_EVENTS_MS = 2000, /* An ended sandbox's record is read for this much longer. */
};

struct watched_file;

struct watched_sandbox {
    struct link link;
    struct registry_entry entry;
    char *note; /* Why its events cannot be shown, or NULL. */
    double totals[SUM_COUNT];

    struct table_entry by_name, by_id;
    struct watched_file *file; /* Set while `by_id` is in that file's table. */
    bool located;              /* The entry has said where its record is. */
    int64_t created_ms;        /* By the wall clock. */
    int64_t alive_ms;          /* When it was last seen alive, or first seen. */
};

struct watched {
    struct link sandboxes; /* Oldest first. */
    double totals[SUM_COUNT];
    /* The event is borrowed for the call. */
    void (*see)(void *owner, const struct audit_event *event);
    void *owner;

    bool only_one;
    int64_t started_ms;
    struct table by_name;
    struct link files;
};

/* Follows the sandbox that registry_find chooses. With a NULL `wanted`, follows those that are
 * running and those that start later. */
MUST_USE bool watched_open(struct watched *, const char *wanted, struct problem *);
/* Reads what is new, in a bounded time. True if more is waiting. */
bool watched_poll(struct watched *);
/* By its name in the registry, or NULL. */
struct watched_sandbox *watched_find(const struct watched *, struct slice name);
void watched_close(struct watched *);
