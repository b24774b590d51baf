#include "sandbox/supervisor/terminal.h"

#include "sandbox/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Opening /dev/stdout checks the owner of the pipe behind it. */
static void chown_pipe(const struct host_user *user, int fd)
{
    struct statfs filesystem;
    if (user->borrowed && fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PIPEFS_MAGIC &&
        fchown(fd, user->uid, user->gid) != 0)
        say("the sandbox will not be able to reopen descriptor %d: %s", fd, strerror(errno));
}

struct terminal terminal_hand_over(const struct plan *plan)
{
    struct terminal terminal = {.fd = -1};
    if (!plan->inherits)
        return terminal;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        chown_pipe(&plan->user, fd);
        if (plan->terminal && terminal.fd < 0 && tcgetpgrp(fd) > 0)
            terminal = (struct terminal){fcntl(fd, F_DUPFD_CLOEXEC, 0), tcgetpgrp(fd) == getpgrp()};
    }
    descriptors_drop_input_and_output();
    return terminal;
}

void terminal_take_back(struct terminal *terminal)
{
    pid_t holder = terminal->was_foremost ? tcgetpgrp(terminal->fd) : 0;
    if (holder > 0 && kill(-holder, 0) != 0 && errno == ESRCH)
        tcsetpgrp(terminal->fd, getpgrp());
    close_descriptor(&terminal->fd);
}

void terminal_stop_with(int signal)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    kill(getpid(), signal);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}
