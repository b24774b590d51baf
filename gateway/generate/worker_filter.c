/* The system calls that the worker may make. libseccomp compiles them at build time, and
 * gateway/confine.c installs the program. Other calls fail rather than kill, since libraries probe
 * for what they can do without. */
#include "base/confine/generate/generator.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* For what is known only at run time. They are written out under the same names. */
enum { PLACEHOLDER_PID = 0x7fffabcd, PLACEHOLDER_MAY_OPEN = SCMP_ACT_TRACE(0) };

/* libseccomp passes over a call that this architecture does not have. */
static const int plain_calls[] = {
    /* Descriptors that are already open. */
    SCMP_SYS(read),
    SCMP_SYS(readv),
    SCMP_SYS(pread64),
    SCMP_SYS(write),
    SCMP_SYS(writev),
    SCMP_SYS(splice),
    SCMP_SYS(lseek),
    SCMP_SYS(close),
    SCMP_SYS(dup),
    SCMP_SYS(pipe2),
    SCMP_SYS(fstat),
    SCMP_SYS(newfstatat),
    SCMP_SYS(stat),
    SCMP_SYS(statx),
    SCMP_SYS(getdents64),
    /* Sockets. */
    SCMP_SYS(accept4),
    SCMP_SYS(connect),
    SCMP_SYS(shutdown),
    SCMP_SYS(getsockname),
    SCMP_SYS(getpeername),
    SCMP_SYS(getsockopt),
    SCMP_SYS(setsockopt),
    SCMP_SYS(sendto),
    SCMP_SYS(sendmsg),
    SCMP_SYS(sendmmsg),
    SCMP_SYS(recvfrom),
    SCMP_SYS(recvmsg),
    SCMP_SYS(recvmmsg),
    /* Waiting. */
    SCMP_SYS(epoll_create1),
    SCMP_SYS(epoll_ctl),
    SCMP_SYS(epoll_wait),
    SCMP_SYS(epoll_pwait),
    SCMP_SYS(epoll_pwait2),
    SCMP_SYS(eventfd2),
    SCMP_SYS(timerfd_create),
    SCMP_SYS(timerfd_settime),
    SCMP_SYS(poll),
    SCMP_SYS(ppoll),
    SCMP_SYS(futex),
    SCMP_SYS(sched_yield),
    SCMP_SYS(nanosleep),
    SCMP_SYS(clock_nanosleep),
    SCMP_SYS(restart_syscall),
    /* Memory. */
    SCMP_SYS(brk),
    SCMP_SYS(mmap),
    SCMP_SYS(mremap),
    SCMP_SYS(munmap),
    SCMP_SYS(mprotect),
    SCMP_SYS(madvise),
    /* Threads and signals. */
    SCMP_SYS(set_robust_list),
    SCMP_SYS(rseq),
    SCMP_SYS(rt_sigaction),
    SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sigaltstack),
    SCMP_SYS(exit),
    SCMP_SYS(exit_group),
    /* Facts. */
    SCMP_SYS(clock_gettime),
    SCMP_SYS(gettimeofday),
    SCMP_SYS(time),
    SCMP_SYS(getrandom),
    SCMP_SYS(getpid),
    SCMP_SYS(gettid),
    SCMP_SYS(getuid),
    SCMP_SYS(geteuid),
    SCMP_SYS(getgid),
    SCMP_SYS(getegid),
    SCMP_SYS(uname),
    SCMP_SYS(sysinfo),
    SCMP_SYS(sched_getaffinity),
#ifdef YETT_SANITIZED
    /* The leak check stops the threads from a process of its own. */
    SCMP_SYS(clone),
    SCMP_SYS(ptrace),
    SCMP_SYS(wait4),
    SCMP_SYS(prctl),
    SCMP_SYS(getppid),
    SCMP_SYS(open),
    SCMP_SYS(readlink),
    SCMP_SYS(getdents),
    SCMP_SYS(getrlimit),
    SCMP_SYS(prlimit64),
#endif
#ifdef YETT_COVERAGE
    SCMP_SYS(openat),
    SCMP_SYS(fcntl),
    SCMP_SYS(access),
    SCMP_SYS(mkdir),
#endif
};

/* A call is allowed when (argument & mask) == value, for any of its rows. */
struct narrow_call {
    int call;
    unsigned argument;
    uint32_t mask, value;
};

static const struct narrow_call narrow_calls[] = {
    /* No Unix socket, so none of the host's services. */
    {SCMP_SYS(socket), 0, UINT32_MAX, AF_INET},
    {SCMP_SYS(socket), 0, UINT32_MAX, AF_INET6},
    {SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD},
    {SCMP_SYS(tgkill), 0, UINT32_MAX, PLACEHOLDER_PID}, /* For abort. */
    /* Nothing that types into a terminal, or sends a signal to another process. */
    {SCMP_SYS(ioctl), 1, UINT32_MAX, FIONREAD},
    {SCMP_SYS(ioctl), 1, UINT32_MAX, FIONBIO},
    {SCMP_SYS(ioctl), 1, UINT32_MAX, TIOCOUTQ},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFD},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETPIPE_SZ},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETPIPE_SZ},
};

static void add_narrow(scmp_filter_ctx filter, uint32_t action, struct narrow_call row)
{
    generator_check(
        seccomp_rule_add(filter, action, row.call, 1,
                         SCMP_CMP(row.argument, SCMP_CMP_MASKED_EQ, row.mask, row.value)),
        "a narrow call");
}

int main(int argc, char **argv)
{
    struct generator generator = generator_start(argc, argv, SCMP_ACT_ERRNO(EPERM));
    scmp_filter_ctx filter = generator.filter;
    /* A filter cannot read clone3's flags. Told that it is absent, libc uses clone. */
    generator_check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0),
                    "clone3");
    for (size_t i = 0; i < sizeof plain_calls / sizeof *plain_calls; i++)
        generator_check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, plain_calls[i], 0),
                        "a plain call");
    for (size_t i = 0; i < sizeof narrow_calls / sizeof *narrow_calls; i++)
        add_narrow(filter, SCMP_ACT_ALLOW, narrow_calls[i]);
#ifndef YETT_COVERAGE
    add_narrow(filter, PLACEHOLDER_MAY_OPEN,
               (struct narrow_call){SCMP_SYS(openat), 2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY});
#endif
    fprintf(generator.out, "enum { PLACEHOLDER_PID = %#x, PLACEHOLDER_MAY_OPEN = %#x };\n",
            PLACEHOLDER_PID, PLACEHOLDER_MAY_OPEN);
    generator_finish(&generator, NULL, 0);
    return 0;
}
