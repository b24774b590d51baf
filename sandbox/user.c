#include "sandbox/user.h"

#include "base/confine/capabilities.h"
#include "sandbox/sysfile.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/sched.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Reserved and never assigned, so no daemon shares it, as some do with `nobody`. */
enum { SPARE_ID = 65533, PROC_PATH_BYTES = 64 };

static bool is_mapped(const char *map_file, uint64_t id)
{
    char room[SYSFILE_BYTES];
    struct slice text = sysfile_read(AT_FDCWD, map_file, room);
    uint64_t first, outside, count;
    while (slice_to_u64(sysfile_take_word(&text), &first) &&
           slice_to_u64(sysfile_take_word(&text), &outside) &&
           slice_to_u64(sysfile_take_word(&text), &count))
        if (id >= first && id - first < count)
            return true;
    return false;
}

struct host_user user_choose(void)
{
    if (geteuid() == 0 && is_mapped("/proc/self/uid_map", SPARE_ID) &&
        is_mapped("/proc/self/gid_map", SPARE_ID))
        return (struct host_user){.uid = SPARE_ID, .gid = SPARE_ID, .borrowed = true};
    struct stat etc;
    bool owns_system = stat("/etc", &etc) == 0 && etc.st_uid == geteuid() && geteuid() != 65534;
    return (struct host_user){.uid = geteuid(), .gid = getegid(), .owns_system = owns_system};
}

struct host_user user_with_root(const struct id_map *map)
{
    return (struct host_user){.uid = map->users.root,
                              .gid = map->groups.root,
                              .borrowed = map->users.root != geteuid(),
                              .has_root = true,
                              .map = *map};
}

static bool setting_is(const char *path, const char *value)
{
    char room[SYSFILE_BYTES];
    return sysfile_has_word(sysfile_read(AT_FDCWD, path, room), value);
}

static bool add_fix(struct problem *problem, const char *fix)
{
    struct problem cause = *problem;
    return problem_set(problem, "%s; %s", cause.text, fix);
}

bool user_explain_restriction(struct problem *problem)
{
    if (geteuid() != 0 && setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        return add_fix(problem,
                       "AppArmor restricts user namespaces here: copy yett's deploy/apparmor/yett "
                       "to /etc/apparmor.d and run `sudo apparmor_parser -r /etc/apparmor.d/yett`");
    return false;
}

static void explain_fork(struct problem *problem, int error)
{
    if (error == ENOSPC)
        add_fix(problem, "user namespaces are off or used up: raise user.max_user_namespaces, and "
                         "the other user.max_*_namespaces, with sysctl");
    else if (error == EPERM && setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        add_fix(problem, "run `sudo sysctl kernel.unprivileged_userns_clone=1`");
    else if (error == EPERM || error == EACCES)
        add_fix(problem, "user namespaces are restricted here: in a container, allow them in its "
                         "seccomp profile; under AppArmor (Ubuntu 24.04), load yett's "
                         "deploy/apparmor/yett; `yett doctor` says more");
}

pid_t user_fork(unsigned long namespaces, struct problem *problem)
{
    /* Not clone3, which the seccomp profiles of container runtimes refuse. */
    pid_t pid = (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid < 0) {
        int error = errno;
        problem_errno(problem, "cannot make the sandbox's namespaces");
        explain_fork(problem, error);
    }
    return pid;
}

pid_t user_fork_into(unsigned long namespaces, int cgroup)
{
    struct clone_args arguments = {.flags = namespaces | CLONE_INTO_CGROUP,
                                   .exit_signal = SIGCHLD,
                                   .cgroup = (uint64_t)cgroup};
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

static int open_process(pid_t pid)
{
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d", pid);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool user_map(const struct host_user *user, pid_t child, struct problem *problem)
{
    if (user->has_root)
        return id_map_apply(&user->map, child, problem) || user_explain_restriction(problem);
    AUTO_CLOSE int process = open_process(child);
    /* With root mapped too, the system's files show their true owner, which ssh insists on. */
    const char *root = user->borrowed ? "0 0 1\n" : "";
    if ((user->borrowed || sysfile_write(process, "setgroups", "deny")) &&
        sysfile_write(process, "uid_map", "%s%d %u 1\n", root, SANDBOX_UID, user->uid) &&
        sysfile_write(process, "gid_map", "%s%d %u 1\n", root, SANDBOX_GID, user->gid))
        return true;
    problem_errno(problem, "cannot give the sandbox its user");
    return user_explain_restriction(problem);
}

int user_open_namespace(pid_t child)
{
    AUTO_CLOSE int process = open_process(child);
    return openat(process, "ns/user", O_RDONLY | O_CLOEXEC);
}

pid_t user_fork_for_files(int user_namespace)
{
    pid_t parent = getpid(), pid = fork();
    if (pid == 0 && ((geteuid() != 0 && setns(user_namespace, CLONE_NEWUSER) != 0) ||
                     prctl(PR_SET_DUMPABLE, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 ||
                     getppid() != parent))
        _exit(EXIT_FAILURE);
    return pid;
}

/* The sandbox's other ids are stored as they are, until sandbox/fs/owners.h gives the files back.
 */
static bool write_mapping(int process, const char *name, uint32_t owner, uint32_t id,
                          const struct id_range *others)
{
    if (others->count <= 1)
        return sysfile_write(process, name, "%u %u 1\n", owner, id);
    return sysfile_write(process, name, "%u %u 1\n%u %u %u\n", owner, id, others->first,
                         others->first, others->count - 1);
}

/* A user namespace that exists only to describe a mapping. */
static int open_mapping(const struct host_user *user, uid_t owner, gid_t group)
{
    struct problem ignored;
    pid_t holder = user_fork(CLONE_NEWUSER, &ignored);
    if (holder < 0)
        return -1;
    if (holder == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
        _exit(0);
    }
    AUTO_CLOSE int process = open_process(holder);
    bool mapped = write_mapping(process, "uid_map", owner, user->uid, &user->map.users) &&
                  write_mapping(process, "gid_map", group, user->gid, &user->map.groups);
    int mapping = mapped ? openat(process, "ns/user", O_RDONLY | O_CLOEXEC) : -1;
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    return mapping;
}

bool user_idmap_tree(const struct host_user *user, int tree, uid_t owner, gid_t group)
{
    AUTO_CLOSE int mapping = open_mapping(user, owner, group);
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)mapping};
    return mapping >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
                                         sizeof attributes) == 0;
}

void user_act_as(const struct host_user *user, uid_t uid, gid_t gid)
{
    if (!user->borrowed || user->has_root)
        return;
    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP);
    setfsgid(gid);
    setfsuid(uid);
}

bool user_become(const struct host_user *user, struct problem *problem)
{
    /* An ordinary user with one id cannot drop its groups. */
    if (user->has_root)
        return ((setgroups(0, NULL) == 0 || !user->borrowed) && setresgid(0, 0, 0) == 0 &&
                setresuid(0, 0, 0) == 0) ||
               problem_errno(problem, "cannot become the sandbox's root");
    if (!user->borrowed)
        return true;
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) != 0 || setgroups(0, NULL) != 0 ||
        setresgid(SANDBOX_GID, SANDBOX_GID, SANDBOX_GID) != 0 ||
        setresuid(SANDBOX_UID, SANDBOX_UID, SANDBOX_UID) != 0)
        return problem_errno(problem, "cannot become the sandbox's user");
    return true;
}

bool user_keep_capabilities(uint64_t mask, struct problem *problem)
{
    return (capabilities_bound(0) && capabilities_keep(mask) && capabilities_forbid_gain()) ||
           problem_errno(problem, "cannot drop privileges");
}
