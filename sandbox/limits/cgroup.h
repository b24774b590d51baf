/* The cgroup of one sandbox. The guest is in it, and the supervisor is not. */
#pragma once

#include "sandbox/limits/place.h"
#include "sandbox/plan.h"

struct cgroup {
    struct cgroup_place place;
    char name[32];
    unsigned enforced;                 /* 1 << controller, for each limit that has been set. */
    int directories[CONTROLLER_COUNT]; /* Locked while the run lasts; -1 for none. */
};

struct resource_usage {
    uint64_t cpu_ms, memory_bytes, pids, io_read_bytes, io_write_bytes;
};

/* Finds a place (see cgroup_place_find). Fails if a limit that was asked for has none. Whatever
 * the outcome, cgroup_remove must follow; that is harmless on a zeroed one. */
MUST_USE bool cgroup_prepare(struct cgroup *, const struct plan *, struct problem *);
/* Makes it and sets the limits. A default limit that cannot be set is left out. */
MUST_USE bool cgroup_create(struct cgroup *, const struct plan *, struct problem *);
/* New descriptors by which to join: under v2 the directory, under v1 each `tasks` file. */
MUST_USE bool cgroup_open_entries(const struct cgroup *, int fds[CONTROLLER_COUNT], size_t *count,
                                  struct problem *);
/* The calling process has one thread. */
MUST_USE bool cgroup_join(int version, const int *entries, size_t count, struct problem *);
int cgroup_any_directory(const struct cgroup *); /* Borrowed; -1 if it has none. */

const char *cgroup_flag_of(enum controller); /* The flag whose limit it enforces. */
bool cgroup_has(const struct cgroup *, enum controller);
void cgroup_read_usage(const struct cgroup *,
                       struct resource_usage *); /* Sets only what it knows. */
uint64_t cgroup_cpu_ms(const struct cgroup *);
bool cgroup_ran_out_of_memory(const struct cgroup *);

/* Removes those that killed supervisors left in the same place. */
void cgroup_sweep(const struct cgroup *);
void cgroup_remove(struct cgroup *); /* Once no process is in it. */
