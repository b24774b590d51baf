/* --runtime gvisor: runsc, started inside the finished sandbox, with that as its root and its
 * network. So the mounts, the capture and the limits are the same, and the command's system calls
 * go to gVisor's kernel instead of the host's. */
#pragma once

#include "base/slice.h"
#include "sandbox/plan.h"

#define GVISOR_DIRECTORY SANDBOX_OWN_DIRECTORY "/gvisor"

/* The host threads that gVisor takes for itself, which are added to the limit on processes. */
enum { GVISOR_OWN_THREADS = 64 };

/* Where runsc is, or NULL. Only in system directories, which the sandbox sees and cannot write. */
const char *gvisor_find(void);
MUST_USE bool gvisor_check(const struct sandbox_spec *, struct problem *);

/* In place of command_start's own last steps, as the sandbox's user with its capabilities. Stays
 * as runsc's parent, to pass signals on, and exits with the command's status. */
_Noreturn void gvisor_run(const struct plan *, struct slice records, int link);
/* In the init, before the root is sealed: adds what programs need under gVisor. */
MUST_USE bool gvisor_populate(struct problem *);
