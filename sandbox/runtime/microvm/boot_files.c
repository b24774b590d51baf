#include "sandbox/runtime/microvm/boot_files.h"

#include "base/file.h"
#include "guest/host/program.h"
#include "guest/vm/wire.h"
#include "sandbox/net/network.h"
#include "sandbox/runtime/microvm/kernel.h"
#include "sandbox/runtime/microvm/vmm.h"

#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

enum { CLOCK_SAMPLE_US = 2000 };

#ifdef __x86_64__
/* Again if the process was interrupted between the two readings. */
static void read_clocks(uint64_t *cycles, uint64_t *nanoseconds)
{
    enum { TRIES = 100, CLOSE_CYCLES = 2000 };
    for (int i = 0; i < TRIES; i++) {
        struct timespec now;
        *cycles = __builtin_ia32_rdtsc();
        clock_gettime(CLOCK_MONOTONIC, &now);
        *nanoseconds = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
        if (__builtin_ia32_rdtsc() - *cycles < CLOSE_CYCLES && i > 0)
            return;
    }
}

uint64_t boot_measure_clock_khz(void)
{
    uint64_t cycles[2], nanoseconds[2];
    read_clocks(&cycles[0], &nanoseconds[0]);
    usleep(CLOCK_SAMPLE_US);
    read_clocks(&cycles[1], &nanoseconds[1]);
    return (cycles[1] - cycles[0]) * 1000000 / (nanoseconds[1] - nanoseconds[0]);
}
#else
uint64_t boot_measure_clock_khz(void)
{
    return 0;
}
#endif

static void add_program_rule(struct buf *settings, const char *path, bool may_run)
{
    buf_printf(settings, "%c%s", may_run ? '+' : '-', path);
    buf_add_byte(settings, '\0');
}

static void describe(const struct plan *plan, struct buf *out)
{
    const struct vm_settings settings = {.uid = plan->user.has_root ? 0 : SANDBOX_UID,
                                         .gid = plan->user.has_root ? 0 : SANDBOX_GID,
                                         .pids = (uint32_t)(plan->limits.pids - VMM_THREADS),
                                         .strict = plan->strict,
                                         .own_address = NETWORK_SELF_V4,
                                         .host_name = SANDBOX_USER};
    buf_add(out, (struct slice){(const char *)&settings, sizeof settings});
    if (!plan->strict)
        return;
    for (const char *const *path = plan_scratch(plan); *path; path++)
        add_program_rule(out, *path, false);
    for (size_t i = 0; i < plan->share_count; i++)
        add_program_rule(out, plan->shares[i].target, plan->shares[i].kind == SHARE_READ_ONLY);
}

static bool copy_to_memory(int from, struct slice more, int *copy)
{
    if ((*copy = memfd_create("boot", MFD_CLOEXEC)) < 0)
        return false;
    ssize_t sent;
    while ((sent = sendfile(*copy, from, NULL, INT_MAX)) > 0)
        continue;
    return sent == 0 && fd_write_all(*copy, more);
}

bool boot_files_make(const struct plan *plan, int *kernel, int *initrd, struct problem *problem)
{
    AUTO_BUF struct buf settings = {0};
    AUTO_BUF struct buf files = {0};
    describe(plan, &settings);
    initrd_add(&files, "/init", vm_program());
    initrd_add(&files, VM_GUEST_FILE, guest_program());
    initrd_add(&files, VM_SETTINGS_FILE, buf_slice(&settings));
    initrd_add(&files, "TRAILER!!!", SLICE(""));
    return (!settings.failed && !files.failed &&
            copy_to_memory(plan->runtime_files[FILE_KERNEL], SLICE(""), kernel) &&
            copy_to_memory(plan->runtime_files[FILE_MODULES], buf_slice(&files), initrd)) ||
           problem_errno(problem, "cannot load the microVM's kernel");
}
