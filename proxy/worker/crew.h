/* The worker's traffic threads. The control thread owns the crew, and reaches into a thread only by
 * posting to its loop. */
#pragma once

#include "audit/log.h"
#include "proxy/protocol.h"
#include "proxy/worker/worker.h"

#include <pthread.h>

struct crew_member {
    struct worker worker;
    struct crew *crew;
    pthread_t thread;
    int keeper_fd;     /* Until the thread has made its channel. */
    struct link doors; /* Those that this thread watches. */
};

/* Fill in the first four members, and enlist. From crew_start on, `members` does not change. */
struct crew {
    struct loop *control;
    struct audit_port audit;
    struct tenants *tenants;
    struct revocations *revocations;
    struct crew_member *members[WORKER_MAX_THREADS];
    size_t count;
    bool running;
    int first_reserved_fd;
    atomic_uint turn; /* Deals connections out. */
};

void crew_enlist(struct crew *crew, int keeper_fd); /* Takes the descriptor. */
/* `settings` is borrowed until a later crew_adopt has run on every thread. */
void crew_start(struct crew *crew, const struct worker_settings *settings);
/* Cuts what is still open, joins the threads and frees them. */
void crew_stop(struct crew *crew);

/* Runs `each` on every thread, after all that was posted to it before, and then `done` (or nothing)
 * on the control thread. A crew that is not running goes straight to `done`. */
void crew_each(struct crew *crew, void (*each)(struct crew_member *member, void *owner),
               loop_callback *done, void *owner);
/* On the member's own thread: it moves to these settings, and judges again what is open. */
void crew_adopt(struct crew_member *member, const struct worker_settings *settings);

/* For what the worker cannot go on without. Says why, once, and ends the process from any thread.
 */
_Noreturn void worker_fail(const char *why);
_Noreturn void worker_fail_orphaned(void);
/* The same if a step that must not be lost could not be posted. */
void worker_post(struct loop *loop, loop_callback *callback, void *owner);
