/* The command's seccomp filter, from the table in calls.h. It is written out here, in a few
 * microseconds, because libseccomp's compiler would take a good part of a launch. */
#pragma once

#include "base/problem.h"

struct filter_options {
    bool strict, trace, pinned;
    bool guard_group; /* The process group has members outside, and Landlock does not guard them. */
    bool modes_only;  /* For a runtime that has a filter of its own: only setuid and setgid. */
};

/* Needs no_new_privs. Each refusal then waits for an answer on `*listener` (see notify.h), unless
 * that is -1: an outer filter has a listener already, and refusals go unrecorded. */
MUST_USE bool filter_install(struct filter_options, int *listener, struct problem *);

/* The filter's own test of an `open`, for telling a refused one from one that is only traced. */
bool filter_refuses_open(uint64_t flags, uint64_t mode);
