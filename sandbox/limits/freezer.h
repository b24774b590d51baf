/* Stops every process of a jail, and lets them go on. It uses the cgroup freezer, which processes
 * cannot notice. Where there is none, it uses SIGSTOP and SIGCONT. */
#pragma once

#include "base/buf.h"
#include "sandbox/limits/cgroup.h"

enum { FREEZER_WAIT_MS = 5000 }; /* For processes in uninterruptible waits. */

enum freezer_method { FREEZER_RUNNING, FREEZER_V2, FREEZER_V1, FREEZER_SIGNALS };

/* The user sets the first two, which are borrowed, and zeroes the rest. */
struct freezer {
    const struct cgroup *cgroup;
    int proc; /* The jail's /proc. */

    enum freezer_method method;
    struct buf stopped; /* The pid_t of each process that SIGSTOP has stopped, in order. */
    char *v1_path;
    pid_t v1_thawer;
    int v1_pipe;
};

/* Returns once all have stopped. On failure all go on. */
MUST_USE bool freezer_pause(struct freezer *, struct problem *);
void freezer_resume(struct freezer *); /* Does nothing to a jail that is running. */
