#include "base/confine/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Spelled out because Debian 12's headers are too old to have them. */
enum { ACCESS_REFER = 1 << 13, SCOPE_SIGNAL = 1 << 1 };
struct ruleset_attributes {
    uint64_t filesystem, network, scoped;
};

/* The kernel refuses any other right on what is not a directory. */
enum { ACCESS_OF_FILES = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_EXECUTE | LANDLOCK_WRITE_FILE };

int landlock_abi(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return abi > 0 ? (int)abi : 0;
}

bool landlock_open(struct landlock *ruleset)
{
    int abi = landlock_abi();
    struct ruleset_attributes attributes = {
        .filesystem = LANDLOCK_ALL & ~(abi < LANDLOCK_ABI_REFER ? ACCESS_REFER : 0) &
                      ~(abi < LANDLOCK_ABI_TRUNCATE ? LANDLOCK_TRUNCATE : 0),
        .scoped = abi >= LANDLOCK_ABI_SCOPES ? SCOPE_SIGNAL : 0,
    };
    ruleset->handled = attributes.filesystem;
    ruleset->fd = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    return ruleset->fd >= 0;
}

void landlock_close(struct landlock *ruleset)
{
    close_descriptor(&ruleset->fd);
}

bool landlock_allow_fd(const struct landlock *ruleset, int fd, uint64_t access)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    struct landlock_path_beneath_attr rule = {
        .allowed_access =
            access & ruleset->handled & (S_ISDIR(status.st_mode) ? LANDLOCK_ALL : ACCESS_OF_FILES),
        .parent_fd = fd,
    };
    /* EBADFD is a pipe or a socket, which Landlock does not restrict. */
    return syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 ||
           errno == EBADFD;
}

bool landlock_allow(const struct landlock *ruleset, const char *path, uint64_t access)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || errno == EACCES || errno == ENOTDIR || errno == ELOOP;
    return landlock_allow_fd(ruleset, fd, access);
}

bool landlock_enforce(const struct landlock *ruleset)
{
    return syscall(SYS_landlock_restrict_self, ruleset->fd, 0) == 0;
}
