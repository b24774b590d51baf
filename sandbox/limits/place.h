/* Where this process may make a cgroup for a sandbox. */
#pragma once

#include "base/problem.h"

enum controller {
    CONTROL_MEMORY,
    CONTROL_PIDS,
    CONTROL_ACCOUNT,
    CONTROL_CPU,
    CONTROL_IO,
    CONTROLLER_COUNT
};

/* Under v2 all the parents are one directory. A zeroed one offers nothing. */
struct cgroup_place {
    int version;
    char *parents[CONTROLLER_COUNT]; /* NULL where a controller is out of reach. */
};

/* Looks only for the controllers in the masks (1 << controller). For those that are `needed`, it
 * goes further under v2, and may move the calling process: to a leaf of its cgroup, or first to a
 * new systemd scope. So call it before starting any other process. */
void cgroup_place_find(struct cgroup_place *, unsigned wanted, unsigned needed);
/* This process's cgroup in the v1 freezer, if it may make one beneath that. For free(); or NULL. */
char *cgroup_place_v1_freezer(void);
void cgroup_place_free(struct cgroup_place *);

/* What to do about a controller that is out of reach. */
const char *cgroup_place_fix(const struct cgroup_place *);
