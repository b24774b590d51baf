#include "guest/init/files.h"

#include "base/file.h"
#include "guest/init/attributes.h"
#include "guest/init/entry.h"
#include "guest/init/watch.h"
#include "guest/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static bool copy_bytes(int from, int to, uint64_t most)
{
    AUTO_FREE char *bytes = must_have(malloc(GUEST_MAX_DATA_BYTES));
    ssize_t got = 0;
    for (; most && (got = read(from, bytes, LESSER(most, GUEST_MAX_DATA_BYTES))) > 0;
         most -= (uint64_t)got)
        if (!fd_write_all(to, (struct slice){bytes, (size_t)got}))
            return false;
    return got >= 0;
}

static bool make_parents(const char *path, struct problem *problem)
{
    AUTO_FREE char *parent = must_have(strdup(path));
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
        if (!slash[strspn(slash, "/")])
            break;
        *slash = '\0';
        if (access(parent, F_OK) != 0 && mkdir(parent, 0755) != 0 && errno != EEXIST)
            return problem_errno(problem, "cannot make %s", parent);
        *slash = '/';
    }
    return true;
}

static bool describe(const struct guest_request *request, const char *path, struct problem *problem)
{
    AUTO_BUF struct buf absolute = {0};
    return path_make_absolute(path, &absolute, problem) &&
           entry_write(request, GUEST_ENTRY, path, buf_text(&absolute), problem);
}

static bool serve_read(const struct guest_request *request, struct problem *problem)
{
    AUTO_CLOSE int file = open(request->path, O_RDONLY | O_NOCTTY);
    return (file >= 0 && (!request->offset || lseek(file, (off_t)request->offset, SEEK_SET) >= 0) &&
            copy_bytes(file, STDOUT_FILENO, request->length ? request->length : UINT64_MAX)) ||
           problem_errno(problem, "cannot read %s", request->path);
}

static bool serve_write(const struct guest_request *request, struct problem *problem)
{
    if (!make_parents(request->path, problem))
        return false;
    AUTO_CLOSE int file = open(request->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY,
                               request->mode ? (mode_t)request->mode : 0644);
    if (file < 0 || !copy_bytes(STDIN_FILENO, file, UINT64_MAX))
        return problem_errno(problem, "cannot write %s", request->path);
    return attributes_replace(request, file, problem) && describe(request, request->path, problem);
}

static bool serve_stat(const struct guest_request *request, struct problem *problem)
{
    return describe(request, request->path, problem);
}

/* `path` begins with the request's path and a slash, which are `root_len` bytes. */
// NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it.
static bool list(const struct guest_request *request, const char *path, size_t root_len,
                 uint64_t depth, struct problem *problem)
{
    AUTO_BUF struct buf names = {0};
    if (!guest_directory_names(AT_FDCWD, path, &names))
        return (strlen(path) >= root_len && (errno == EACCES || errno == ENOENT)) ||
               problem_errno(problem, "cannot list %s", path);
    struct slice rest = buf_slice(&names);
    for (const char *name; (name = guest_list_take(&rest));) {
        AUTO_BUF struct buf joined = {0};
        buf_printf(&joined, "%s/%s", path, name);
        const char *child = must_have(joined.failed ? NULL : (char *)buf_text(&joined));
        struct stat status;
        if (!entry_write(request, GUEST_ENTRY, child, child + root_len, problem)) {
            if (errno != ENOENT && errno != EACCES)
                return false;
        } else if (depth > 1 && lstat(child, &status) == 0 && S_ISDIR(status.st_mode) &&
                   !list(request, child, root_len, depth - 1, problem)) {
            return false;
        }
    }
    return true;
}

static bool serve_list(const struct guest_request *request, struct problem *problem)
{
    return list(request, request->path, strlen(request->path) + 1, request->depth, problem);
}

static bool serve_mkdir(const struct guest_request *request, struct problem *problem)
{
    if (!make_parents(request->path, problem))
        return false;
    if (mkdir(request->path, request->mode ? (mode_t)request->mode : 0755) != 0)
        return problem_errno(problem, "cannot make %s", request->path);
    return describe(request, request->path, problem);
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
static bool remove_tree(int at, const char *name, unsigned depth)
{
    if (unlinkat(at, name, 0) == 0 || errno == ENOENT)
        return true;
    int unlink_error = errno;
    AUTO_CLOSE int directory = openat(at, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (directory < 0 || depth > GUEST_MAX_TREE_DEPTH) {
        errno = directory < 0 ? unlink_error : ELOOP;
        return false;
    }
    if (unlinkat(at, name, AT_REMOVEDIR) == 0)
        return true;
    /* This also keeps ".", "/" and a directory that may not be removed from being emptied. */
    if (errno != ENOTEMPTY && errno != EEXIST)
        return false;
    AUTO_BUF struct buf names = {0};
    if (!guest_directory_names(directory, ".", &names))
        return false;
    struct slice rest = buf_slice(&names);
    for (const char *child; (child = guest_list_take(&rest));)
        if (!remove_tree(directory, child, depth + 1))
            return false;
    return unlinkat(at, name, AT_REMOVEDIR) == 0;
}

static bool copy_file(struct guest_request request, const char *from, const char *to,
                      const struct stat *status)
{
    AUTO_BUF struct buf attributes = {0};
    struct problem ignored;
    if (request.attribute_prefix)
        attributes_read(from, status, request.attribute_prefix, &attributes);
    request.attributes = buf_slice(&attributes);
    AUTO_CLOSE int source = open(from, O_RDONLY | O_NOFOLLOW);
    AUTO_CLOSE int copy = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL, 0600);
    return copy >= 0 && copy_bytes(source, copy, UINT64_MAX) &&
           attributes_replace(&request, copy, &ignored);
}

// NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it.
static bool copy_tree(const struct guest_request *request, const char *from, const char *to)
{
    struct stat status;
    AUTO_BUF struct buf names = {0};
    if (lstat(from, &status) != 0)
        return false;
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *target = must_calloc(PATH_MAX + 1, 1);
        return readlink(from, target, PATH_MAX) > 0 && symlink(target, to) == 0;
    }
    errno = EXDEV;
    if (S_ISREG(status.st_mode) ? !copy_file(*request, from, to, &status)
                                : !S_ISDIR(status.st_mode) || mkdir(to, 0700) != 0 ||
                                      !guest_directory_names(AT_FDCWD, from, &names))
        return false;
    struct slice rest = buf_slice(&names);
    for (const char *name; (name = guest_list_take(&rest));) {
        AUTO_BUF struct buf child = {0};
        AUTO_BUF struct buf copy = {0};
        buf_printf(&child, "%s/%s", from, name);
        buf_printf(&copy, "%s/%s", to, name);
        if (!copy_tree(request, buf_text(&child), buf_text(&copy)))
            return false;
    }
    return chmod(to, status.st_mode & ACCESSPERMS) == 0 &&
           utimensat(AT_FDCWD, to, (struct timespec[]){status.st_atim, status.st_mtim}, 0) == 0;
}

/* /tmp and the home are different mounts. The target appears whole, and only then is the source
 * removed. */
static bool move_by_copying(const struct guest_request *request)
{
    /* This fails for what could not be removed afterwards, such as a file on a read-only mount. */
    struct statx source;
    if (statx(AT_FDCWD, request->path, AT_SYMLINK_NOFOLLOW, 0, &source) != 0 ||
        rename(request->path, request->path) != 0)
        return false;
    errno = EBUSY;
    if (source.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return false;
    AUTO_FREE char *parent = must_have(strdup(request->target));
    AUTO_BUF struct buf draft = {0};
    buf_printf(&draft, "%s/.yett-moving-%d", dirname(parent), getpid());
    if (copy_tree(request, request->path, buf_text(&draft)) &&
        rename(buf_text(&draft), request->target) == 0)
        return remove_tree(AT_FDCWD, request->path, 0);
    int cause = errno;
    remove_tree(AT_FDCWD, buf_text(&draft), 0);
    errno = cause;
    return false;
}

static bool serve_rename(const struct guest_request *request, struct problem *problem)
{
    struct stat status;
    bool exists = lstat(request->path, &status) == 0;
    if (exists && !make_parents(request->target, problem))
        return false;
    if (!exists || (rename(request->path, request->target) != 0 &&
                    (errno != EXDEV || !move_by_copying(request))))
        return problem_errno(problem, "cannot rename %s to %s", request->path, request->target);
    return describe(request, request->target, problem);
}

static bool serve_remove(const struct guest_request *request, struct problem *problem)
{
    return remove_tree(AT_FDCWD, request->path, 0) ||
           problem_errno(problem, "cannot remove %s", request->path);
}

static bool write_output(UNUSED void *owner, struct slice bytes, struct problem *problem)
{
    return fd_write_all(STDOUT_FILENO, bytes) || problem_errno(problem, "cannot send the files");
}

static bool read_input(UNUSED void *owner, struct buf *into, struct problem *problem)
{
    char *room = must_have(buf_reserve(into, GUEST_MAX_DATA_BYTES));
    ssize_t got = read(STDIN_FILENO, room, GUEST_MAX_DATA_BYTES);
    if (got <= 0) {
        errno = EPROTO;
        return problem_set(problem, "the files stopped coming before their end");
    }
    buf_commit(into, (size_t)got);
    return true;
}

static const struct guest_tree_io tree_io = {write_output, read_input};

static bool serve_pack(const struct guest_request *request, struct problem *problem)
{
    return guest_tree_pack(request->path, &tree_io, problem);
}

static bool serve_unpack(const struct guest_request *request, struct problem *problem)
{
    return guest_tree_unpack(request->path, request->target, &tree_io, problem);
}

bool files_serve(const struct guest_request *request, struct problem *problem)
{
    static bool (*const operations[])(const struct guest_request *, struct problem *) = {
        [GUEST_READ] = serve_read,     [GUEST_WRITE] = serve_write, [GUEST_STAT] = serve_stat,
        [GUEST_LIST] = serve_list,     [GUEST_MKDIR] = serve_mkdir, [GUEST_RENAME] = serve_rename,
        [GUEST_REMOVE] = serve_remove, [GUEST_WATCH] = watch_serve, [GUEST_PACK] = serve_pack,
        [GUEST_UNPACK] = serve_unpack,
    };
    INVARIANT(request->operation < COUNT_OF(operations) && operations[request->operation]);
    umask(0);
    return operations[request->operation](request, problem);
}
