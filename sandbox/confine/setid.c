#include "sandbox/confine/setid.h"

#include "base/confine/capabilities.h"
#include "base/file.h"
#include "sandbox/sysfile.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_REFUSED = 255, STATUS_BYTES = 1 * MIB, MOST_GROUPS = 1024, NAME_BYTES = 32 };

/* What follows "\nKEY:\t" in /proc/PID/status. Its first line has a name, in which the kernel
 * escapes newlines. */
static struct slice status_line(struct slice status, const char *key)
{
    struct slice rest = slice_after(status, slice_find(status, slice_of(key)));
    return slice_take_prefix(&rest, slice_of(key)) ? slice_take_item(&rest, '\n') : SLICE("");
}

/* The last of the four is the one for files. */
static bool read_file_id(struct slice line, uint64_t *id)
{
    for (int i = 0; i < 3; i++)
        slice_take_item(&line, '\t');
    return slice_to_u64(line, id);
}

static bool take_groups(struct slice line)
{
    gid_t groups[MOST_GROUPS];
    size_t count = 0;
    for (uint64_t id; count < MOST_GROUPS && slice_to_u64(sysfile_take_word(&line), &id);)
        groups[count++] = (gid_t)id;
    /* Where groups cannot be set, the caller has the supervisor's. */
    return setgroups(count, groups) == 0 || errno == EPERM;
}

static bool take_credentials(struct slice status)
{
    uint64_t uid, gid;
    char capabilities[NAME_BYTES];
    if (!read_file_id(status_line(status, "\nUid:\t"), &uid) ||
        !read_file_id(status_line(status, "\nGid:\t"), &gid) ||
        !slice_to_text(status_line(status, "\nCapEff:\t"), capabilities, sizeof capabilities) ||
        !take_groups(status_line(status, "\nGroups:\t")))
        return false;
    setfsgid((gid_t)gid);
    setfsuid((uid_t)uid);
    return (gid_t)setfsgid((gid_t)-1) == gid && (uid_t)setfsuid((uid_t)-1) == uid &&
           capabilities_keep(strtoull(capabilities, NULL, 16));
}

static int open_descriptor(int process, int number)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "fd/%d", number);
    int file = openat(process, number == AT_FDCWD ? "cwd" : name, O_PATH | O_CLOEXEC);
    if (file < 0 && errno == ENOENT)
        errno = EBADF;
    return file;
}

/* The C library changes a file that it has open, and will not follow a link to, by this name. */
static struct setid_call without_own_descriptors(struct setid_call call)
{
    struct slice path = slice_of(call.path);
    uint64_t number;
    if (slice_take_prefix(&path, SLICE("/proc/self/fd/")) && slice_to_u64(path, &number) &&
        number <= INT_MAX) {
        call.directory = (int)number;
        call.path = NULL;
    }
    return call;
}

/* Leaves this process with the caller's root and credentials. */
static int open_as_caller(const struct setid_call *call)
{
    if (geteuid() == 0)
        setgroups(0, NULL);
    int user = openat(call->process, "ns/user", O_RDONLY | O_CLOEXEC);
    if (user < 0 || setns(user, CLONE_NEWUSER) != 0)
        return -1;
    bool is_absolute = call->path && call->path[0] == '/';
    int start = open_descriptor(call->process, is_absolute ? AT_FDCWD : call->directory);
    if (start < 0)
        return -1;
    int root = openat(call->process, "root", O_PATH | O_CLOEXEC);
    struct buf status = {0};
    if (!fd_read_all(openat(call->process, "status", O_RDONLY | O_CLOEXEC), STATUS_BYTES,
                     &status) ||
        fchdir(root) != 0 || chroot(".") != 0 || !take_credentials(buf_slice(&status))) {
        errno = EPERM;
        return -1;
    }
    struct open_how how = {.flags = O_PATH | (call->follows ? 0 : O_NOFOLLOW),
                           .resolve = RESOLVE_NO_MAGICLINKS};
    return call->path ? (int)syscall(SYS_openat2, start, call->path, &how, sizeof how) : start;
}

/* The process ends at once, so nothing is closed. */
static int change_in_child(struct setid_call call, dev_t free_device)
{
    int own = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int file = own < 0 ? -1 : open_as_caller(&call);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0)
        return errno;
    if (S_ISLNK(status.st_mode))
        return EOPNOTSUPP;
    if (!(free_device && status.st_dev == free_device) &&
        !(S_ISDIR(status.st_mode) && !(call.mode & S_ISUID)))
        return EXIT_REFUSED;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%d", file);
    return fchmodat(own, name, call.mode, 0) == 0 ? 0 : errno;
}

int setid_change_mode(const struct setid_call *call, dev_t free_device)
{
    pid_t child = fork();
    if (child == 0)
        _exit(change_in_child(without_own_descriptors(*call), free_device));
    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child || !WIFEXITED(status))
        return EIO;
    return WEXITSTATUS(status) == EXIT_REFUSED ? SETID_REFUSED : WEXITSTATUS(status);
}
