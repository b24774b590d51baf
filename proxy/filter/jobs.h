/* Runs work that would stall a traffic thread on a thread of its own. Each traffic thread has a
 * queue for each sandbox, runs one job of a sandbox at a time, and takes the sandboxes in turn. All
 * of these calls are for the traffic thread. */
#pragma once

#include "base/loop.h"

#include <pthread.h>
#include <stdatomic.h>

enum { JOBS_RUNNING = 4 }; /* For a traffic thread. */

/* Embedded in its owner, who sets the two callbacks on a zeroed one. */
struct job {
    /* On the job's thread, where it may touch only what the job owns. If it is NULL, the job just
     * waits for its place in the queue and for the loop's next turn. */
    void (*run)(struct job *job);
    void (*done)(struct job *job); /* Once, on the traffic thread. It may free the job. */
    atomic_bool cancelled;         /* `run` should return soon. */
    bool failed;                   /* No thread could be made, so `run` was not called. */

    struct link link;
    struct loop *loop;
    struct job_queue *queue;
    pthread_t thread;
    struct timer timer; /* Ends a job that has no thread. */
};

MUST_USE bool job_start(struct job *job, struct loop *loop,
                        uint64_t sandbox); /* False: no memory. */
/* Before `done`, which is still called: from within this call, if the job has no thread. */
void job_cancel(struct job *job);
bool jobs_pending(uint64_t sandbox);
/* Waits for the threads of jobs that were cancelled. Run the loop once more afterwards. */
void jobs_join(void);
