#include "sandbox/fs/image_files.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_inside(const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC,
                           .resolve = RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS};
    return (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
}

static int open_regular(const char *path, int flags, struct stat *status)
{
    int file = open_inside(path, flags | O_NONBLOCK);
    if (file >= 0 && (fstat(file, status) != 0 || !S_ISREG(status->st_mode))) {
        close_descriptor(&file);
        errno = EINVAL;
    }
    return file;
}

bool image_file_exists(const char *path)
{
    AUTO_CLOSE int file = open_inside(path, O_PATH);
    return file >= 0;
}

bool image_file_read(const char *path, size_t max_bytes, struct buf *out)
{
    struct stat status;
    AUTO_CLOSE int file = open_regular(path, O_RDONLY, &status);
    return file >= 0 && fd_read_all(file, max_bytes, out);
}

static int make_parent(const char *path, uid_t uid, gid_t gid, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    AUTO_FREE char *parent = must_have(strndup(path, slash ? (size_t)(slash - path) : 0));
    return image_file_make_directory(parent[0] ? parent : "/", uid, gid);
}

int image_file_make_directory(const char *path, uid_t uid, gid_t gid)
{
    int directory = open_inside(path, O_PATH | O_DIRECTORY);
    if (directory >= 0 || errno != ENOENT)
        return directory;
    const char *name;
    AUTO_CLOSE int parent = make_parent(path, uid, gid, &name);
    if (parent < 0)
        return -1;
    if (mkdirat(parent, name, 0755) == 0 && (uid || gid) &&
        fchownat(parent, name, uid, gid, AT_SYMLINK_NOFOLLOW) != 0)
        return -1;
    return open_inside(path, O_PATH | O_DIRECTORY);
}

bool image_file_replace(const char *path, struct slice bytes, uid_t uid, gid_t gid)
{
    const char *name;
    AUTO_CLOSE int parent = make_parent(path, uid, gid, &name);
    if (parent < 0 || (unlinkat(parent, name, 0) != 0 && errno != ENOENT))
        return false;
    AUTO_CLOSE int file = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return file >= 0 && fd_write_all(file, bytes) && (!(uid || gid) || fchown(file, uid, gid) == 0);
}

bool image_file_append(const char *path, struct slice bytes, struct buf *seen)
{
    struct stat status;
    AUTO_CLOSE int file = open_regular(path, O_WRONLY | O_APPEND, &status);
    if (file < 0)
        return false;
    char mark[sizeof "<18446744073709551615>"];
    snprintf(mark, sizeof mark, "<%ju>", (uintmax_t)status.st_ino);
    if (strstr(buf_text(seen), mark))
        return true;
    buf_add_text(seen, mark);
    return fd_write_all(file, SLICE("\n")) && fd_write_all(file, bytes);
}
