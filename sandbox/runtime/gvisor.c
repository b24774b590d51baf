/* --runtime gvisor: the jail's init becomes runsc, with the jail as its root and its network. So
 * the mounts, the capture and the limits are the same, and the workload's system calls go to
 * gVisor's kernel instead of the host's. The guest is PID 1 there, and its channel is standard
 * input. */
#include "base/file.h"
#include "sandbox/confine/confine.h"
#include "sandbox/coverage.h"
#include "sandbox/fs/image_root.h"
#include "sandbox/fs/root.h"
#include "sandbox/fs/settings.h"
#include "sandbox/fs/tree.h"
#include "sandbox/init_socket.h"
#include "sandbox/limits/freezer.h"
#include "sandbox/runtime.h"
#include "sandbox/runtime/preload.h"
#include "sandbox/runtime/runsc.h"
#include "sandbox/sysfile.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#define GVISOR_DIRECTORY SANDBOX_OWN_DIRECTORY "/gvisor"
/* runsc must be root of its user namespace, so the sandbox's files are root's in gVisor's eyes.
 * A user namespace in gVisor's kernel turns that root back into the sandbox's user, unless the
 * sandbox has root. */
#define UNSHARE "/usr/bin/unshare"
#define PRELOAD SANDBOX_OWN_DIRECTORY "/no-automount.so"

static struct runsc runsc; /* Found by `check`, before the jail's init is forked. */

/* gVisor passes on NVIDIA's devices alone, through its nvproxy. */
static bool check_devices(const struct devices *devices, struct problem *problem)
{
    for (size_t i = 0; i < devices->count; i++) {
        const struct device_part *part = &devices->parts[i];
        if (part->kind == DEVICE_NODE &&
            !slice_starts(slice_of(part->target), SLICE("/dev/nvidia")))
            return problem_set(problem,
                               "gVisor can pass on only NVIDIA's devices, and not %s; use "
                               "the default runtime",
                               part->target);
    }
    return !devices->count || !runsc.needs_preload ||
           problem_set(problem, "--device needs a runsc with nvproxy: release 20240729 or later");
}

static json_t *describe_devices(const struct devices *devices)
{
    json_t *nodes = json_array();
    for (size_t i = 0; i < devices->count; i++) {
        const char *path = devices->parts[i].target;
        struct stat status;
        if (devices->parts[i].kind == DEVICE_NODE && stat(path, &status) == 0)
            json_array_append_new(nodes, json_pack("{ss ss si si si}", "path", path, "type", "c",
                                                   "major", major(status.st_rdev), "minor",
                                                   minor(status.st_rdev), "fileMode", 0666));
    }
    return nodes;
}

static bool check(const struct plan *plan, struct problem *problem)
{
    if (!runsc_find(&runsc) || access(UNSHARE, X_OK) != 0)
        return problem_set(problem, "--runtime gvisor needs runsc, in /usr/bin or /usr/local/bin, "
                                    "and " UNSHARE " (apt install runsc util-linux)");
    if (!check_devices(&plan->devices, problem))
        return false;
    return !plan->spec->trace ||
           problem_set(problem, "--trace cannot see into gVisor; drop one of them");
}

static struct slice environment(void)
{
    return runsc.needs_preload ? SLICE("LD_PRELOAD=" PRELOAD "\0") : SLICE("");
}

static bool add_files(UNUSED const struct plan *plan, struct problem *problem)
{
    if (mkdir(GVISOR_DIRECTORY, 0755) != 0)
        return problem_errno(problem, "cannot make %s", GVISOR_DIRECTORY);
    return !runsc.needs_preload || preload_write("gvisor.so", PRELOAD, problem);
}

/* The same as under namespaces, but they count only in gVisor's kernel. */
static json_t *describe_root_guest(void)
{
    json_t *kept = json_pack("[ssssssssss]", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER",
                             "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP",
                             "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT");
    return json_pack("{s[sss] s[] ss s{si si} s{sO sO so}}", "args", RUNTIME_GUEST_PATH, "0", "0",
                     "env", "cwd", "/", "user", "uid", 0, "gid", 0, "capabilities", "bounding",
                     kept, "effective", kept, "permitted", kept);
}

static json_t *describe_guest(const struct plan *plan)
{
    if (plan->user.has_root)
        return describe_root_guest();
    return json_pack("{s[sssssss] s[] ss s{si si} s{} sb}", "args", UNSHARE,
                     "--map-user=" SANDBOX_USER, "--map-group=" SANDBOX_USER, "--",
                     RUNTIME_GUEST_PATH, "0", "0", "env", "cwd", "/", "user", "uid", 0, "gid", 0,
                     "capabilities", "noNewPrivileges", true);
}

static const char *root_of(const struct plan *plan)
{
    return plan->image ? IMAGE_ROOT_FROM_OUTSIDE : "/";
}

/* False if a path is not UTF-8, which JSON cannot carry. */
static bool add_mount(json_t *mounts, const struct plan *plan, const char *source, const char *path,
                      bool writable)
{
    AUTO_FREE char *outside = path_join(root_of(plan), source + 1);
    /* An image may lack a directory, or have a link in its place. */
    AUTO_CLOSE int point = tree_open_point(outside);
    struct stat status;
    if (fstat(point, &status) != 0 || S_ISLNK(status.st_mode))
        return true;
    json_t *options = json_pack("[sss]", "rbind", "rslave", writable ? "rw" : "ro");
    if (writable && plan->strict)
        json_array_append_new(options, json_string("noexec"));
    json_t *mount = json_pack("{ss ss ss so}", "type", "bind", "source", outside, "destination",
                              path, "options", options);
    return json_array_append_new(mounts, mount) == 0;
}

static bool describe_mounts(json_t *mounts, const struct plan *plan)
{
    /* Named one by one, or gVisor would put memory of its own at /tmp and /dev/shm. */
    for (const char *const *path = plan_scratch(plan); *path; path++)
        if ((!plan->image || plan->strict || strcmp(*path, "/tmp") == 0 ||
             strcmp(*path, "/dev/shm") == 0) &&
            !add_mount(mounts, plan, *path, *path, true))
            return false;
    for (size_t i = 0; i < plan->share_count; i++)
        if (!add_mount(mounts, plan, plan->shares[i].target, plan->shares[i].target,
                       plan->shares[i].kind != SHARE_READ_ONLY))
            return false;
    return add_mount(mounts, plan, SETTINGS_BOOT_ID, KERNEL_BOOT_ID, false) &&
           add_mount(mounts, plan, ROOT_EMPTY_DIRECTORY, GVISOR_DIRECTORY, false);
}

static bool write_bundle(const struct plan *plan, struct problem *problem)
{
    json_t *mounts = must_have(json_array());
    json_t *config = must_have(json_pack(
        "{ss ss s{ss sb} so so}", "ociVersion", "1.0.2", "hostname", SANDBOX_USER, "root", "path",
        root_of(plan), "readonly", false, "process", describe_guest(plan), "mounts", mounts));
    if (plan->devices.count)
        json_object_set_new(config, "linux",
                            json_pack("{so}", "devices", describe_devices(&plan->devices)));
    bool described = describe_mounts(mounts, plan);
    bool written = described && json_dump_file(config, GVISOR_DIRECTORY "/config.json", 0) == 0;
    json_decref(config);
    if (!described)
        return problem_set(problem, "gVisor takes only UTF-8 in the paths that it is shown");
    return written || problem_errno(problem, "cannot write gVisor's configuration");
}

static bool write_maps(const struct plan *plan)
{
    const char *users = "/proc/1/uid_map", *groups = "/proc/1/gid_map";
    const struct id_map *map = &plan->user.map;
    if (user_has_range(&plan->user))
        return sysfile_write(AT_FDCWD, users, "0 0 1\n1 1 %u\n", map->users.count - 1) &&
               sysfile_write(AT_FDCWD, groups, "0 0 1\n1 1 %u\n", map->groups.count - 1);
    return sysfile_write(AT_FDCWD, "/proc/1/setgroups", "deny") &&
           sysfile_write(AT_FDCWD, users, "0 %d 1", plan->user.has_root ? 0 : SANDBOX_UID) &&
           sysfile_write(AT_FDCWD, groups, "0 %d 1", plan->user.has_root ? 0 : SANDBOX_GID);
}

/* Only a process that stays outside the new namespace can give it more than one id. */
static bool enter_user_namespace(const struct plan *plan)
{
    int ends[2], status = 1;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t helper = fork();
    if (helper == 0) {
        close(ends[1]);
        _exit(read(ends[0], &status, 1) != 0 || !write_maps(plan));
    }
    bool entered = helper > 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0;
    close(ends[0]);
    close(ends[1]);
    return entered && waitpid(helper, &status, 0) == helper && status == 0;
}

/* Root of a nested user namespace has no say over the network, and cannot undo a mount. Its mounts
 * follow the jail's, so it gets the masks that are made later. */
static bool become_nested_root(const struct plan *plan, struct problem *problem)
{
    prctl(PR_SET_DUMPABLE, 1);
    if (mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) != 0 || !enter_user_namespace(plan))
        return problem_errno(problem, "cannot make a namespace for gVisor");
    if (plan->image && !image_root_enter_outer(problem))
        return false;
    return (mount("tmpfs", GVISOR_DIRECTORY, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
                  "size=16m,mode=0700") == 0 &&
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) ||
           problem_errno(problem, "cannot make a directory for gVisor");
}

static void start(const struct plan *plan, int init_socket, int channel, struct problem *problem)
{
    const char *const argv[] = {
        runsc.path,
        ("--root=" GVISOR_DIRECTORY "/state"),
        "--network=host",
        runsc.has_directfs ? RUNSC_NO_DIRECTFS : "--file-access=exclusive", /* The default. */
        "--overlay2=none",
        "--ignore-cgroups",
        plan->devices.count ? "--nvproxy" : "--debug=false", /* The default. */
        "run",
        ("--bundle=" GVISOR_DIRECTORY),
        SANDBOX_USER,
        NULL,
    };
    coverage_save();
    int listener = -1;
    if (!become_nested_root(plan, problem) || !write_bundle(plan, problem) ||
        (!plan_permits_any_mode(plan) && !confine_runtime(&listener, problem)))
        return;
    init_socket_send(init_socket, json_pack("{ss}", "type", "confined"), &listener, listener >= 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (dup2(channel, STDIN_FILENO) == STDIN_FILENO)
        execve(argv[0], (char **)argv, (char *[]){NULL});
    problem_errno(problem, "cannot run runsc");
}

const struct runtime runtime_gvisor = {
    .name = "gvisor",
    .title = "gVisor",
    .features = RUNTIME_HOST_PROGRAMS | RUNTIME_DEVICES,
    .own_threads = 64,
    .environment = environment,
    .check = check,
    .add_files = add_files,
    .start = start,
    .pause = freezer_pause,
    .resume = freezer_resume,
};
