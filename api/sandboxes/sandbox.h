/* One sandbox, as the API process sees it. Its supervisor (sandbox/supervisor/managed.h) is the
 * authority on whether it runs and when it times out, and its record (record.h) has the rest. */
#pragma once

#include "api/http/request.h"
#include "api/sandboxes/api.h"
#include "guest/host/connection.h"

#define API_ENVD_VERSION "0.6.4" /* The SDKs choose their features by it. */
#define API_DEFAULT_USER "user"

enum {
    API_ID_BYTES = 20,
    API_ENVD_PORT = 49983,
    API_INTERPRETER_PORT = 49999,
    API_START_MS = 5 * 60 * 1000, /* Until it is ready, with the template's commands. */
    API_MOST_STARTING = 256,
};

enum api_sandbox_state {
    SANDBOX_STARTING, /* For a pool, for a caller, or from its saved files. */
    SANDBOX_POOLED,
    SANDBOX_RUNNING,
    SANDBOX_FROZEN, /* Paused with its processes. */
    SANDBOX_SAVING, /* Paused, and its supervisor is leaving. */
    SANDBOX_SAVED,  /* Paused: only its files are left, and perhaps a microVM's memory. */
    SANDBOX_ENDING,
};

struct api_sandbox {
    struct api *api;
    char id[API_ID_BYTES + 1];
    enum api_sandbox_state state;
    struct api_key *key; /* NULL in a pool, or if its key has been removed from the policy. */
    json_t *record;
    bool reboots; /* Set for one resume, which then starts from the files and no saved memory. */

    /* Open while it is running or frozen. A stream survives being frozen. */
    struct guest *guest;
    /* What api/inside/ keeps for this guest. `free_inside` is called, if it is set, after the
     * requests in flight have been interrupted and before the guest is closed. */
    struct inside *inside;
    void (*free_inside)(struct inside *);
    struct link requests; /* In flight into it: api_request.in_flight. */
    int64_t cut_ms;       /* When a pause last cut one of them; or 0. */

    unsigned refusal; /* The status to answer with, if a fleet did not admit it; else 0. */
    bool admitted;    /* The fleet counts it as this node's. */
    /* Its way between this node and the store, which api/fleet/ keeps. */
    struct {
        /* Requests wait for one that is under way. One is in doubt if the store's answer was lost,
         * and requests fail until the store is back. */
        enum { MOVE_NONE, MOVE_UNDER_WAY, MOVE_IN_DOUBT } state;
        int64_t retry_ms, pause_ms; /* When to try again, and how long the last wait was. */
        unsigned refusals;
    } move;

    /* The rest is private to api/sandboxes/. */
    int64_t asked_us; /* When a caller created it; 0 once that has succeeded or failed. */
    struct link link;
    struct table_entry entry;
    struct api_template *pool; /* While it counts towards one. */
    struct link pool_link;
    bool named;     /* It is in `by_id`. */
    bool from_pool; /* If the claim fails, it is started afresh. */
    bool resuming;  /* If the start fails, it stays paused. */
    struct channel *supervisor;
    struct link waits;
    int64_t last_serial;
    struct api_wait claim;        /* Or, before that, the snapshot for its pool. */
    struct guest_stream *command; /* The template's `start` or `ready`. */
    struct timer deadline, retry;
    struct task release;
    char *failure; /* The supervisor's last words. */
};

/* NULL unless it is one that callers can name. */
struct api_sandbox *sandbox_find(const struct api *, struct slice id);
bool sandbox_is_paused(const struct api_sandbox *);
/* It is between two states, and sandbox_await says when that is over. */
bool sandbox_is_changing(const struct api_sandbox *);
/* Its node is draining, and has yet to try to park it. sandbox_await says when it has. */
bool sandbox_awaits_parking(const struct api_sandbox *);

/* 0 if the key may have one more, else the status to refuse with. `key` is NULL for one that only
 * needs a supervisor. */
unsigned sandbox_check_room(const struct api *, const struct api_key *key, struct problem *);
unsigned sandbox_refuse_for_quota(const struct api_key *, struct problem *); /* The status. */
/* Takes `terms`, which become members of the record. It is STARTING: await it. */
struct api_sandbox *sandbox_create(struct api *, struct api_key *, struct api_template *,
                                   json_t *terms);

/* Every wait is called back from the loop, once, and before the sandbox is freed. This one comes
 * when the sandbox has started, has been saved or has ended. It has a failure unless the sandbox
 * is then running, or was saved as asked. */
void sandbox_await(struct api_sandbox *, struct api_wait *);
/* Takes `question`, a message for the supervisor, which must be there. `wait` may be NULL. */
void sandbox_call(struct api_sandbox *, json_t *question, struct api_wait *wait);

/* These take an optional wait. The first needs a sandbox that is running or paused. */
void sandbox_run_for(struct api_sandbox *, int64_t timeout_ms, struct api_wait *);
void sandbox_pause(struct api_sandbox *, bool keep_memory, struct api_wait *);
/* Takes `terms`, whose members replace the record's once the gateway has accepted them. */
void sandbox_change_rules(struct api_sandbox *, json_t *terms, struct api_wait *);
void sandbox_kill(struct api_sandbox *, struct api_wait *);

/* Takes the record of a paused sandbox, whose saved files are in place. */
struct api_sandbox *sandbox_adopt_saved(struct api *, struct api_key *, json_t *record);
void sandbox_wake_waiters(struct api_sandbox *,
                          const char *failure); /* Calls back sandbox_await. */

/* At the service's start: takes over the stored sandboxes. It blocks. */
MUST_USE bool sandboxes_adopt(struct api *, struct problem *);
/* At its end: leaves them running, but for those that no caller has yet. */
void sandboxes_release(struct api *);
