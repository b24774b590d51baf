#include "sandbox/limits/cgroup.h"

#include "base/file.h"
#include "sandbox/limits/affinity.h"
#include "sandbox/runtime.h"
#include "sandbox/sysfile.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define NAME_PREFIX "yett-"
enum { CPU_PERIOD_US = 100 * 1000, GUEST_PIDS = 1 };

const char *cgroup_flag_of(enum controller controller)
{
    static const char *const flags[] = {"--memory", "--pids", "--cpu-time", "--cpus", "--io"};
    return flags[controller];
}

static unsigned controllers_for(const struct sandbox_limits *limits)
{
    return (limits->memory_bytes ? 1U << CONTROL_MEMORY : 0) |
           (limits->pids ? 1U << CONTROL_PIDS : 0) |
           (limits->cpu_time_ms ? 1U << CONTROL_ACCOUNT : 0) |
           (limits->millicpus ? 1U << CONTROL_CPU : 0) | (limits->io_bytes ? 1U << CONTROL_IO : 0);
}

static unsigned needed_controllers(const struct plan *plan)
{
    /* RLIMIT_NPROC counts a sandbox's processes just as well, if they have one user, and that is
     * not the host's root. */
    bool rlimit_will_do =
        !plan->user.owns_system && !user_has_range(&plan->user) && plan_on_host_kernel(plan);
    return controllers_for(&plan->asked) & ~(rlimit_will_do ? 1U << CONTROL_PIDS : 0);
}

bool cgroup_prepare(struct cgroup *cgroup, const struct plan *plan, struct problem *problem)
{
    *cgroup = (struct cgroup){0};
    memset(cgroup->directories, -1, sizeof cgroup->directories);
    unsigned needed = needed_controllers(plan);
    cgroup_place_find(&cgroup->place, controllers_for(&plan->limits) | 1U << CONTROL_ACCOUNT,
                      needed);
    if (affinity_can_enforce(plan))
        needed &= ~(1U << CONTROL_CPU);
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++)
        if ((needed & 1U << i) && !cgroup->place.parents[i])
            return problem_set(problem, "cannot enforce %s%s without a cgroup; %s",
                               cgroup_flag_of(i), plan->strict ? " (--profile strict)" : "",
                               cgroup_place_fix(&cgroup->place));
    return true;
}

static bool has_swap(void)
{
    struct sysinfo host;
    return sysinfo(&host) != 0 || host.totalswap > 0;
}

static bool limit_memory(int directory, int version, uint64_t bytes)
{
    if (version == 2)
        return sysfile_write(directory, "memory.max", "%" PRIu64, bytes) &&
               sysfile_write(directory, "memory.oom.group", "1") &&
               (sysfile_write(directory, "memory.swap.max", "0") || !has_swap());
    return sysfile_write(directory, "memory.limit_in_bytes", "%" PRIu64, bytes) &&
           (sysfile_write(directory, "memory.memsw.limit_in_bytes", "%" PRIu64, bytes) ||
            sysfile_write(directory, "memory.swappiness", "0"));
}

static bool limit_device(int directory, int version, const char *device, uint64_t bytes)
{
    if (version == 2)
        return sysfile_write(directory, "io.max", "%s rbps=%" PRIu64 " wbps=%" PRIu64, device,
                             bytes, bytes);
    return sysfile_write(directory, "blkio.throttle.read_bps_device", "%s %" PRIu64, device,
                         bytes) &&
           sysfile_write(directory, "blkio.throttle.write_bps_device", "%s %" PRIu64, device,
                         bytes);
}

static bool limit_io(int directory, int version, uint64_t bytes)
{
    DIR *disks = opendir("/sys/block");
    bool ok = disks != NULL;
    for (struct dirent *disk; ok && (disk = readdir(disks));) {
        char path[PATH_MAX], room[SYSFILE_BYTES], device[32];
        snprintf(path, sizeof path, "%s/size", disk->d_name);
        if (!sysfile_number(dirfd(disks), path))
            continue;
        snprintf(path, sizeof path, "%s/dev", disk->d_name);
        if (slice_to_text(slice_trim(sysfile_read(dirfd(disks), path, room)), device,
                          sizeof device) &&
            device[0])
            ok = limit_device(directory, version, device, bytes) || errno == ENODEV;
    }
    if (disks)
        closedir(disks);
    return ok;
}

static bool set_limit(const struct cgroup *cgroup, enum controller controller,
                      const struct plan *plan)
{
    const struct sandbox_limits *limits = &plan->limits;
    int directory = cgroup->directories[controller], version = cgroup->place.version;
    uint64_t quota_us = limits->millicpus * CPU_PERIOD_US / 1000;
    switch (controller) {
    case CONTROL_MEMORY:
        return limit_memory(directory, version,
                            limits->memory_bytes + plan->runtime->own_memory_bytes);
    case CONTROL_PIDS:
        return sysfile_write(directory, "pids.max", "%" PRIu64, limits->pids + GUEST_PIDS);
    case CONTROL_CPU:
        return sysfile_write(directory, version == 2 ? "cpu.max" : "cpu.cfs_quota_us", "%" PRIu64,
                             quota_us);
    case CONTROL_IO:
        return limit_io(directory, version, limits->io_bytes);
    case CONTROL_ACCOUNT:
    case CONTROLLER_COUNT:
        break;
    }
    return true;
}

/* Controllers may share a directory. The first that has it does the work on it. */
static bool is_first_in(const struct cgroup_place *place, enum controller controller)
{
    for (enum controller i = 0; place->parents[controller] && i < controller; i++)
        if (place->parents[i] && strcmp(place->parents[i], place->parents[controller]) == 0)
            return false;
    return place->parents[controller] != NULL;
}

static int make_directory(const char *parent, const char *name)
{
    AUTO_FREE char *path = path_join(parent, name);
    if (mkdir(path, 0755) != 0 && errno != EEXIST)
        return -1;
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(directory, LOCK_SH | LOCK_NB);
    return directory;
}

bool cgroup_create(struct cgroup *cgroup, const struct plan *plan, struct problem *problem)
{
    uint32_t tag;
    random_fill(&tag, sizeof tag);
    snprintf(cgroup->name, sizeof cgroup->name, NAME_PREFIX "%d-%08x", getpid(), tag);
    unsigned needed = needed_controllers(plan);
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++) {
        if (!cgroup->place.parents[i])
            continue;
        cgroup->directories[i] = make_directory(cgroup->place.parents[i], cgroup->name);
        bool set = cgroup->directories[i] >= 0 && set_limit(cgroup, i, plan);
        cgroup->enforced |= (unsigned)set << i;
        if (!set && (needed & 1U << i))
            return problem_errno(problem, "cannot enforce %s beneath %s", cgroup_flag_of(i),
                                 cgroup->place.parents[i]);
    }
    return true;
}

bool cgroup_open_entries(const struct cgroup *cgroup, int fds[CONTROLLER_COUNT], size_t *count,
                         struct problem *problem)
{
    *count = 0;
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++) {
        if (!cgroup_has(cgroup, i) || !is_first_in(&cgroup->place, i))
            continue;
        bool v2 = cgroup->place.version == 2;
        int fd = openat(cgroup->directories[i], v2 ? "." : "tasks",
                        (v2 ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
        if (fd < 0)
            return problem_errno(problem, "cannot open the cgroup beneath %s",
                                 cgroup->place.parents[i]);
        fds[(*count)++] = fd;
    }
    return true;
}

/* Moving a whole process waits out an RCU grace period, which is longer than the rest of a launch.
 * A thread that moves itself through `tasks` does not, and nor does being born in the cgroup. */
bool cgroup_join(int version, const int *entries, size_t count, struct problem *problem)
{
    for (size_t i = 0; i < count; i++)
        if (version == 2 ? !sysfile_write(entries[i], "cgroup.procs", "0")
                         : write(entries[i], "0", 1) != 1)
            return problem_errno(problem, "cannot join the sandbox's cgroup");
    return true;
}

int cgroup_any_directory(const struct cgroup *cgroup)
{
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++)
        if (cgroup_has(cgroup, i))
            return cgroup->directories[i];
    return -1;
}

bool cgroup_has(const struct cgroup *cgroup, enum controller controller)
{
    return cgroup->place.parents[controller] && cgroup->directories[controller] >= 0;
}

uint64_t cgroup_cpu_ms(const struct cgroup *cgroup)
{
    char room[SYSFILE_BYTES];
    int directory = cgroup->directories[CONTROL_ACCOUNT];
    if (cgroup->place.version == 1)
        return sysfile_number(directory, "cpuacct.usage") / (1000 * 1000);
    return sysfile_value(sysfile_read(directory, "cpu.stat", room), "usage_usec") / 1000;
}

void cgroup_read_usage(const struct cgroup *cgroup, struct resource_usage *usage)
{
    bool v2 = cgroup->place.version == 2;
    if (cgroup_has(cgroup, CONTROL_ACCOUNT))
        usage->cpu_ms = cgroup_cpu_ms(cgroup);
    if (cgroup_has(cgroup, CONTROL_MEMORY))
        usage->memory_bytes = sysfile_number(cgroup->directories[CONTROL_MEMORY],
                                             v2 ? "memory.current" : "memory.usage_in_bytes");
    if (cgroup_has(cgroup, CONTROL_PIDS)) {
        uint64_t pids = sysfile_number(cgroup->directories[CONTROL_PIDS], "pids.current");
        usage->pids = pids - LESSER(pids, GUEST_PIDS);
    }
}

bool cgroup_ran_out_of_memory(const struct cgroup *cgroup)
{
    char room[SYSFILE_BYTES];
    const char *name = cgroup->place.version == 2 ? "memory.events" : "memory.oom_control";
    return cgroup_has(cgroup, CONTROL_MEMORY) &&
           sysfile_value(sysfile_read(cgroup->directories[CONTROL_MEMORY], name, room), "oom_kill");
}

/* Within one PID namespace the process id shows whether it is stale; across several, the lock. */
static void remove_if_stale(int parent, const char *name)
{
    struct slice rest = slice_of(name);
    uint64_t pid;
    if (!slice_take_prefix(&rest, SLICE(NAME_PREFIX)) ||
        !slice_to_u64(slice_take_item(&rest, '-'), &pid) || pid == 0 || pid > INT_MAX ||
        kill((pid_t)pid, 0) == 0 || errno != ESRCH)
        return;
    AUTO_CLOSE int directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (flock(directory, LOCK_EX | LOCK_NB) == 0)
        unlinkat(parent, name, AT_REMOVEDIR);
}

void cgroup_sweep(const struct cgroup *cgroup)
{
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++) {
        DIR *parent = is_first_in(&cgroup->place, i) ? opendir(cgroup->place.parents[i]) : NULL;
        if (!parent)
            continue;
        for (struct dirent *entry; (entry = readdir(parent));)
            if (entry->d_type == DT_DIR)
                remove_if_stale(dirfd(parent), entry->d_name);
        closedir(parent);
    }
}

void cgroup_remove(struct cgroup *cgroup)
{
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++) {
        if (cgroup_has(cgroup, i) && is_first_in(&cgroup->place, i)) {
            AUTO_FREE char *path = path_join(cgroup->place.parents[i], cgroup->name);
            rmdir(path); /* If this fails, a later run sweeps it. */
        }
        if (cgroup_has(cgroup, i))
            close_descriptor(&cgroup->directories[i]);
    }
    cgroup_place_free(&cgroup->place);
}
