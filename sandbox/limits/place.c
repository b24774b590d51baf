#include "sandbox/limits/place.h"

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/sysfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOUNT_POINT "/sys/fs/cgroup"
enum { SCOPE_WAIT_MS = 5000, SCOPE_POLL_US = 2000, NAME_BYTES = 64 };

static const char *const v1_names[] = {"memory", "pids", "cpuacct", "cpu", "blkio"};
/* Every v2 cgroup accounts for its CPU time. */
static const char *const v2_names[] = {"memory", "pids", NULL, "cpu", "io"};

static bool lists(struct slice names, const char *name)
{
    while (names.len)
        if (slice_equal(slice_take_item(&names, ','), slice_of(name)))
            return true;
    return false;
}

/* This process's cgroup in a v1 hierarchy, or for NULL in v2. */
static bool own_directory(struct slice memberships, const char *name, char out[PATH_MAX])
{
    while (memberships.len) {
        struct slice path = slice_take_item(&memberships, '\n');
        slice_take_item(&path, ':');
        struct slice names = slice_take_item(&path, ':');
        if (name ? !lists(names, name) : names.len > 0)
            continue;
        snprintf(out, PATH_MAX, MOUNT_POINT "%s%.*s%.*s", name ? "/" : "", SLICE_ARG(names),
                 SLICE_ARG(path.len > 1 ? path : SLICE("")));
        /* A container is often shown its own cgroup as the whole hierarchy. */
        if (name && access(out, F_OK) != 0)
            snprintf(out, PATH_MAX, MOUNT_POINT "/%.*s", SLICE_ARG(names));
        return true;
    }
    return false;
}

static bool own_v2_directory(char out[PATH_MAX])
{
    char room[SYSFILE_BYTES];
    return own_directory(sysfile_read(AT_FDCWD, "/proc/self/cgroup", room), NULL, out);
}

static char *writable_v1_directory(struct slice memberships, const char *name)
{
    char path[PATH_MAX];
    struct statfs filesystem;
    bool usable = own_directory(memberships, name, path) && access(path, W_OK) == 0 &&
                  statfs(path, &filesystem) == 0 && filesystem.f_type == CGROUP_SUPER_MAGIC;
    return usable ? must_have(strdup(path)) : NULL;
}

static void find_v1(struct cgroup_place *place, unsigned wanted)
{
    char room[SYSFILE_BYTES];
    struct slice memberships = sysfile_read(AT_FDCWD, "/proc/self/cgroup", room);
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++)
        if (wanted & 1U << i)
            place->parents[i] = writable_v1_directory(memberships, v1_names[i]);
}

char *cgroup_place_v1_freezer(void)
{
    char room[SYSFILE_BYTES];
    return writable_v1_directory(sysfile_read(AT_FDCWD, "/proc/self/cgroup", room), "freezer");
}

/* Takes a v2 cgroup as the parent, if its children have, or can be given, all that is needed. */
static bool try_parent(struct cgroup_place *place, const char *path, unsigned wanted,
                       unsigned needed, bool may_enable)
{
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (faccessat(directory, ".", W_OK, 0) != 0 ||
        faccessat(directory, "cgroup.procs", W_OK, 0) != 0)
        return false;
    char room[SYSFILE_BYTES];
    struct slice enabled = sysfile_read(directory, "cgroup.subtree_control", room);
    unsigned found = 0;
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++) {
        if ((wanted & 1U << i) && (!v2_names[i] || sysfile_has_word(enabled, v2_names[i]) ||
                                   (may_enable && sysfile_write(directory, "cgroup.subtree_control",
                                                                "+%s", v2_names[i]))))
            found |= 1U << i;
    }
    if ((found & needed) != needed || !(found & (needed | ~(1U << CONTROL_ACCOUNT))))
        return false;
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++)
        if (found & 1U << i)
            place->parents[i] = must_have(strdup(path));
    return true;
}

/* A sandbox beside the caller's cgroup would be out from under the limits on that. */
static bool is_unlimited(const char *path)
{
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char room[SYSFILE_BYTES];
    return !sysfile_number(directory, "memory.max") && !sysfile_number(directory, "memory.high") &&
           !sysfile_number(directory, "cpu.max") && !sysfile_read(directory, "io.max", room).len;
}

/* Only a cgroup with no process in it can give controllers to its children. */
static bool step_into_leaf(const char *path)
{
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char room[SYSFILE_BYTES];
    uint64_t only;
    return slice_to_u64(slice_trim(sysfile_read(directory, "cgroup.procs", room)), &only) &&
           only == (uint64_t)getpid() &&
           (mkdirat(directory, "launcher", 0755) == 0 || errno == EEXIST) &&
           sysfile_write(directory, "launcher/cgroup.procs", "0");
}

static bool run_quietly(const char *const *argv)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    pid_t pid;
    int status = -1;
    if (posix_spawn(&pid, argv[0], &actions, NULL, (char **)argv, environ) == 0)
        waitpid(pid, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

/* Asks systemd for a cgroup that is this process's to divide. It removes that when all have left.
 */
static bool enter_scope(char path[PATH_MAX])
{
    char unit[NAME_BYTES], pid[NAME_BYTES];
    snprintf(pid, sizeof pid, "%d", getpid());
    snprintf(unit, sizeof unit, "yett-run-%d.scope", getpid());
    const char *const argv[] = {
        "/usr/bin/busctl",
        geteuid() ? "--user" : "--system",
        "--timeout=5",
        "call",
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
        "StartTransientUnit",
        "ssa(sv)a(sa(sv))",
        unit,
        "fail",
        "3",
        "PIDs",
        "au",
        "1",
        pid,
        "Delegate",
        "b",
        "true",
        "CollectMode",
        "s",
        "inactive-or-failed",
        "0",
        NULL,
    };
    if (!run_quietly(argv))
        return false;
    for (int64_t deadline = clock_ms() + SCOPE_WAIT_MS; clock_ms() < deadline;
         usleep(SCOPE_POLL_US))
        if (own_v2_directory(path) && slice_ends(slice_of(path), slice_of(unit)))
            return true;
    return false;
}

static void find_v2(struct cgroup_place *place, unsigned wanted, unsigned needed)
{
    char own[PATH_MAX];
    if (!own_v2_directory(own))
        return;
    AUTO_FREE char *type = path_join(own, "cgroup.type");
    if (access(type, F_OK) != 0) { /* Only the true root has none, and it may hold processes. */
        try_parent(place, own, wanted, needed, true);
        return;
    }
    AUTO_FREE char *parent = must_have(strndup(own, (size_t)(strrchr(own, '/') - own)));
    if ((is_unlimited(own) && try_parent(place, parent, wanted, needed, false)) || !needed)
        return;
    if (enter_scope(own) || own_v2_directory(own))
        if (step_into_leaf(own))
            try_parent(place, own, wanted, 0, true);
}

void cgroup_place_find(struct cgroup_place *place, unsigned wanted, unsigned needed)
{
    struct statfs filesystem;
    if (statfs(MOUNT_POINT, &filesystem) != 0)
        return;
    place->version = filesystem.f_type == CGROUP2_SUPER_MAGIC ? 2 : 1;
    if (place->version == 2)
        find_v2(place, wanted | needed, needed);
    else
        find_v1(place, wanted | needed);
}

void cgroup_place_free(struct cgroup_place *place)
{
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++)
        free(place->parents[i]);
    *place = (struct cgroup_place){0};
}

const char *cgroup_place_fix(const struct cgroup_place *place)
{
    if (place->version == 1)
        return "under cgroup v1, run yett as root or from a cgroup that root has given to this "
               "user";
    if (place->version == 2)
        return "run yett in a systemd session whose user@.service has `Delegate=cpu io memory "
               "pids`, or alone in a cgroup that it may write";
    return "mount the cgroup filesystem at " MOUNT_POINT;
}
