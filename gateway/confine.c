#include "gateway/confine.h"

#include "base/confine/capabilities.h"
#include "base/confine/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <openssl/x509.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

bool confine_memory(struct problem *problem)
{
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) != 0 || prctl(PR_SET_DUMPABLE, 0) != 0)
        return problem_errno(problem, "cannot turn core dumps off");
    return true;
}

static bool drop_privileges(struct problem *problem)
{
    return (capabilities_forbid_gain() && capabilities_keep(0)) ||
           problem_errno(problem, "cannot drop the worker's privileges");
}

/* The folders of roots, and those that their links lead to. Never a parent: keys lie beside them.
 */
static const char *const readable_paths[] = {
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
    "/var/lib/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
#ifdef YETT_SANITIZED
    /* A sanitizer lists the threads, and names the functions in its report. */
    "/proc/self",
    "/proc/self/exe",
    "/usr/lib",
#endif
};

bool confine_has_landlock(void)
{
    return landlock_abi() > 0;
}

static bool limit_files(struct problem *problem)
{
    CLEANUP(landlock_close) struct landlock ruleset;
    bool ok = landlock_open(&ruleset) &&
              landlock_allow(&ruleset, X509_get_default_cert_dir(), LANDLOCK_READ) &&
              landlock_allow(&ruleset, X509_get_default_cert_file(), LANDLOCK_READ);
    for (size_t i = 0; ok && i < COUNT_OF(readable_paths); i++)
        ok = landlock_allow(&ruleset, readable_paths[i], LANDLOCK_READ);
#ifdef YETT_COVERAGE
    /* It names the build tree, where the counts are written at exit. */
    ok = ok && landlock_allow(&ruleset, YETT_COVERAGE, LANDLOCK_READ_WRITE);
#endif
    return (ok && landlock_enforce(&ruleset)) ||
           problem_errno(problem, "cannot confine the worker with Landlock");
}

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

static bool allow_narrowly(scmp_filter_ctx filter, struct narrow_call row)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, row.call, 1,
                            SCMP_CMP(row.argument, SCMP_CMP_MASKED_EQ, row.mask, row.value)) == 0;
}

static bool add_rules(scmp_filter_ctx filter, bool may_open)
{
    const struct narrow_call narrow_calls[] = {
        /* No Unix socket, so none of the host's services. */
        {SCMP_SYS(socket), 0, UINT32_MAX, AF_INET},
        {SCMP_SYS(socket), 0, UINT32_MAX, AF_INET6},
        {SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD},
        {SCMP_SYS(tgkill), 0, UINT32_MAX, (uint32_t)getpid()}, /* For abort. */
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
    const struct narrow_call open_to_read = {SCMP_SYS(openat), 2, O_ACCMODE | O_CREAT | O_TRUNC,
                                             O_RDONLY};

    /* A filter cannot read clone3's flags. Told that it is absent, libc uses clone. */
    bool ok = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(plain_calls); i++)
        ok = seccomp_rule_add(filter, SCMP_ACT_ALLOW, plain_calls[i], 0) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(narrow_calls); i++)
        ok = allow_narrowly(filter, narrow_calls[i]);
    return ok && (!may_open || allow_narrowly(filter, open_to_read));
}

/* Other calls fail rather than kill: libraries probe for what they can do without. */
static bool limit_calls(bool may_open, struct problem *problem)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter && add_rules(filter, may_open) ? seccomp_load(filter) : -ENOMEM;
    seccomp_release(filter);
    errno = -result;
    return result == 0 || problem_errno(problem, "cannot confine the worker with seccomp");
}

bool confine_worker(bool landlock, struct problem *problem)
{
    return confine_memory(problem) && drop_privileges(problem) &&
           (!landlock || limit_files(problem)) && limit_calls(landlock, problem);
}
