#include "base/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FD_PATH_BYTES = 32 };

static const char *name_draft(char name[REPLACE_DRAFT_NAME_BYTES])
{
    uint64_t number;
    random_fill(&number, sizeof number);
    snprintf(name, REPLACE_DRAFT_NAME_BYTES, ".yett-draft-%016" PRIx64, number);
    return name;
}

/* Returns false, for a caller that has failed. */
static bool discard(int directory, const char *draft, int flags)
{
    int cause = errno;
    unlinkat(directory, draft, flags);
    errno = cause;
    return false;
}

bool replacement_open(struct replacement *file, int directory, mode_t mode)
{
    *file = (struct replacement){.directory = directory};
    file->fd = openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (file->fd < 0 && errno == EOPNOTSUPP)
        file->fd = openat(directory, name_draft(file->draft),
                          O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    return file->fd >= 0;
}

/* By way of /proc, since AT_EMPTY_PATH needs a capability before Linux 6.10. */
static bool link_as(const struct replacement *file, const char *name)
{
    char path[FD_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    return linkat(AT_FDCWD, path, file->directory, name, AT_SYMLINK_FOLLOW) == 0;
}

bool replacement_commit(struct replacement *file, const char *name)
{
    bool unnamed = !file->draft[0];
    if (unnamed && link_as(file, name))
        return true;
    /* Some file systems report a full disk only at fsync. */
    if ((unnamed && errno != EEXIST) || fsync(file->fd) != 0 ||
        (unnamed && !link_as(file, name_draft(file->draft))) ||
        renameat(file->directory, file->draft, file->directory, name) != 0)
        return false;
    file->draft[0] = '\0';
    return true;
}

void replacement_close(struct replacement *file)
{
    int cause = errno;
    close_descriptor(&file->fd);
    if (file->draft[0])
        unlinkat(file->directory, file->draft, 0);
    file->draft[0] = '\0';
    errno = cause;
}

bool replace_with_link(int directory, const char *name, const char *target)
{
    char draft[REPLACE_DRAFT_NAME_BYTES];
    return symlinkat(target, directory, name_draft(draft)) == 0 &&
           (renameat(directory, draft, directory, name) == 0 || discard(directory, draft, 0));
}

bool replace_with_directory(int directory, const char *name, mode_t mode)
{
    struct stat status;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return mkdirat(directory, name, mode) == 0;
    if (S_ISDIR(status.st_mode))
        return true;
    char draft[REPLACE_DRAFT_NAME_BYTES];
    if (mkdirat(directory, name_draft(draft), mode) != 0)
        return false;
    if (renameat2(directory, draft, directory, name, RENAME_EXCHANGE) == 0)
        return unlinkat(directory, draft, 0) == 0;
    /* A file system that cannot exchange, such as NFS, has no entry for a moment. */
    return (errno == EINVAL && unlinkat(directory, name, 0) == 0 &&
            renameat(directory, draft, directory, name) == 0) ||
           discard(directory, draft, AT_REMOVEDIR);
}
