/* Process 1 of a jail. It builds the network and the root, joins the cgroup, and then becomes the
 * runtime (sandbox/runtime.h), which leaves nothing of the caller's memory. When that process ends,
 * for whatever reason, the kernel kills all else in the jail. */
#pragma once

#include "sandbox/plan.h"

/* In the child of user_fork. sandbox/init_socket.h has what passes on `init_socket`; `channel` is
 * the guest's. */
_Noreturn void init_main(struct plan *, int init_socket, int channel);
