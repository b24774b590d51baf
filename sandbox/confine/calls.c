#include "sandbox/confine/calls.h"

#include <seccomp.h>

enum { I386_SOCKET = 359, I386_SOCKETPAIR = 360, I386_CONNECT = 362 };

const struct call calls[] = {
    /* The busiest of those that the kernel cannot cache come first. */
    {"openat", CALL_OPEN, 1},
    {"open", CALL_OPEN, 0},
    {"ioctl", CALL_IOCTL},
    {"clone", CALL_CLONE},
    {"socket", CALL_SOCKET},
    {"socketpair", CALL_SOCKET},
    {"socketcall", CALL_SOCKETCALL},
    {"clone3", CALL_ABSENT},
    {"openat2", CALL_ABSENT},
    {"execve", CALL_EXEC, 0},
    {"execveat", CALL_EXEC, 1},
    {"connect", CALL_CONNECT},
    {"chmod", CALL_MODE, 1},
    {"fchmod", CALL_MODE, 1},
    {"fchmodat", CALL_MODE, 2},
    {"fchmodat2", CALL_MODE, 2, 452},
    {"creat", CALL_MODE, 1},
    {"mknod", CALL_MODE, 1},
    {"mknodat", CALL_MODE, 2},
    {"memfd_create", CALL_MEMFD},
    {"kill", CALL_KILL},
    {"setpriority", CALL_PRIORITY},
    {"sched_setaffinity", CALL_AFFINITY},
    {"seccomp", CALL_SECCOMP},
    /* Namespaces and mounts. */
    {"unshare", CALL_UNSHARE},
    {"setns"},
    {"mount"},
    {"umount"},
    {"umount2"},
    {"pivot_root"},
    {"chroot"},
    {"open_tree"},
    {"open_tree_attr", CALL_REFUSED, 0, 467},
    {"move_mount"},
    {"fsopen"},
    {"fsconfig"},
    {"fsmount"},
    {"fspick"},
    {"mount_setattr"},
    {"open_by_handle_at"},
    /* Other processes' memory and descriptors. */
    {"ptrace"},
    {"process_vm_readv"},
    {"process_vm_writev"},
    {"pidfd_getfd"},
    /* Parts of the kernel that ordinary programs do without. */
    {"bpf"},
    {"perf_event_open"},
    {"userfaultfd"},
    {"io_uring_setup"},
    {"io_uring_enter"},
    {"io_uring_register"},
    {"keyctl"},
    {"add_key"},
    {"request_key"},
    {"fanotify_init"},
    {"modify_ldt"},
    {"syslog"},
    {"quotactl"},
    {"quotactl_fd"},
    /* What needs a capability anyway, so that trying is on record. */
    {"init_module"},
    {"finit_module"},
    {"delete_module"},
    {"kexec_load"},
    {"kexec_file_load"},
    {"reboot"},
    {"swapon"},
    {"swapoff"},
    {"acct"},
    {"iopl"},
    {"ioperm"},
    {NULL},
};

int call_number(const struct call *call, uint32_t abi)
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

const struct call *call_find(uint32_t abi, int number)
{
    for (const struct call *call = calls; number >= 0 && call->name; call++)
        if (call_number(call, abi) == number)
            return call;
    return NULL;
}
