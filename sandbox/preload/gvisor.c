/* Preloaded into the programs of a gVisor sandbox, to make up for what Debian 12's runsc lacks.
 * This is a convenience: no boundary rests on it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

/* It answers EINVAL to AT_NO_AUTOMOUNT, which Debian 12's ls and stat always pass. gVisor has no
 * automounts, so the flag means nothing there. */
int statx(int dirfd, const char *restrict path, int flags, unsigned int mask,
          struct statx *restrict buf)
{
    return (int)syscall(SYS_statx, dirfd, path, flags & ~AT_NO_AUTOMOUNT, mask, buf);
}

/* It has no extended attributes. The API's metadata is in the side files of
 * guest/init/attributes.h instead. */
#define PREFIX "user.e2b."

struct side_file {
    char path[80];
    char list[8192];
    size_t len;
    char *pair; /* The one that was asked for, or NULL. */
};

/* False, with errno as the failed call left it, for any attribute but the API's. */
static int side_file_read(struct side_file *side, const char *path, const char *name)
{
    struct stat status;
    if (errno != ENOTSUP || strncmp(name, PREFIX, strlen(PREFIX)) != 0 || strchr(name, '=') ||
        syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) != 0)
        return 0;
    name += strlen(PREFIX);
    char size[24];
    size_t size_len = (size_t)snprintf(size, sizeof size, "%ld", status.st_size) + 1;
    snprintf(side->path, sizeof side->path, "/dev/shm/.yett-attributes-%lu-%lu", status.st_dev,
             status.st_ino);
    int file = open(side->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = file < 0 ? 0 : read(file, side->list, sizeof side->list);
    if (file >= 0)
        close(file);
    int is_current = got > 0 && !side->list[got - 1] && strcmp(side->list, size) == 0;
    side->len = is_current ? (size_t)got : size_len;
    memcpy(side->list, size, size_len);
    side->pair = NULL;
    for (char *at = side->list + size_len; at < side->list + side->len; at += strlen(at) + 1)
        if (strncmp(at, name, strlen(name)) == 0 && at[strlen(name)] == '=')
            side->pair = at;
    return 1;
}

static int fail(int error)
{
    errno = error;
    return -1;
}

ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
    struct side_file side;
    ssize_t outcome = syscall(SYS_getxattr, path, name, value, size);
    if (outcome >= 0 || !side_file_read(&side, path, name))
        return outcome;
    if (!side.pair)
        return fail(ENODATA);
    const char *found = strchr(side.pair, '=') + 1;
    size_t len = strlen(found);
    if (size && size < len)
        return fail(ERANGE);
    if (size)
        memcpy(value, found, len);
    return (ssize_t)len;
}

int setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    struct side_file side;
    int outcome = (int)syscall(SYS_setxattr, path, name, value, size, flags);
    if (outcome >= 0 || !side_file_read(&side, path, name))
        return outcome;
    if (flags & (side.pair ? XATTR_CREATE : XATTR_REPLACE))
        return fail(side.pair ? EEXIST : ENODATA);
    if (size && memchr(value, 0, size))
        return fail(ENOTSUP);
    if (side.pair) {
        size_t len = strlen(side.pair) + 1;
        side.len -= len;
        memmove(side.pair, side.pair + len, side.len - (size_t)(side.pair - side.list));
    }
    size_t room = sizeof side.list - side.len;
    size_t added = (size_t)snprintf(side.list + side.len, room, "%s=%.*s", name + strlen(PREFIX),
                                    (int)size, size ? (const char *)value : "") +
                   1;
    if (added > room)
        return fail(ENOSPC);
    int file = open(side.path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    if (file < 0)
        return -1;
    ssize_t put = write(file, side.list, side.len + added);
    close(file);
    return put == (ssize_t)(side.len + added) ? 0 : fail(ENOSPC);
}
