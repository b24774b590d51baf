#include "sandbox/git/files.h"

#include "base/file.h"
#include "base/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LOCK_RETRY_MS = 20, BLOCK_BYTES = 512, LEAST_FILE_BYTES = 4 * KIB };

void git_list_add(struct buf *list, const char *text)
{
    buf_printf(list, "%s%c", text, '\0');
    must_have(list->failed ? NULL : list);
}

bool git_list_has(const struct buf *list, const char *text)
{
    EACH_TEXT (item, list)
        if (strcmp(item.at, text) == 0)
            return true;
    return false;
}

const char *git_join(char out[PATH_MAX], const char *first, const char *second)
{
    if (snprintf(out, PATH_MAX, "%s%s%s", first, first[0] && second[0] ? "/" : "", second) >=
        PATH_MAX)
        memset(out, 'x', PATH_MAX - 1);
    return out;
}

static int open_beneath(int directory, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC),
                           .resolve =
                               RESOLVE_NO_SYMLINKS | (directory == AT_FDCWD ? 0 : RESOLVE_BENEATH)};
    return (int)syscall(SYS_openat2, directory, path[0] ? path : ".", &how, sizeof how);
}

int git_open_directory(int directory, const char *path)
{
    return open_beneath(directory, path, O_RDONLY | O_DIRECTORY);
}

static int open_regular(int directory, const char *path, int flags)
{
    int fd = open_beneath(directory, path, flags | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd >= 0 && (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))) {
        close_descriptor(&fd);
        errno = EISDIR;
    }
    return fd;
}

int git_open_file(int directory, const char *path)
{
    return open_regular(directory, path, O_RDONLY);
}

bool git_exists(int directory, const char *path)
{
    AUTO_CLOSE int fd = open_beneath(directory, path, O_PATH | O_NOFOLLOW);
    return fd >= 0 || (errno != ENOENT && errno != ENOTDIR);
}

/* Gives `fd` the parent's owner, and those of the parent's permissions that are in `most`. */
static void inherit(int fd, int parent, mode_t most)
{
    struct stat status;
    if (fstat(parent, &status) != 0)
        return;
    /* File systems that have no owners or modes refuse these, and need neither. */
    if (geteuid() != 0 || fchown(fd, status.st_uid, status.st_gid) == 0)
        fchmod(fd, status.st_mode & most);
}

int git_make_directory(int directory, const char *path)
{
    int fd = git_open_directory(directory, path);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    fd = git_open_directory(directory, path[0] == '/' ? "/" : "");
    for (struct slice rest = slice_after(slice_of(path), path[0] == '/'); rest.len && fd >= 0;) {
        char name[NAME_MAX + 1];
        AUTO_CLOSE int parent = fd;
        errno = ENAMETOOLONG;
        if (!slice_to_text(slice_take_item(&rest, '/'), name, sizeof name))
            return -1;
        bool made = mkdirat(parent, name, 0700) == 0;
        if (!made && errno != EEXIST)
            return -1;
        fd = git_open_directory(parent, name);
        if (made && fd >= 0)
            inherit(fd, parent, S_ISGID | 0775);
    }
    return fd;
}

static int open_parent(int directory, const char *path, bool make, const char **name)
{
    char parent[PATH_MAX];
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    snprintf(parent, sizeof parent, "%.*s", slash ? (int)(slash - path) : 0, path);
    return make ? git_make_directory(directory, parent) : git_open_directory(directory, parent);
}

bool git_list_directory(int directory, const char *path, unsigned char type, struct buf *names)
{
    int fd = git_open_directory(directory, path);
    if (fd < 0)
        return false;
    DIR *stream = must_have(fdopendir(fd));
    for (struct dirent *entry; names->len < GIT_FILE_MAX_BYTES && (entry = readdir(stream));) {
        struct stat status;
        unsigned char found = entry->d_type;
        if (found == DT_UNKNOWN && fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            found = (unsigned char)IFTODT(status.st_mode);
        if ((type == DT_UNKNOWN || found == type) && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0)
            git_list_add(names, entry->d_name);
    }
    closedir(stream);
    errno = EFBIG;
    return names->len < GIT_FILE_MAX_BYTES;
}

bool git_read(int directory, const char *path, struct buf *content)
{
    AUTO_CLOSE int fd = git_open_file(directory, path);
    return fd >= 0 && fd_read_all(fd, GIT_FILE_MAX_BYTES, content);
}

bool git_read_if_present(int directory, const char *path, struct buf *content)
{
    return git_read(directory, path, content) || errno == ENOENT || errno == ENOTDIR ||
           errno == EISDIR;
}

bool git_write(int directory, const char *path, struct slice content)
{
    const char *name;
    AUTO_CLOSE int parent = open_parent(directory, path, true, &name);
    if (parent < 0)
        return false;
    CLEANUP(replacement_close) struct replacement file;
    if (!replacement_open(&file, parent, 0600))
        return false;
    struct stat old;
    bool replaces = fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    inherit(file.fd, parent, 0664 & (replaces ? old.st_mode | S_IRUSR | S_IWUSR : 0664));
    if (replaces && S_ISDIR(old.st_mode))
        unlinkat(parent, name, AT_REMOVEDIR);
    return fd_write_all(file.fd, content) && replacement_commit(&file, name);
}

bool git_append(int directory, const char *path, struct slice content)
{
    AUTO_CLOSE int fd = open_regular(directory, path, O_WRONLY | O_APPEND);
    return fd >= 0 ? fd_write_all(fd, content)
                   : errno == ENOENT && git_write(directory, path, content);
}

static bool unlink_beneath(int directory, const char *path, int flags)
{
    const char *name;
    AUTO_CLOSE int parent = open_parent(directory, path, false, &name);
    return parent >= 0 && unlinkat(parent, name, flags) == 0;
}

bool git_remove(int directory, const char *path)
{
    if (!unlink_beneath(directory, path, 0))
        return errno == ENOENT || errno == ENOTDIR || errno == EISDIR;
    char parent[PATH_MAX];
    git_join(parent, path, "");
    for (char *slash; (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        if (strchr(parent, '/') == strrchr(parent, '/') ||
            !unlink_beneath(directory, parent, AT_REMOVEDIR))
            break;
    }
    return true;
}

static bool copy_file(int from, int to, const char *name)
{
    AUTO_CLOSE int source = git_open_file(from, name);
    struct stat status;
    if (source < 0 || fstat(source, &status) != 0)
        return errno == ENOENT;
    CLEANUP(replacement_close) struct replacement file;
    if (!replacement_open(&file, to, 0600))
        return false;
    inherit(file.fd, to, (status.st_mode & S_IXUSR ? 0111 : 0) | 0444 | (status.st_mode & 0220));
    ssize_t sent;
    while ((sent = sendfile(file.fd, source, NULL, GIT_FILE_MAX_BYTES)) > 0)
        continue;
    /* Git compares an index's time with those of the files in it. */
    return sent == 0 &&
           futimens(file.fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0 &&
           replacement_commit(&file, name);
}

static bool copy_link(int from, int to, const char *name)
{
    char target[PATH_MAX] = {0};
    struct stat parent;
    return readlinkat(from, name, target, sizeof target - 1) > 0 &&
           symlinkat(target, to, name) == 0 && fstat(to, &parent) == 0 &&
           (geteuid() != 0 ||
            fchownat(to, name, parent.st_uid, parent.st_gid, AT_SYMLINK_NOFOLLOW) == 0);
}

static bool copy_entry(int from, int to, const char *name, enum git_copy kind, int depth)
{
    struct stat status;
    if (kind == GIT_COPY_NO_LOCKS && slice_ends(slice_of(name), SLICE(".lock")))
        return true;
    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT;
    if (!S_ISDIR(status.st_mode)) {
        if (git_exists(to, name))
            return true;
        return S_ISLNK(status.st_mode) ? copy_link(from, to, name)
                                       : !S_ISREG(status.st_mode) || copy_file(from, to, name);
    }
    AUTO_BUF struct buf names = {0};
    AUTO_CLOSE int source = git_open_directory(from, name);
    if (source < 0 || !git_list_directory(source, "", DT_UNKNOWN, &names))
        return errno == ENOENT;
    errno = ELOOP;
    AUTO_CLOSE int target = depth < GIT_MAX_DEPTH ? git_make_directory(to, name) : -1;
    if (target < 0)
        return false;
    EACH_TEXT (child, &names)
        if (!copy_entry(source, target, child.at, kind, depth + 1))
            return false;
    return true;
}

bool git_copy(int from, int to, const char *name, enum git_copy kind)
{
    return copy_entry(from, to, name, kind, 0);
}

static bool measure(int directory, const char *path, int depth, uint64_t *bytes)
{
    AUTO_BUF struct buf names = {0};
    AUTO_CLOSE int fd = git_open_directory(directory, path);
    if (fd < 0 || !git_list_directory(fd, "", DT_UNKNOWN, &names))
        return errno == ENOENT;
    EACH_TEXT (name, &names) {
        struct stat status;
        if (fstatat(fd, name.at, &status, AT_SYMLINK_NOFOLLOW) != 0) {
            if (errno != ENOENT)
                return false;
            continue;
        }
        *bytes += GREATER((uint64_t)status.st_blocks * BLOCK_BYTES, LEAST_FILE_BYTES);
        if (S_ISDIR(status.st_mode) &&
            (depth == GIT_MAX_DEPTH || !measure(fd, name.at, depth + 1, bytes)))
            return false;
    }
    return true;
}

uint64_t git_measure(int directory)
{
    uint64_t bytes = 0;
    return measure(directory, "", 0, &bytes) ? bytes : UINT64_MAX;
}

static bool try_lock(int directory, const char *path, const char *owner)
{
    const char *name;
    char holder[PATH_MAX] = {0};
    AUTO_CLOSE int parent = open_parent(directory, path, true, &name);
    if (parent < 0 || symlinkat(owner, parent, name) == 0)
        return parent >= 0;
    if (errno != EEXIST) /* The file system may have no links. */
        return mknodat(parent, name, S_IFREG | 0600, 0) == 0;
    bool own = readlinkat(parent, name, holder, sizeof holder - 1) > 0 && !strcmp(holder, owner);
    errno = EEXIST;
    return own;
}

bool git_lock(struct git_lock *lock, int directory, const char *path, const char *owner)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.lock", path);
    for (int waited = 0; !try_lock(directory, name, owner); waited += LOCK_RETRY_MS) {
        if (errno != EEXIST || waited >= GIT_LOCK_WAIT_MS)
            return false;
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    lock->directory = directory;
    git_join(lock->path, name, "");
    return true;
}

void git_unlock(struct git_lock *lock)
{
    int error = errno;
    if (lock->path[0] && git_remove(lock->directory, lock->path))
        lock->path[0] = '\0';
    errno = error;
}
