#include "sandbox/fs/root.h"

#include "sandbox/fs/copy_on_write.h"
#include "sandbox/fs/image_root.h"
#include "sandbox/fs/open_root.h"
#include "sandbox/fs/tree.h"
#include "sandbox/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Any directory that every host has would do: the new root rests there until the pivot. */
#define STAGE "/proc"
enum { BYTES_A_FILE = 4 * KIB, SPARE_FILES = 1024, OPTIONS_BYTES = 160, MOST_HOST_PARTS = 32 };

static const char *const devices[] = {
    "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty",
};

static const char *const links[][2] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},          {"/var/run", "/run"},
};

static const struct {
    const char *path;
    mode_t mode;
} directories[] = {
    {"/dev", 0755},
    {"/dev/pts", 0755},
    {"/dev/shm", 01777},
    {"/proc", 0755},
    {"/tmp", 01777},
    {"/var", 0755},
    {"/var/tmp", 01777},
    {"/home", 0755},
    {SANDBOX_HOME, 0700},
    {SANDBOX_WORKSPACE, 0755},
    {"/run", 0755},
    {SANDBOX_OWN_DIRECTORY, 0755},
    {ROOT_EMPTY_DIRECTORY, 0755},
    {ROOT_SHUT_DIRECTORY, 0},
    {ROOT_PIN_DIRECTORY, 0},
};

/* What is taken from the host while that is in view. */
struct host_parts {
    struct {
        const char *path;
        int tree;
    } parts[MOST_HOST_PARTS];
    size_t count;
};

unsigned root_writable_attributes(const struct plan *plan)
{
    return TREE_WRITABLE | (plan->strict ? MOUNT_ATTR_NOEXEC : 0);
}

static const char *const *host_paths(const struct plan *plan)
{
    static const char *const for_image[] = {"/sys/devices/system/cpu", NULL};
    static const char *const for_runtime[] = {"/sys/devices/system/cpu",
                                              "/usr",
                                              "/bin",
                                              "/sbin",
                                              "/lib",
                                              "/lib64",
                                              "/nix/store",
                                              "/etc/ld.so.cache",
                                              "/etc/alternatives",
                                              NULL};
    if (!plan->image)
        return plan_system_paths;
    return plan->runtime->features & RUNTIME_HOST_PROGRAMS ? for_runtime : for_image;
}

bool root_shows_runtime(const struct plan *plan, const char *host_path)
{
    for (const char *const *path = host_paths(plan); *path; path++)
        if (path_beneath(host_path, *path))
            return true;
    return false;
}

static bool copy_share(const struct plan *plan, struct share *share, struct problem *problem)
{
    AUTO_CLOSE int source = tree_open_point(share->source);
    uint64_t attributes =
        share->kind == SHARE_WRITABLE ? root_writable_attributes(plan) : TREE_READ_ONLY;
    share->tree = source < 0 ? -1 : tree_copy(source, "", attributes);
    return share->tree >= 0 || problem_errno(problem, "cannot mount %s", share->source);
}

static bool idmap_share(const struct plan *plan, struct share *share, struct problem *problem)
{
    struct stat status;
    if (!copy_share(plan, share, problem) || fstat(share->tree, &status) != 0)
        return false;
    share->owner = status.st_uid;
    share->group = status.st_gid;
    /* What anyone may read is not idmapped, so that root's private files in it stay private. */
    if (share->kind == SHARE_READ_ONLY && (status.st_mode & S_IROTH))
        return true;
    if (status.st_uid == plan->user.uid && status.st_gid == plan->user.gid)
        return true;
    return user_idmap_tree(&plan->user, share->tree, status.st_uid, status.st_gid) ||
           (status.st_mode & S_IWOTH) ||
           problem_errno(problem,
                         "cannot give %s to the sandbox's user, which takes idmapped mounts (run "
                         "yett as its owner, or move it to ext4, XFS or Btrfs)",
                         share->source);
}

bool root_idmap_shares(struct plan *plan, struct problem *problem)
{
    if (!plan->user.borrowed)
        return true;
    for (size_t i = 0; i < plan->share_count; i++)
        if (!idmap_share(plan, &plan->shares[i], problem))
            return false;
    return !plan->kept.source || idmap_share(plan, &plan->kept, problem);
}

static void keep_part(struct host_parts *host, const char *path, int tree)
{
    INVARIANT(host->count < MOST_HOST_PARTS);
    host->parts[host->count].path = path;
    host->parts[host->count++].tree = tree;
}

/* The caller's terminal, under a name that ttyname can find. */
static void take_console(struct host_parts *host)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        char name[PATH_MAX];
        int tree =
            ttyname_r(fd, name, sizeof name) ? -1 : tree_copy(AT_FDCWD, name, MOUNT_ATTR_RDONLY);
        if (tree >= 0) {
            keep_part(host, "/dev/console", tree);
            return;
        }
    }
}

static bool take_from_host(struct plan *plan, int root, struct host_parts *host,
                           struct problem *problem)
{
    for (const char *const *path = host_paths(plan); *path; path++) {
        char link[PATH_MAX] = {0};
        bool at_top = !strchr(*path + 1, '/');
        if (at_top && readlink(*path, link, sizeof link - 1) > 0 &&
            path_beneath(link + (link[0] == '/'), "usr")) {
            if (symlinkat(link, root, *path + 1) != 0)
                return problem_errno(problem, "cannot link %s", *path);
            continue;
        }
        int tree = tree_copy(AT_FDCWD, *path, TREE_READ_ONLY);
        if (tree >= 0)
            keep_part(host, *path, tree);
        else if (errno != ENOENT && errno != EACCES)
            return problem_errno(problem, "cannot mount %s", *path);
    }
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        int tree = tree_copy(AT_FDCWD, devices[i], MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID);
        if (tree < 0)
            return problem_errno(problem, "cannot mount %s", devices[i]);
        keep_part(host, devices[i], tree);
    }
    take_console(host);
    for (size_t i = 0; i < plan->share_count; i++)
        if (plan->shares[i].tree < 0 && !copy_share(plan, &plan->shares[i], problem))
            return false;
    return !plan->kept.source || plan->kept.tree >= 0 || copy_share(plan, &plan->kept, problem);
}

static bool pivot(int root)
{
    return move_mount(root, "", AT_FDCWD, STAGE, MOVE_MOUNT_F_EMPTY_PATH) == 0 &&
           fchdir(root) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
           umount2(".", MNT_DETACH) == 0 && chdir("/") == 0;
}

static bool make_skeleton(const struct plan *plan)
{
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (mkdir(directories[i].path, directories[i].mode) != 0)
            return false;
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i][1], links[i][0]) != 0)
            return false;
    /* No mode stops root, but it cannot open a device here. Anyone may make device 0. */
    bool as_device = plan->user.has_root && (plan->runtime->features & RUNTIME_LINUX);
    return mknod(ROOT_SHUT_FILE, as_device ? S_IFCHR : S_IFREG, 0) == 0;
}

static bool attach_own(const struct plan *plan, struct problem *problem)
{
    const char *const options[] = {"ptmxmode", "0666", "mode", "0620", "max", "256", NULL};
    if (!tree_attach(tree_new("devpts", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC),
                     "/dev/pts"))
        return problem_errno(problem, "cannot mount /dev/pts");
    for (const char *const *path = plan_scratch(plan); *path; path++)
        if ((mkdir(*path, 0755) != 0 && errno != EEXIST) ||
            !tree_attach(tree_copy(AT_FDCWD, *path, root_writable_attributes(plan)), *path))
            return problem_errno(problem, "cannot mount %s", *path);
    return true;
}

/* Where the name that the user gave leads to the share only on the host, a link is left there. */
static void link_alias(const struct share *share)
{
    char parent[PATH_MAX];
    const char *name = strrchr(share->alias, '/');
    if (access(share->alias, F_OK) == 0 || !name[1])
        return;
    snprintf(parent, sizeof parent, "/%.*s", (int)(name - share->alias), share->alias);
    AUTO_CLOSE int directory = tree_make_point(parent, true);
    if (directory < 0 || symlinkat(share->target, directory, name + 1) != 0)
        say("%s is in the sandbox only as %s", share->alias, share->target);
}

static bool attach_shares(struct plan *plan, const struct overlay_directories *layers,
                          struct problem *problem)
{
    for (size_t i = 0; i < plan->share_count; i++) {
        struct share *share = &plan->shares[i];
        int tree = share->tree;
        share->tree = -1;
        if (!tree_attach(tree, share->target))
            return problem_errno(problem, "cannot mount %s", share->source);
        if (share->kind == SHARE_COPY_ON_WRITE && !copy_on_write_mount(plan, share->target, layers))
            return problem_errno(problem,
                                 "cannot make %s copy-on-write, which takes overlayfs "
                                 "and a directory with no mount beneath it (DIR:rw needs "
                                 "neither)",
                                 share->source);
    }
    for (size_t i = 0; i < plan->share_count; i++)
        if (plan->shares[i].alias)
            link_alias(&plan->shares[i]);
    return true;
}

static bool populate(struct plan *plan, struct root *root, const struct host_parts *host, int image,
                     struct problem *problem)
{
    if (!make_skeleton(plan))
        return problem_errno(problem, "cannot lay out the sandbox's root");
    CLEANUP(overlay_directories_close) struct overlay_directories layers = {-1, -1};
    if (plan_copies_on_write(plan)) {
        /* Through a mount of its own, which stays writable when the root is made read-only. */
        AUTO_CLOSE int tree =
            copy_on_write_open(plan, &layers) ? tree_copy(layers.upper, "", 0) : -1;
        root->changes = tree < 0 ? -1 : openat(tree, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (root->changes < 0)
            return problem_errno(problem, "cannot make room for changes to the workspace");
    }
    if (move_mount(root->proc, "", AT_FDCWD, "/proc", MOVE_MOUNT_F_EMPTY_PATH) != 0)
        return problem_errno(problem, "cannot mount /proc");
    for (size_t i = 0; i < host->count; i++)
        if (!tree_attach(host->parts[i].tree, host->parts[i].path))
            return problem_errno(problem, "cannot mount %s", host->parts[i].path);
    if (!attach_own(plan, problem))
        return false;
    if (!plan->spec->workspace &&
        (root->changes = open(SANDBOX_WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return problem_errno(problem, "cannot open " SANDBOX_WORKSPACE);
    return (image < 0 || image_root_enter(plan, image, problem)) &&
           attach_shares(plan, &layers, problem);
}

bool root_enter(struct plan *plan, struct root *root, struct problem *problem)
{
    *root = (struct root){-1, -1};
    AUTO_CLOSE int image = plan->image ? image_root_mount(plan, problem) : -1;
    if (plan->image ? image < 0 : plan->user.has_root && !user_become(&plan->user, problem))
        return false;
    AUTO_CLOSE int store = tree_new("tmpfs", NAMES("mode", "0755"), TREE_WRITABLE);
    if (store < 0) {
        problem_errno(problem, "cannot make the sandbox's root (it takes Linux 5.12)");
        return user_explain_restriction(problem);
    }
    root->proc = tree_new("proc", NAMES(NULL), TREE_WRITABLE | MOUNT_ATTR_NOEXEC);
    if (root->proc < 0)
        return problem_errno(problem, "cannot mount a private /proc (in a container, leave its "
                                      "/proc unmasked: --security-opt systempaths=unconfined)");
    struct host_parts host = {0};
    if (!take_from_host(plan, store, &host, problem))
        return false;
    if (!pivot(store))
        return problem_errno(problem, "cannot enter the sandbox's root");
    return populate(plan, root, &host, image, problem);
}

bool root_make_read_only(const struct plan *plan, struct problem *problem)
{
    const char *store = plan->image ? IMAGE_ROOT_OUTER : "/";
    struct statvfs now;
    if (statvfs(store, &now) != 0)
        return problem_errno(problem, "cannot measure the sandbox's root");
    /* What yett has put there does not count against the sandbox. */
    uint64_t used = (uint64_t)(now.f_blocks - now.f_bfree) * now.f_frsize;
    char options[OPTIONS_BYTES];
    snprintf(options, sizeof options, "size=%" PRIu64 ",nr_inodes=%" PRIu64,
             plan->limits.disk_bytes + used, plan->limits.disk_bytes / BYTES_A_FILE + SPARE_FILES);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    if (mount(NULL, store, NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV, options) != 0 ||
        (open_root_applies(plan)
             ? !open_root_protect_names()
             : mount_setattr(AT_FDCWD, store, 0, &read_only, sizeof read_only) != 0))
        return problem_errno(problem, "cannot limit the sandbox's disk");
    return !plan->image || image_root_finish(plan, problem);
}
