/* A mask is undone when the host replaces the file beneath it, and a new file has none. A process
 * of the supervisor's applies them again. It is in the jail's user and mount namespaces, but not in
 * its PID namespace, so the workload cannot see it or signal it. */
#pragma once

#include "sandbox/fs/masks.h"

struct mask_renewal {
    pid_t process; /* 0 for none. */
    int socket; /* It sends `failed` (sandbox/init_socket.h), or closes, if it can renew no more. */
};

/* The descriptors, and those of `masks`, are borrowed. The caller has one thread. */
MUST_USE bool mask_renewal_start(struct mask_renewal *, const struct plan *, struct masks *,
                                 int user_namespace, int mount_namespace, struct problem *);
void mask_renewal_stop(struct mask_renewal *);
