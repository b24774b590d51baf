#include "sandbox/fs/mask_renewal.h"

#include "base/confine/capabilities.h"
#include "sandbox/descriptors.h"
#include "sandbox/init_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHECK_MS = 250 };

/* Returns the jail's mount table, or -1. This process has no entry in the jail's own /proc. */
static int enter_jail(const struct plan *plan, int user_namespace, int mount_namespace,
                      struct problem *problem)
{
    AUTO_CLOSE int self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int table = -1;
    if (setns(user_namespace, CLONE_NEWUSER) != 0 || setns(mount_namespace, CLONE_NEWNS) != 0 ||
        (table = openat(self, "mounts", O_RDONLY | O_CLOEXEC)) < 0) {
        problem_errno(problem, "cannot enter the sandbox to keep its private files hidden");
        return -1;
    }
    uint64_t to_mask = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_DAC_READ_SEARCH);
    if (!user_become(&plan->user, problem) || !user_keep_capabilities(to_mask, problem))
        return -1;
    prctl(PR_SET_DUMPABLE, 0);
    return table;
}

/* The mount table wakes its readers when a mask is undone. The timeout is for new files. */
static _Noreturn void renew(const struct plan *plan, struct masks *masks, int user_namespace,
                            int mount_namespace, int socket)
{
    int kept[] = {socket, user_namespace, mount_namespace, masks->pins};
    descriptors_close_others(kept, COUNT_OF(kept));
    descriptors_drop_input_and_output();
    setsid();
    prctl(PR_SET_NAME, "yett-masks");
    struct problem problem;
    int table = enter_jail(plan, user_namespace, mount_namespace, &problem);
    struct pollfd watched[] = {{.fd = socket, .events = POLLIN}, {.fd = table, .events = POLLPRI}};
    while (table >= 0 && masks_renew(masks, &problem))
        if (poll(watched, COUNT_OF(watched), CHECK_MS) > 0 && watched[0].revents)
            _exit(0);
    init_socket_fail(socket, &problem);
}

bool mask_renewal_start(struct mask_renewal *renewal, const struct plan *plan, struct masks *masks,
                        int user_namespace, int mount_namespace, struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return problem_errno(problem, "cannot make a socket pair");
    AUTO_CLOSE int far_end = ends[1];
    /* Not fork, after which ThreadSanitizer starts a thread, and setns then fails. */
    pid_t process = user_fork(0, problem);
    if (process == 0)
        renew(plan, masks, user_namespace, mount_namespace, far_end);
    if (process < 0) {
        problem_errno(problem, "cannot start the process that keeps private files hidden");
        close(ends[0]);
        return false;
    }
    *renewal = (struct mask_renewal){process, ends[0]};
    return true;
}

void mask_renewal_stop(struct mask_renewal *renewal)
{
    if (!renewal->process)
        return;
    kill(renewal->process, SIGKILL);
    while (waitpid(renewal->process, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(renewal->socket);
    renewal->process = 0;
}
