/* --cpus where there is no cgroup: a whole number of CPUs is just as well enforced by keeping the
 * command on that many. The seccomp filter then stops it from choosing others. */
#pragma once

#include "sandbox/plan.h"

bool affinity_can_enforce(const struct plan *);
/* For the calling process and its children. Sets errno. */
MUST_USE bool affinity_enforce(const struct plan *);
