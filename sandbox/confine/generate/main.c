/* Compiles the table in calls.c with libseccomp, and writes the program as C for filter.c. This is
 * done at build time because it takes longer than the rest of a launch.
 *
 * libseccomp does not say which of two matching rules wins, so no two rules of different kinds
 * may match one call. It compares all 64 bits of an argument, of which the kernel often reads 32,
 * so a rule either masks the high half or refuses every call that has a bit set there. */
#include "base/confine/generate/generator.h"
#include "sandbox/confine/calls.h"

#include <linux/net.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the prologue reads the low half first");

enum {
    NESTING_FLAGS =
        CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET,
    MEMFD_NEVER_EXECUTABLE = 0x8,
    PID_BITS = (1 << 22) - 1, /* PID_MAX_LIMIT. */
    I386_SOCKET = 359,
    I386_SOCKETPAIR = 360,
    I386_CONNECT = 362,
};

#define ACTION(kind) SCMP_ACT_TRACE(kind)
#define MASKED(index, mask, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, mask, value)
#define IS(index, value) MASKED(index, UINT32_MAX, value)
#define HAS(index, bit) MASKED(index, bit, bit)
#define EACH_BIT(bit, mask)                                                                        \
    for (uint32_t bit##_rest = (mask), (bit); ((bit) = bit##_rest & -bit##_rest);                  \
         bit##_rest &= ~(bit))

/* What libseccomp cannot express: a range of calls, and calls that it is too old to know. These
 * have one number on every ABI. The range covers x32, whose numbers have a high bit set. */
static const struct sock_filter prologue[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, CALL_NEWEST, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, ACTION(KIND_UNKNOWN)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALL_OPEN_TREE_ATTR, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, ACTION(KIND_NESTING)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALL_FCHMODAT2, 0, 3),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CALL_SETID_BITS, 0, 1),
    BPF_STMT(BPF_RET | BPF_K, ACTION(KIND_SETID)),
};

static scmp_filter_ctx filter;

static void add(const struct call *call, enum call_kind kind, unsigned count,
                const struct scmp_arg_cmp *conditions)
{
    generator_check(seccomp_rule_add_array(filter, ACTION(kind),
                                           seccomp_syscall_resolve_name(call->name), count,
                                           conditions),
                    call->name);
}

static void add_if(const struct call *call, enum call_kind kind, struct scmp_arg_cmp condition)
{
    add(call, kind, 1, &condition);
}

static void add_if_both(const struct call *call, enum call_kind kind, struct scmp_arg_cmp first,
                        struct scmp_arg_cmp second)
{
    add(call, kind, 2, (struct scmp_arg_cmp[]){first, second});
}

/* In a cgroup namespace of its own, a process could mount its cgroup and raise its limits. */
static void add_namespaces(const struct call *call, uint32_t flags)
{
    add_if(call, KIND_REFUSED, HAS(0, CLONE_NEWCGROUP));
    EACH_BIT (flag, flags)
        add_if(call, call->kind, MASKED(0, flag | CLONE_NEWCGROUP, flag));
}

static void add_ip_socket(const struct call *call, int family)
{
    _Static_assert(SOCK_STREAM == 1 && SOCK_DGRAM == 2, "the masks leave only these of 16 types");
    const struct scmp_arg_cmp types[] = {HAS(1, 8), HAS(1, 4), MASKED(1, 3, 3), MASKED(1, 3, 0)};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        add_if_both(call, call->kind, SCMP_A0(SCMP_CMP_EQ, family), types[i]);
}

static void add_netlink_socket(const struct call *call)
{
    const struct scmp_arg_cmp netlink = SCMP_A0(SCMP_CMP_EQ, AF_NETLINK);
    add_if_both(call, call->kind, netlink, SCMP_A2(SCMP_CMP_GT, NETLINK_KOBJECT_UEVENT));
    for (int protocol = 0; protocol < NETLINK_KOBJECT_UEVENT; protocol++)
        if (protocol != NETLINK_ROUTE && protocol != NETLINK_SOCK_DIAG)
            add_if_both(call, protocol == NETLINK_AUDIT ? KIND_AUDIT_SOCKET : call->kind, netlink,
                        SCMP_A2(SCMP_CMP_EQ, protocol));
}

static void add_socket(const struct call *call)
{
    add_if(call, call->kind, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    for (int family = 0; family < AF_NETLINK; family++) {
        if (family == AF_INET || family == AF_INET6)
            add_ip_socket(call, family);
        else if (family != AF_UNIX)
            add_if(call, call->kind, SCMP_A0(SCMP_CMP_EQ, family));
    }
    add_netlink_socket(call);
}

static void add_open(const struct call *call)
{
    unsigned flags = call->argument + 1, mode = call->argument + 2;
    add_if(call, KIND_TRACED, MASKED(flags, CALL_CREATING_FLAGS, 0));
    EACH_BIT (flag, CALL_CREATING_FLAGS) {
        add_if_both(call, KIND_TRACED, HAS(flags, flag), MASKED(mode, CALL_SETID_BITS, 0));
        EACH_BIT (bit, CALL_SETID_BITS)
            add_if_both(call, call->kind, HAS(flags, flag), HAS(mode, bit));
    }
}

static void add_affinity(const struct call *call)
{
    add_if(call, KIND_GUEST, IS(0, 1));
    add_if(call, call->kind, IS(0, 0));
    EACH_BIT (bit, PID_BITS & ~1)
        add_if(call, call->kind, HAS(0, bit));
}

static void add_call(const struct call *call)
{
    switch (call->rule) {
    case CALL_ALWAYS:
    case CALL_EXEC:
    case CALL_CONNECT:
        add(call, call->kind, 0, NULL);
        break;
    case CALL_CLONE:
        add_namespaces(call, NESTING_FLAGS);
        break;
    case CALL_UNSHARE:
        add_namespaces(call, NESTING_FLAGS | CLONE_NEWTIME);
        break;
    case CALL_SOCKET:
        add_socket(call);
        break;
    case CALL_SOCKETCALL:
        add_if(call, call->kind, SCMP_A0(SCMP_CMP_EQ, SYS_SOCKET));
        add_if(call, call->kind, SCMP_A0(SCMP_CMP_EQ, SYS_SOCKETPAIR));
        break;
    case CALL_IOCTL:
        add_if(call, call->kind, IS(1, TIOCSTI));
        add_if(call, call->kind, IS(1, TIOCLINUX));
        add_if(call, call->kind, IS(1, TIOCSETD));
        add_if(call, call->kind, IS(1, TIOCCONS));
        break;
    case CALL_SECCOMP:
        add_if(call, call->kind, HAS(1, SECCOMP_FILTER_FLAG_NEW_LISTENER));
        break;
    case CALL_MODE:
    case CALL_CHMOD:
        EACH_BIT (bit, CALL_SETID_BITS)
            add_if(call, call->kind, HAS(call->argument, bit));
        break;
    case CALL_OPEN:
        add_open(call);
        break;
    case CALL_MEMFD:
        add_if(call, call->kind, MASKED(1, MEMFD_NEVER_EXECUTABLE, 0));
        break;
    case CALL_KILL:
        add_if(call, call->kind, IS(0, 0));
        break;
    case CALL_PID_1:
        add_if(call, call->kind, IS(0, 1));
        break;
    case CALL_PRLIMIT:
        add_if_both(call, call->kind, IS(0, 1), SCMP_A2(SCMP_CMP_NE, 0));
        break;
    case CALL_PRIORITY:
        add_if_both(call, call->kind, IS(0, call->argument), IS(1, 1));
        add_if(call, call->kind, IS(0, call->argument + 1));
        add_if(call, call->kind, IS(0, call->argument + 2));
        break;
    case CALL_AFFINITY:
        add_affinity(call);
        break;
    }
}

/* Negative if the ABI lacks the call. */
static int number_of(const struct call *call, uint32_t abi)
{
    if (call->number)
        return call->number;
    /* libseccomp names these only as parts of socketcall. */
    if (abi == SCMP_ARCH_X86 && call->rule == CALL_SOCKET)
        return strcmp(call->name, "socket") == 0 ? I386_SOCKET : I386_SOCKETPAIR;
    if (abi == SCMP_ARCH_X86 && call->rule == CALL_CONNECT)
        return I386_CONNECT;
    return seccomp_syscall_resolve_name_arch(abi, call->name);
}

static void write_numbers(FILE *out, const uint32_t *abis)
{
    fputs("static const struct { uint32_t abi; short number, row; } numbers[] = {\n", out);
    for (; *abis; abis++)
        for (const struct call *call = calls; call->name; call++)
            if (number_of(call, *abis) >= 0)
                fprintf(out, "    {%#x, %d, %td},\n", *abis, number_of(call, *abis), call - calls);
    fputs("};\n", out);
}

int main(int argc, char **argv)
{
    struct generator generator = generator_start(argc, argv, SCMP_ACT_ALLOW);
    const uint32_t abis[] = {generator.abi, generator.abi == SCMP_ARCH_X86_64 ? SCMP_ARCH_X86 : 0,
                             0};
    filter = generator.filter;
    if (abis[1])
        generator_check(seccomp_arch_add(filter, abis[1]), "adding the 32-bit ABI");
    generator_check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, ACTION(KIND_UNKNOWN)),
                    "other ABIs");
    for (const struct call *call = calls; call->name; call++)
        if (!call->number)
            add_call(call);
    write_numbers(generator.out, abis);
    generator_finish(&generator, prologue, sizeof prologue / sizeof *prologue);
    return 0;
}
