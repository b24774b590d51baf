#include "sandbox/confine/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Spelled out where Debian 12's headers are too old to have them. */
enum { VERSION_REFER = 2, VERSION_TRUNCATE = 3, VERSION_SCOPES = 6 };
enum { ACCESS_TRUNCATE = 1 << 14, SCOPE_SIGNAL = 1 << 1 };
struct ruleset_attributes {
    uint64_t filesystem, network, scoped;
};

enum {
    ACCESS_ALL = (ACCESS_TRUNCATE << 1) - 1,
    ACCESS_READ = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR,
    ACCESS_WRITE_FILE = LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE,
    ACCESS_OF_FILES = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE | ACCESS_WRITE_FILE,
};

struct ruleset {
    int fd;
    uint64_t handled;
};

int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version >= VERSION_REFER ? (int)version : 0;
}

bool landlock_scopes_signals(void)
{
    return landlock_version() >= VERSION_SCOPES;
}

static bool allow_open(const struct ruleset *ruleset, int fd, uint64_t access)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    struct landlock_path_beneath_attr rule = {
        .allowed_access =
            access & ruleset->handled & (S_ISDIR(status.st_mode) ? ACCESS_ALL : ACCESS_OF_FILES),
        .parent_fd = fd,
    };
    /* EBADFD is a pipe or a socket, which Landlock leaves alone. */
    return syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 ||
           errno == EBADFD;
}

static bool allow(const struct ruleset *ruleset, const char *path, uint64_t access)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 ? errno == ENOENT || errno == EACCES : allow_open(ruleset, fd, access);
}

/* /dev/stdout opens the caller's file afresh: that may not give more than the descriptor has. */
static bool allow_standard_streams(const struct ruleset *ruleset)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int mode = fcntl(fd, F_GETFL) & O_ACCMODE;
        uint64_t access =
            (mode == O_WRONLY ? 0 : ACCESS_READ) | (mode == O_RDONLY ? 0 : ACCESS_WRITE_FILE);
        if (!allow_open(ruleset, fd, access))
            return false;
    }
    return true;
}

static bool add_rules(const struct ruleset *ruleset, const struct plan *plan)
{
    const uint64_t execute = LANDLOCK_ACCESS_FS_EXECUTE;
    const uint64_t write = ACCESS_ALL & ~(execute | LANDLOCK_ACCESS_FS_MAKE_BLOCK);
    bool ok = allow(ruleset, "/", ACCESS_READ | (plan->strict ? 0 : execute)) &&
              allow(ruleset, "/dev", ACCESS_WRITE_FILE) &&
              allow(ruleset, "/proc", ACCESS_WRITE_FILE) && allow_standard_streams(ruleset);
    for (const char *const *path = plan_scratch_paths; ok && *path; path++)
        ok = allow(ruleset, *path, write);
    for (const char *const *path = plan_system_paths; ok && plan->strict && *path; path++)
        ok = allow(ruleset, *path, execute);
    for (size_t i = 0; ok && i < plan->share_count; i++)
        ok = allow(ruleset, plan->shares[i].target,
                   plan->shares[i].kind == SHARE_READ_ONLY ? execute : write);
    return ok;
}

bool landlock_confine(const struct plan *plan, struct problem *problem)
{
    int version = landlock_version();
    if (!version)
        return true;
    struct ruleset_attributes attributes = {
        .filesystem = version >= VERSION_TRUNCATE ? ACCESS_ALL : ACCESS_ALL & ~ACCESS_TRUNCATE,
        .scoped = version >= VERSION_SCOPES ? SCOPE_SIGNAL : 0,
    };
    AUTO_CLOSE int fd =
        (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    struct ruleset ruleset = {fd, attributes.filesystem};
    return (fd >= 0 && add_rules(&ruleset, plan) &&
            syscall(SYS_landlock_restrict_self, fd, 0) == 0) ||
           problem_errno(problem, "cannot confine the command with Landlock");
}
