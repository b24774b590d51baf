/* Process 1 of a sandbox: builds it, starts the command, and waits. When it ends, for whatever
 * reason, the kernel kills all else in there. It holds nothing of the caller's environment. */
#pragma once

#include "sandbox/net/publish.h"
#include "sandbox/plan.h"

/* In the child of user_fork, with SIGCHLD blocked. See sandbox/link.h for what passes on `link`. */
_Noreturn void init_main(struct plan *, struct publisher *, int link);
