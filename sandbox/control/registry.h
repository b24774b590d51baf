/* The list of a user's sandboxes, running and ended. No daemon keeps it: each sandbox has a folder,
 * sandboxes/ID@TAG in the data directory, which only its supervisor writes. TAG is the time of its
 * creation in hexadecimal milliseconds, so using an id again overwrites nothing.
 *
 * The folder's file `state` has one JSON object a line. Each line adds or replaces members:
 *
 *   version, id, pid, socket, runtime, command, workspace, detached, created    from the start
 *   state    "starting", "pooled", "running", "paused" or "exited"
 *   record   {path, inode, offset}: its audit file, and where its events start; {} if none
 *   questions  [{id, method, url, rule, count, expires, answers}] that wait for approval
 *   ports    [{host, inside}]
 *   status, cause, reason, ended                                                once it has exited
 *
 * The supervisor holds a lock on that file. A sandbox that has not exited and has no lock has lost
 * its supervisor, and its processes with it. */
#pragma once

#include "base/problem.h"
#include "base/slice.h"

#include <jansson.h>

/* A folder that has this in it holds work, and is never pruned. */
#define REGISTRY_CHANGES "changes"

enum {
    REGISTRY_VERSION = 1,
    REGISTRY_ENDED_KEPT = 200, /* Of those with no changes; about one launch in 32 prunes. */
    REGISTRY_STATE_BYTES = 4 * MIB,
    REGISTRY_COMMAND_BYTES = 4 * KIB, /* Of the command that is listed. */
};

/* A zeroed one is empty, and can be freed. */
struct registry_entry {
    char *path;       /* The folder. */
    const char *name; /* ID@TAG, within `path`. */
    json_t *state;
    bool alive;  /* It has a supervisor. */
    bool locked; /* That is this process, and `file` is open. */
    int file;
    size_t appended_bytes;
};

struct registry_list {
    struct registry_entry *entries; /* Oldest first. */
    size_t count;
};

/* For the supervisor. Both take the reference to `members`. An update of an empty entry does
 * nothing, and one that cannot be written leaves the earlier state. */
MUST_USE bool registry_create(struct registry_entry *, const char *id, json_t *members,
                              struct problem *);
void registry_update(struct registry_entry *, json_t *members);
void registry_prune_sometimes(void);

MUST_USE bool registry_list(struct registry_list *, struct problem *);
/* By ID@TAG, by id, or by a prefix of one id. Of several with one id: the one that is alive, or the
 * latest if none is. */
MUST_USE bool registry_find(struct registry_entry *, const char *wanted, struct problem *);
/* Reads the state again. False if the folder is gone or has a later version. */
MUST_USE bool registry_refresh(struct registry_entry *);
/* Waits until the supervisor has gone, and reads the last state. */
void registry_await_end(struct registry_entry *);
/* Fails for one that is alive, unless it is this process's own. */
MUST_USE bool registry_remove(struct registry_entry *, struct problem *);

const char *registry_text(const struct registry_entry *, const char *member); /* Or "". */
bool registry_has_changes(const struct registry_entry *);
/* The member `state`, or "lost". */
const char *registry_state(const struct registry_entry *);
/* What to call it in a command: its id if registry_find would choose it by that, else its name. */
const char *registry_short_name(const struct registry_list *, const struct registry_entry *);
/* For members: bytes that are not UTF-8 become U+FFFD. */
json_t *registry_string(struct slice bytes);

void registry_entry_free(struct registry_entry *); /* Releases the lock. */
void registry_list_free(struct registry_list *);
