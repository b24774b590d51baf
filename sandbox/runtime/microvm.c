/* --runtime microvm: the workload runs on a Linux kernel of its own, in a virtual machine inside
 * the jail. The VM's root is the jail's (guest/vm/wire.h), and the VMM makes its connections from
 * the jail's network. So the mounts, the capture and the record are those of any sandbox. */
#include "base/file.h"
#include "guest/protocol.h"
#include "sandbox/init_socket.h"
#include "sandbox/limits/freezer.h"
#include "sandbox/runtime.h"
#include "sandbox/runtime/microvm/boot_files.h"
#include "sandbox/runtime/microvm/kernel.h"
#include "sandbox/runtime/microvm/monitor.h"
#include "sandbox/runtime/microvm/saved_vm.h"
#include "sandbox/runtime/preload.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LEAST_MEMORY_BYTES = 128 * MIB, MOST_CPUS = 8 };

/* Both are set before the jail's init is forked. */
static struct kernel kernel;
static struct machine machine;

static bool check(const struct plan *plan, struct problem *problem)
{
#ifndef __x86_64__
    return problem_set(problem, "--runtime microvm works only on x86-64; use --runtime gvisor");
#endif
    if (plan->spec->trace)
        return problem_set(problem, "--trace cannot see into a microVM; drop one of them");
    if (plan->limits.memory_bytes < LEAST_MEMORY_BYTES)
        return problem_set(problem, "a microVM needs a --memory of at least %d MiB",
                           LEAST_MEMORY_BYTES / MIB);
    for (size_t i = 0; i < plan->share_count; i++)
        if (path_beneath(plan->shares[i].target, "/dev") ||
            path_beneath(plan->shares[i].target, "/sys"))
            return problem_set(problem,
                               "a microVM has its own /dev and /sys, so it cannot be shown %s",
                               plan->shares[i].target);
    return vmm_find(problem) && kernel_find(plan->spec->microvm.kernel, &kernel, problem);
}

static bool choose_accelerator(struct plan *plan, struct problem *problem)
{
    enum microvm_accel accel = plan->spec->microvm.accel;
    int kvm = accel == ACCEL_TCG ? -1 : open("/dev/kvm", O_RDWR | O_CLOEXEC);
    machine.uses_kvm = kvm >= 0;
    if (machine.uses_kvm)
        plan->runtime_files[FILE_KVM] = kvm;
    else if (accel == ACCEL_KVM)
        return problem_errno(problem, "gateway.microvm.accel is kvm, but /dev/kvm cannot be opened "
                                      "(join the group kvm)");
    else if (accel == ACCEL_AUTO)
        say("/dev/kvm cannot be opened, so the microVM is emulated, which is slow; join the group "
            "kvm, or set gateway.microvm.accel to tcg");
    return true;
}

static bool prepare(struct plan *plan, struct problem *problem)
{
    int *files = plan->runtime_files;
    if (!choose_accelerator(plan, problem) ||
        !kernel_open(&kernel, &files[FILE_KERNEL], &files[FILE_MODULES], problem))
        return false;
    uint64_t cpus = plan->limits.millicpus ? (plan->limits.millicpus + 999) / 1000
                    : machine.uses_kvm     ? (uint64_t)sysconf(_SC_NPROCESSORS_ONLN)
                                           : 1;
    machine.cpus = (unsigned)LESSER(cpus, MOST_CPUS);
    machine.memory_mebibytes = plan->limits.memory_bytes / MIB;
    machine.restores = plan->image && saved_vm_is_in(plan->image);
    snprintf(machine.description, sizeof machine.description,
             "memory %" PRIu64 "MiB, cpus %u, pids %" PRIu64
             ", %s profile, %s, kernel %s, protocol %d",
             machine.memory_mebibytes, machine.cpus, plan->limits.pids - VMM_THREADS,
             plan->strict ? "strict" : "default", machine.uses_kvm ? "kvm" : "tcg", kernel.id,
             GUEST_VERSION);
    return true;
}

static bool add_files(UNUSED const struct plan *plan, struct problem *problem)
{
    return preload_write("vmm_files.so", VMM_PRELOAD, problem);
}

static void start(const struct plan *plan, int init_socket, int channel, struct problem *problem)
{
    machine.restores &= plan->image_memory != MEMORY_IGNORED;
    monitor_run(plan, machine, init_socket, channel, problem);
}

static int save(struct freezer *freezer, int init_socket, struct slice names,
                struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        problem_errno(problem, "cannot make a socket pair");
        return -1;
    }
    freezer_resume(freezer);
    /* After a failure the socket has no other end, which its reader reports. */
    UNUSED bool sent = message_send(
        init_socket, (struct message){json_pack("{ss}", "type", "save"), names, {ends[1]}, 1});
    close(ends[1]);
    return ends[0];
}

const struct runtime runtime_microvm = {
    .name = "microvm",
    .title = "microVM",
    .features = RUNTIME_HOST_PROGRAMS | RUNTIME_LINUX,
    .own_threads = VMM_THREADS,
    .own_memory_bytes = 384 * MIB,
    .default_memory_bytes = 1024 * MIB,
    .check = check,
    .prepare = prepare,
    .add_files = add_files,
    .start = start,
    .pause = freezer_pause,
    .resume = freezer_resume,
    .save = save,
};
