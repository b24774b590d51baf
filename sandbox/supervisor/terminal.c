#include "sandbox/supervisor/terminal.h"

#include "sandbox/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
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

/* Opening /dev/stderr checks the terminal's owner too. As its group, the sandbox can open it and
 * cannot change its mode. */
static void open_to_sandbox(struct terminal *terminal, const struct host_user *user)
{
    struct stat status;
    if (!user->borrowed || fstat(terminal->fd, &status) != 0 || status.st_gid == user->gid)
        return;
    terminal->group = status.st_gid;
    terminal->mode = status.st_mode & 0777;
    terminal->regrouped = fchown(terminal->fd, (uid_t)-1, user->gid) == 0;
    if (!terminal->regrouped || fchmod(terminal->fd, terminal->mode | S_IRGRP | S_IWGRP) != 0)
        say("the sandbox will not be able to reopen its terminal: %s", strerror(errno));
}

struct terminal terminal_hand_over(const struct plan *plan)
{
    struct terminal terminal = {.fd = -1};
    if (!plan->inherits)
        return terminal;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        chown_pipe(&plan->user, fd);
        if (plan->terminal && terminal.fd < 0 && tcgetpgrp(fd) > 0)
            terminal = (struct terminal){fcntl(fd, F_DUPFD_CLOEXEC, 0),
                                         .was_foremost = tcgetpgrp(fd) == getpgrp()};
    }
    open_to_sandbox(&terminal, &plan->user);
    descriptors_drop_input_and_output();
    return terminal;
}

void terminal_take_back(struct terminal *terminal)
{
    pid_t holder = terminal->was_foremost ? tcgetpgrp(terminal->fd) : 0;
    if (holder > 0 && kill(-holder, 0) != 0 && errno == ESRCH)
        tcsetpgrp(terminal->fd, getpgrp());
    if (terminal->regrouped && (fchmod(terminal->fd, terminal->mode) != 0 ||
                                fchown(terminal->fd, (uid_t)-1, terminal->group) != 0))
        say("cannot give the terminal its group back: %s", strerror(errno));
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
