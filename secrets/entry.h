/* One value that the keeper keeps: fetched once for all who wait, refreshed ahead of its end,
 * retried with back-off, and revoked after its last release. An entry holds its inputs, so a login
 * is shared by the secrets that need it, and outlasts their revocation. */
#pragma once

#include "base/table.h"
#include "secrets/job.h"

enum { RETRY_FIRST_MS = 250, RETRY_LONGEST_MS = 30 * 1000, SECRET_TABLE_MAX_ENTRIES = 200000 };
/* A fetch that someone waits for is repeated this often, at pauses that double, before it fails. */
enum { QUICK_RETRIES = 3, QUICK_RETRY_FIRST_MS = 100 };

/* Counts down to a callback. */
struct wait_group {
    size_t pending;
    loop_callback *callback;
    void *owner;
};

/* All the entries of a store, and what they share. */
struct secret_table {
    struct loop *loop;
    struct audit_log *log; /* May be NULL. */
    struct network *network;
    struct table by_name;
    struct link all; /* Also those that are being revoked. */
    struct channel **channels;
    size_t channel_count;
    loop_callback *on_empty; /* May be NULL. */
    void *owner;
};

/* Embedded in its owner, who holds the entry while it waits. */
struct entry_wait {
    struct link link;
    struct task task;
    loop_callback *callback;
    void *owner;
};

enum entry_phase {
    ENTRY_IDLE,      /* The timer may be running. */
    ENTRY_GATHERING, /* Waiting for input `next_input`. */
    ENTRY_FETCHING,  /* `job` exists. */
    ENTRY_PAUSED,    /* The timer is running, for a quick retry. */
};

struct entry {
    struct table_entry by_name;
    struct secret_name name;
    struct link link;
    struct secret_table *table;
    unsigned references; /* At 0 it is closing, and out of the table. */
    const struct policy *policy;
    const struct secret_source *source;
    char *sandbox_id;
    struct entry *inputs[SECRET_MAX_INPUTS];
    struct secret_value *value; /* The last good one, perhaps expired; or NULL. */
    bool kept_fresh;            /* By its timer. Otherwise only when it is demanded. */
    bool handed_in;

    enum entry_phase phase;
    size_t next_input;
    struct entry_wait input_wait;
    struct job *job;
    bool forced, login_retried, worker_waits, expiry_noted;
    struct link waits;
    struct timer timer;

    enum job_outcome outcome; /* Of the last fetch. */
    char *error;              /* Its cause, if it failed. */
    unsigned failures, quick_retries;
    int64_t not_before_ms; /* From Retry-After. It holds back a forced fetch too. */
    int64_t interval_ms, retry_ms;

    struct link revocations;
    struct task closing;
    struct wait_group *wait_group;
};

/* A reference to the entry, which is made, but not fetched, if there is none. NULL without memory.
 */
struct entry *entry_obtain(struct secret_table *table, const struct policy *policy,
                           const struct secret_source *source, uint64_t sandbox, const char *id);
/* If that was the last reference, the wait_group (or NULL) counts the entry until it is revoked. */
void entry_release(struct entry *entry, struct wait_group *wait_group);
struct entry *secret_table_find(const struct secret_table *table,
                                struct secret_name name); /* Borrowed. */
void secret_table_discard(struct secret_table *table);    /* Frees every entry at once. */

/* Calls back from the loop, after a fetch if one is due or `forced`. */
void entry_demand(struct entry *entry, bool forced, struct entry_wait *wait,
                  loop_callback *callback, void *owner);
void entry_wait_cancel(struct entry_wait *wait);
struct secret_value *entry_value(const struct entry *entry); /* NULL unless it is still good. */
void entry_explain(const struct entry *entry, struct problem *problem); /* Why the fetch failed. */
void entry_answer(struct entry *entry, struct channel *worker); /* At once, or after a fetch. */

/* For lease_revoke.c. */
struct job *entry_job_new(struct entry *entry, struct secret_value *previous, loop_callback *on_end,
                          void *owner);
void entry_check_closed(struct entry *entry);
/* Writes a `secret` event. `error` may be NULL. */
void entry_record(const struct entry *entry, const char *action, const char *error);
