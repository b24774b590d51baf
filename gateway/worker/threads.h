/* The worker's traffic threads. The control thread owns them, and reaches into one only
 * by posting to its loop. */
#pragma once

#include "audit/write/log.h"
#include "gateway/protocol.h"
#include "proxy/worker.h"

#include <pthread.h>

struct traffic_thread {
    struct worker worker;
    const struct worker_settings *settings; /* Replaced with the worker's policy. */
    struct threads *threads;
    pthread_t handle;
    int keeper_fd;         /* Until the thread has made its channel. */
    struct link listeners; /* Those that this thread watches. */
};

/* Fill in the first four members, then call threads_add. From threads_start on, `all` does not
 * change. */
struct threads {
    struct loop *control;
    struct audit_port audit;
    struct tenants *tenants;
    struct revoked_tokens *revocations;
    struct traffic_thread *all[WORKER_MAX_THREADS];
    size_t count;
    bool running;
    int first_reserved_fd;
    atomic_uint turn; /* For handing connections to the threads in rotation. */
};

void threads_add(struct threads *threads, int keeper_fd); /* Takes the descriptor. */
/* `settings` is borrowed until a later thread_use_settings has run on every thread. */
void threads_start(struct threads *threads, const struct worker_settings *settings);
/* Cuts what is still open, joins the threads and frees them. */
void threads_stop(struct threads *threads);

/* Runs `each` on every thread, after all that was posted to it before, and then `done` (or nothing)
 * on the control thread. If none is running, only `done` is called. */
void threads_each(struct threads *threads, void (*each)(struct traffic_thread *thread, void *owner),
                  loop_callback *done, void *owner);
/* Call it on that thread. It moves to these settings, and judges again what is open. */
void thread_use_settings(struct traffic_thread *thread, const struct worker_settings *settings);

/* For what the worker cannot go on without. Says why, once, and ends the process from any thread.
 */
_Noreturn void worker_fail(const char *why);
_Noreturn void worker_fail_orphaned(void);
/* The same if a step that must not be lost could not be posted. */
void worker_post(struct loop *loop, loop_callback *callback, void *owner);
