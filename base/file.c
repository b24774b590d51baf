#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_STEP_BYTES = 16 * KIB };
#define DRAFT_MARK "~draft~"

bool fd_read_all(int fd, size_t max_bytes, struct buf *out)
{
    struct stat status;
    size_t step = READ_STEP_BYTES, total = 0;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0)
        step = LESSER((size_t)status.st_size, max_bytes) + 1;
    for (;;) {
        char *room = buf_reserve(out, step);
        ssize_t n = room ? read(fd, room, step) : -1;
        if (n < 0 && errno == EINTR)
            continue;
        if (n <= 0)
            return n == 0;
        buf_commit(out, (size_t)n);
        total += (size_t)n;
        if (total > max_bytes) {
            errno = EFBIG;
            return false;
        }
        step = (size_t)n < step ? step - (size_t)n : READ_STEP_BYTES;
    }
}

bool file_read(const char *path, size_t max_bytes, struct buf *out, struct problem *problem)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd >= 0 && fd_read_all(fd, max_bytes, out))
        return true;
    if (errno == EFBIG)
        return problem_set(problem, "%s is larger than the limit of %zu bytes", path, max_bytes);
    return problem_errno(problem, "cannot read %s", path);
}

bool fd_write_all(int fd, struct slice bytes)
{
    while (bytes.len) {
        ssize_t n = write(fd, bytes.at, bytes.len);
        if (n >= 0)
            bytes = slice_after(bytes, (size_t)n);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

static char *concatenate(const char *first, const char *between, const char *second)
{
    char *joined;
    return must_have(asprintf(&joined, "%s%s%s", first, between, second) < 0 ? NULL : joined);
}

bool file_write(const char *path, struct slice bytes, mode_t mode, enum file_clash clash,
                struct problem *problem)
{
    AUTO_FREE char *draft = concatenate(path, DRAFT_MARK, "XXXXXX");
    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return problem_errno(problem, "cannot write %s", path);
    bool written = fchmod(fd, mode) == 0 && fd_write_all(fd, bytes) && fsync(fd) == 0 &&
                   (clash == FILE_REPLACE ? rename(draft, path) : link(draft, path)) == 0;
    int cause = errno;
    unlink(draft);
    errno = cause;
    return written || problem_errno(problem, "cannot write %s", path);
}

void directory_remove_drafts(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (strstr(entry->d_name, DRAFT_MARK))
            unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
}

bool directory_make(const char *path, mode_t mode, struct problem *problem)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return true;
    AUTO_FREE char *parent = must_have(strdup(path));
    for (size_t i = 1; parent[0] && parent[i]; i++) {
        if (parent[i] != '/')
            continue;
        parent[i] = '\0';
        if (mkdir(parent, mode) != 0 && errno != EEXIST)
            return problem_errno(problem, "cannot make the directory %s", parent);
        parent[i] = '/';
    }
    if ((mkdir(path, mode) != 0 && errno != EEXIST) || stat(path, &status) != 0)
        return problem_errno(problem, "cannot make the directory %s", path);
    return S_ISDIR(status.st_mode) || problem_set(problem, "%s is not a directory", path);
}

char *path_join(const char *directory, const char *path)
{
    if (path[0] == '/' || !directory[0])
        return must_have(strdup(path));
    return concatenate(directory, slice_ends(slice_of(directory), SLICE("/")) ? "" : "/", path);
}

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

char *state_directory(struct problem *problem)
{
    struct slice given = slice_of(absolute_variable("STATE_DIRECTORY"));
    const char *xdg = absolute_variable("XDG_STATE_HOME"), *home = absolute_variable("HOME");
    if (given.len)
        return must_have(slice_duplicate(slice_take_item(&given, ':')));
    if (xdg)
        return path_join(xdg, "yett");
    if (home)
        return path_join(home, ".local/state/yett");
    problem_set(problem, "there is nowhere to keep state: set HOME or XDG_STATE_HOME");
    return NULL;
}
