#include "sandbox/confine/filter.h"

#include "sandbox/confine/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/net.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_INSTRUCTIONS = 1024,
    NAMESPACE_FLAGS = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |
                      CLONE_NEWPID | CLONE_NEWNET,
    CREATING_FLAGS = O_CREAT | (O_TMPFILE & ~O_DIRECTORY),
    SETID_BITS = S_ISUID | S_ISGID,
    SOCKET_TYPE_BITS = 0xf,
    MEMFD_NEVER_EXECUTABLE = 0x8,
    ALLOW = SECCOMP_RET_ALLOW,
    ABSENT = SECCOMP_RET_ERRNO | ENOSYS,
};

struct program {
    struct sock_filter code[MOST_INSTRUCTIONS];
    unsigned short len;
    struct filter_options options;
    uint32_t refuse, traced; /* The actions for each. */
};

bool filter_refuses_open(uint64_t flags, uint64_t mode)
{
    return (flags & CREATING_FLAGS) && (mode & SETID_BITS);
}

static unsigned emit(struct program *p, uint16_t code, uint32_t value, uint8_t skip_if,
                     uint8_t skip_else)
{
    INVARIANT(p->len < MOST_INSTRUCTIONS);
    p->code[p->len] = (struct sock_filter){code, skip_if, skip_else, value};
    return p->len++;
}

static void load(struct program *p, size_t offset)
{
    emit(p, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, 0, 0);
}

/* The low half, which is all that the kernel reads of any argument tested here. */
static void load_argument(struct program *p, unsigned index)
{
    size_t half = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof(uint32_t) : 0;
    load(p, offsetof(struct seccomp_data, args) + index * sizeof(uint64_t) + half);
}

static void answer(struct program *p, uint32_t action)
{
    emit(p, BPF_RET | BPF_K, action, 0, 0);
}

static void answer_if(struct program *p, uint16_t test, uint32_t value, uint32_t action)
{
    emit(p, BPF_JMP | test | BPF_K, value, 0, 1);
    answer(p, action);
}

/* What is emitted from here to end_block runs only if the test holds, and must end in an answer. */
static unsigned begin_block(struct program *p, uint16_t test, uint32_t value)
{
    return emit(p, BPF_JMP | test | BPF_K, value, 0, 0);
}

static void end_block(struct program *p, unsigned start)
{
    unsigned len = p->len - start - 1;
    INVARIANT(len <= UINT8_MAX);
    p->code[start].jf = (uint8_t)len;
}

static void answer_by_argument(struct program *p, unsigned index, uint16_t test, uint32_t value,
                               uint32_t action, uint32_t otherwise)
{
    load_argument(p, index);
    answer_if(p, test, value, action);
    answer(p, otherwise);
}

static void judge_socket(struct program *p)
{
    load_argument(p, 0);
    answer_if(p, BPF_JEQ, AF_UNIX, ALLOW);
    unsigned netlink = begin_block(p, BPF_JEQ, AF_NETLINK);
    load_argument(p, 2);
    answer_if(p, BPF_JEQ, NETLINK_ROUTE, ALLOW);
    answer_if(p, BPF_JEQ, NETLINK_SOCK_DIAG, ALLOW);
    answer_if(p, BPF_JEQ, NETLINK_KOBJECT_UEVENT, ALLOW);
    answer(p, p->refuse);
    end_block(p, netlink);
    emit(p, BPF_JMP | BPF_JEQ | BPF_K, AF_INET, 2, 0);
    emit(p, BPF_JMP | BPF_JEQ | BPF_K, AF_INET6, 1, 0);
    answer(p, p->refuse);
    load_argument(p, 1);
    emit(p, BPF_ALU | BPF_AND | BPF_K, SOCKET_TYPE_BITS, 0, 0);
    answer_if(p, BPF_JEQ, SOCK_STREAM, ALLOW);
    answer_if(p, BPF_JEQ, SOCK_DGRAM, ALLOW);
    answer(p, p->refuse);
}

static void judge_ioctl(struct program *p)
{
    static const uint32_t refused[] = {TIOCSTI, TIOCLINUX, TIOCSETD, TIOCCONS};
    load_argument(p, 1);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        answer_if(p, BPF_JEQ, refused[i], p->refuse);
    answer(p, ALLOW);
}

static void judge_open(struct program *p, unsigned path_index)
{
    load_argument(p, path_index + 1);
    unsigned creating = begin_block(p, BPF_JSET, CREATING_FLAGS);
    answer_by_argument(p, path_index + 2, BPF_JSET, SETID_BITS, p->refuse, p->traced);
    end_block(p, creating);
    answer(p, p->traced);
}

static void judge(struct program *p, const struct call *call)
{
    switch (call->rule) {
    case CALL_REFUSED:
    case CALL_AFFINITY:
        answer(p, p->refuse);
        break;
    case CALL_ABSENT:
        answer(p, ABSENT);
        break;
    case CALL_CLONE:
        answer_by_argument(p, 0, BPF_JSET, NAMESPACE_FLAGS, p->refuse, ALLOW);
        break;
    case CALL_UNSHARE:
        answer_by_argument(p, 0, BPF_JSET, NAMESPACE_FLAGS | CLONE_NEWTIME, p->refuse, ALLOW);
        break;
    case CALL_SOCKET:
        judge_socket(p);
        break;
    case CALL_SOCKETCALL:
        load_argument(p, 0);
        answer_if(p, BPF_JEQ, SYS_SOCKET, p->refuse);
        answer_by_argument(p, 0, BPF_JEQ, SYS_SOCKETPAIR, p->refuse, ALLOW);
        break;
    case CALL_IOCTL:
        judge_ioctl(p);
        break;
    case CALL_SECCOMP:
        answer_by_argument(p, 1, BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER, p->refuse, ALLOW);
        break;
    case CALL_PRIORITY:
        answer_by_argument(p, 0, BPF_JEQ, PRIO_PGRP, p->refuse, ALLOW);
        break;
    case CALL_MODE:
        answer_by_argument(p, call->argument, BPF_JSET, SETID_BITS, p->refuse, ALLOW);
        break;
    case CALL_OPEN:
        judge_open(p, call->argument);
        break;
    case CALL_MEMFD:
        answer_by_argument(p, 1, BPF_JSET, MEMFD_NEVER_EXECUTABLE, ALLOW, ABSENT);
        break;
    case CALL_KILL:
        answer_by_argument(p, 0, BPF_JEQ, 0, p->refuse, ALLOW);
        break;
    case CALL_EXEC:
    case CALL_CONNECT:
        answer(p, p->traced);
        break;
    }
}

static bool applies(const struct filter_options *options, const struct call *call)
{
    if (options->modes_only)
        return call->rule == CALL_MODE || call->rule == CALL_OPEN ||
               strcmp(call->name, "openat2") == 0;
    if (call->rule == CALL_EXEC || call->rule == CALL_CONNECT)
        return options->trace;
    if (call->rule == CALL_MEMFD)
        return options->strict;
    if (call->rule == CALL_AFFINITY)
        return options->pinned;
    return call->rule != CALL_KILL || options->guard_group;
}

static void add_abi(struct program *p, uint32_t abi)
{
    emit(p, BPF_JMP | BPF_JEQ | BPF_K, abi, 1, 0);
    unsigned other_abi = emit(p, BPF_JMP | BPF_JA, 0, 0, 0);
    load(p, offsetof(struct seccomp_data, nr));
    /* This covers all of x32, whose numbers have a high bit set. */
    answer_if(p, BPF_JGT, CALL_NEWEST, ABSENT);
    for (const struct call *call = calls; call->name; call++) {
        int number = applies(&p->options, call) ? call_number(call, abi) : -1;
        if (number < 0)
            continue;
        unsigned block = begin_block(p, BPF_JEQ, (uint32_t)number);
        judge(p, call);
        end_block(p, block);
    }
    answer(p, ALLOW);
    p->code[other_abi].k = p->len - other_abi - 1;
}

static int install(struct filter_options options, unsigned flags)
{
    bool listens = flags & SECCOMP_FILTER_FLAG_NEW_LISTENER;
    struct program p = {
        .options = options,
        .refuse = listens ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_ERRNO | EPERM,
        .traced = listens && options.trace ? SECCOMP_RET_USER_NOTIF : ALLOW,
    };
    load(&p, offsetof(struct seccomp_data, arch));
    add_abi(&p, seccomp_arch_native());
    if (seccomp_arch_native() == SCMP_ARCH_X86_64)
        add_abi(&p, SCMP_ARCH_X86);
    answer(&p, ABSENT);
    /* Older kernels would otherwise slow the sandbox down to guard it against itself. */
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                        &(struct sock_fprog){p.len, p.code});
}

bool filter_install(struct filter_options options, int *listener, struct problem *problem)
{
    *listener = -1;
    if (!options.modes_only) {
        *listener = install(options, SECCOMP_FILTER_FLAG_NEW_LISTENER |
                                         SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
        if (*listener < 0 && errno == EINVAL) /* Before Linux 5.19. */
            *listener = install(options, SECCOMP_FILTER_FLAG_NEW_LISTENER);
        if (*listener >= 0)
            return true;
        if (options.trace)
            return problem_errno(problem, "--trace cannot listen to system calls here");
    }
    return install(options, 0) == 0 || problem_errno(problem, "cannot install the seccomp filter");
}
