#include "sandbox/confine/filter.h"

#include "sandbox/confine/landlock.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sandbox_filter.inc"

enum {
    ALLOW = SECCOMP_RET_ALLOW,
    NOTIFY = SECCOMP_RET_USER_NOTIF,
    DENY = SECCOMP_RET_ERRNO | EPERM,
    ABSENT = SECCOMP_RET_ERRNO | ENOSYS, /* Makes callers use an older call. */
    FAKE_SUCCESS = SECCOMP_RET_ERRNO | 0,
    /* su, sudo and useradd go on without the audit log only if the kernel seems to lack it. */
    UNSUPPORTED = SECCOMP_RET_ERRNO | EPROTONOSUPPORT,
};

static uint32_t action_for(enum call_kind kind, const struct confine_options *options,
                           uint32_t refuse)
{
    uint32_t traced = options->trace ? NOTIFY : ALLOW;
    switch (kind) {
    case KIND_REFUSED:
    case KIND_LISTENER:
    case KIND_GUEST:
    case KIND_COUNT:
        break;
    case KIND_UNKNOWN:
    case KIND_HIDDEN_FLAGS:
        return ABSENT;
    case KIND_HIDDEN_MODE:
        /* bubblewrap cannot do without openat2. It could make a setuid file, but only an empty one:
         * the kernel clears the bit when the file grows. */
        return options->nested ? ALLOW : ABSENT;
    case KIND_TRACED:
        return traced;
    case KIND_SETID:
        return options->setid_modes ? ALLOW : refuse;
    case KIND_SETID_OPEN:
        return options->setid_modes ? traced : refuse;
    case KIND_NESTING:
        return options->nested ? ALLOW : refuse;
    case KIND_CHROOT:
        return options->nested || options->root ? ALLOW : refuse;
    case KIND_PTRACE:
        return options->ptrace ? ALLOW : refuse;
    case KIND_CHOWN:
        return options->fake_chown ? FAKE_SUCCESS : ALLOW;
    case KIND_RENAME:
        return options->renames && refuse == NOTIFY ? NOTIFY : ALLOW;
    case KIND_AUDIT_SOCKET:
        return options->root ? UNSUPPORTED : refuse;
    case KIND_EXECUTABLE_MEMFD: /* Landlock does not see such a file. */
        return options->executable ? ABSENT : ALLOW;
    case KIND_GROUP_SIGNAL:
        return options->shares_group && (options->nested || !landlock_scopes_signals()) ? refuse
                                                                                        : ALLOW;
    case KIND_AFFINITY:
        return options->pinned ? refuse : ALLOW;
    }
    return refuse;
}

static int install(const uint32_t actions[KIND_COUNT], unsigned flags)
{
    struct sock_filter code[COUNT_OF(program)];
    for (size_t i = 0; i < COUNT_OF(code); i++) {
        code[i] = program[i];
        if (code[i].code == (BPF_RET | BPF_K) && code[i].k != SECCOMP_RET_ALLOW) {
            uint32_t kind = code[i].k - SECCOMP_RET_TRACE;
            INVARIANT(kind < KIND_COUNT);
            code[i].k = actions[kind];
        }
    }
    /* Older kernels would otherwise slow the sandbox down to guard it against itself. */
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                        &(struct sock_fprog){COUNT_OF(code), code});
}

/* -1 where an outer filter has the one listener. */
static int install_listening(const uint32_t actions[KIND_COUNT])
{
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    int listener = install(actions, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    return listener < 0 && errno == EINVAL ? install(actions, flags) /* Before Linux 5.19. */
                                           : listener;
}

static const uint32_t *choose_actions(const struct confine_options *options, uint32_t refuse,
                                      uint32_t actions[KIND_COUNT])
{
    for (enum call_kind kind = 0; kind < KIND_COUNT; kind++)
        actions[kind] = action_for(kind, options, refuse);
    return actions;
}

bool filter_install(const struct confine_options *options, int *listener, struct problem *problem)
{
    uint32_t actions[KIND_COUNT];
    *listener = install_listening(choose_actions(options, NOTIFY, actions));
    if (*listener >= 0)
        return true;
    if (options->trace)
        return problem_errno(problem, "--trace cannot listen to system calls here");
    return install(choose_actions(options, DENY, actions), 0) == 0 ||
           problem_errno(problem, "cannot install the seccomp filter");
}

bool filter_install_modes_only(int *listener, struct problem *problem)
{
    uint32_t actions[KIND_COUNT];
    for (size_t i = 0; i < KIND_COUNT; i++)
        actions[i] = ALLOW;
    actions[KIND_SETID] = actions[KIND_SETID_OPEN] = NOTIFY;
    actions[KIND_UNKNOWN] = actions[KIND_HIDDEN_MODE] = ABSENT;
    /* As on a kernel that has no listeners. gVisor then does without one. */
    actions[KIND_LISTENER] = SECCOMP_RET_ERRNO | EINVAL;
    *listener = install_listening(actions);
    actions[KIND_SETID] = actions[KIND_SETID_OPEN] = DENY;
    return *listener >= 0 || install(actions, 0) == 0 ||
           problem_errno(problem, "cannot install the seccomp filter");
}

const struct call *filter_find_call(uint32_t abi, int number)
{
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].abi == abi && numbers[i].number == number)
            return &calls[numbers[i].row];
    return NULL;
}
