#include "sandbox/git/renames.h"

#include "base/clock.h"
#include "sandbox/git/files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PROC_PATH_BYTES = 64, MOST_SAID = 5 };

static bool is_mount_point(int directory, const char *name)
{
    struct statx status;
    return statx(directory, name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Moves an entry. A directory that cannot be renamed, or is there already, goes entry by entry. The
 * kernel stops the renaming of a mount point only from inside its namespace, hence the check. */
static bool move(int from, const char *old, int to, const char *new, int64_t deadline_ms, int depth)
{
    errno = EBUSY;
    if (is_mount_point(from, old) || is_mount_point(to, new))
        return false;
    if (renameat2(from, old, to, new, RENAME_NOREPLACE) == 0)
        return true;
    if ((errno != EXDEV && errno != EEXIST) || depth > RENAMES_MAX_DEPTH)
        return false;
    AUTO_BUF struct buf names = {0};
    AUTO_CLOSE int source = git_open_directory(from, old);
    struct stat status;
    if (source < 0 || fstat(source, &status) != 0 ||
        !git_list_directory(source, "", DT_UNKNOWN, &names))
        return false;
    bool made = mkdirat(to, new, S_IRWXU) == 0;
    AUTO_CLOSE int target = made || errno == EEXIST ? git_open_directory(to, new) : -1;
    if (target < 0)
        return false;
    EACH_TEXT (name, &names) {
        errno = ETIME;
        if (clock_ms() > deadline_ms ||
            !move(source, name.at, target, name.at, deadline_ms, depth + 1))
            return false;
    }
    return (!made || fchmod(target, status.st_mode & (S_ISVTX | 0777)) == 0) &&
           unlinkat(from, old, AT_REMOVEDIR) == 0;
}

/* There and back. On a failure, the way back undoes what was done. */
static bool rebuild(int parent, const char *name)
{
    char aside[NAME_MAX];
    uint64_t tag;
    random_fill(&tag, sizeof tag);
    snprintf(aside, sizeof aside, ".yett-moving-%016llx", (unsigned long long)tag);
    bool moved = move(parent, name, parent, aside, clock_ms() + RENAMES_MAX_MS, 0);
    int error = errno;
    if (git_exists(parent, aside) &&
        !move(parent, aside, parent, name, clock_ms() + RENAMES_MAX_MS, 0))
        say("some files of %s are left in %s beside it: %s", name, aside, strerror(errno));
    errno = error;
    return moved;
}

static int open_inside(int root, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    return (int)syscall(SYS_openat2, root, path, &how, sizeof how);
}

static bool read_link(const char *link, char target[PATH_MAX])
{
    ssize_t len = readlink(link, target, PATH_MAX - 1);
    target[GREATER(len, 0)] = '\0';
    return target[0] == '/';
}

/* Whether the entry is a directory of the workspace's overlay that the host has too. */
static bool may_be_lower(const struct plan *plan, int root, int parent, const char *name,
                         char whole[PATH_MAX])
{
    char link[PROC_PATH_BYTES], directory[PATH_MAX];
    struct stat status, workspace, lower;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(status.st_mode))
        return false;
    AUTO_CLOSE int top = open_inside(root, plan->workspace);
    snprintf(link, sizeof link, "/proc/self/fd/%d", parent);
    return fstat(top, &workspace) == 0 && workspace.st_dev == status.st_dev &&
           read_link(link, directory) && path_beneath(directory, plan->workspace) &&
           lstat(git_join(whole, directory, name), &lower) == 0 && S_ISDIR(lower.st_mode);
}

void renames_prepare(const struct plan *plan, pid_t process, int directory, const char *path)
{
    static unsigned said;
    char link[PROC_PATH_BYTES], start[PATH_MAX] = "", whole[PATH_MAX], shown[PATH_MAX];
    if (directory == AT_FDCWD)
        snprintf(link, sizeof link, "/proc/%d/cwd", process);
    else
        snprintf(link, sizeof link, "/proc/%d/fd/%d", process, directory);
    if (path[0] != '/' && !read_link(link, start))
        return;
    git_join(whole, start, path);
    while (whole[0] && whole[1] && slice_ends(slice_of(whole), SLICE("/")))
        *strrchr(whole, '/') = '\0';
    char *name = strrchr(whole, '/');
    if (!name || !name[1] || strcmp(name, "/.") == 0 || strcmp(name, "/..") == 0)
        return;
    *name++ = '\0';
    snprintf(link, sizeof link, "/proc/%d/root", process);
    AUTO_CLOSE int root = open(link, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int parent = root < 0 ? -1 : open_inside(root, whole);
    if (parent < 0 || !may_be_lower(plan, root, parent, name, shown))
        return;
    int gid = setfsgid(plan->user.gid), uid = setfsuid(plan->user.uid);
    if (!rebuild(parent, name) && said++ < MOST_SAID)
        say("%s cannot be renamed in a copy-on-write workspace (%s); use `mv`, or DIR:rw", shown,
            strerror(errno));
    setfsuid((uid_t)uid);
    setfsgid((gid_t)gid);
}
