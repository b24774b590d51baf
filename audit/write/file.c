#include "audit/write/file.h"

#include "base/same_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* 0 for all but a plain file. */
static off_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

static int open_reader(int fd, const char *path)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    int reader = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (reader >= 0 && !same_open_file(fd, reader))
        close_descriptor(&reader);
    return reader;
}

static off_t size_if_torn(int reader)
{
    off_t size = reader >= 0 ? size_of(reader) : 0;
    char last;
    return size && pread(reader, &last, 1, size - 1) == 1 && last != '\n' ? size : 0;
}

bool audit_file_open(struct audit_file *file, const char *path, struct problem *problem)
{
    bool is_stdout = !path || strcmp(path, "-") == 0;
    const char *name = is_stdout ? "standard output" : path;
    /* O_NONBLOCK: a FIFO that nobody reads is an error now, and not a hang. */
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    int fd = is_stdout ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3) : open(path, flags, 0600);
    if (fd < 0)
        return problem_errno(problem, "cannot write the audit record to %s", name);

    *file = (struct audit_file){
        .fd = fd,
        .reader = open_reader(fd, is_stdout ? "/proc/self/fd/1" : path),
        .name = must_have(strdup(name)),
        .size = -1,
        .folder_synced = is_stdout,
    };
    file->torn_size = size_if_torn(file->reader);
    if (!is_stdout)
        flock(fd, LOCK_SH | LOCK_NB);
    return true;
}

/* Fails on a pipe, and where someone else has appended since. */
static bool take_back(int fd, size_t n)
{
    off_t end = lseek(fd, 0, SEEK_CUR);
    return end > 0 && size_of(fd) == end && ftruncate(fd, end - (off_t)n) == 0 &&
           lseek(fd, end - (off_t)n, SEEK_SET) >= 0;
}

/* How many bytes at the front of `text` are whole lines. */
static size_t whole_lines(struct slice text)
{
    const char *last_newline = text.at ? memrchr(text.at, '\n', text.len) : NULL;
    return last_newline ? (size_t)(last_newline - text.at) + 1 : 0;
}

int audit_file_write(struct audit_file *file, struct buf *lines)
{
    /* A file that has grown since was not torn, but caught in the middle of another's write. */
    if (file->torn_size && size_of(file->fd) == file->torn_size && write(file->fd, "\n", 1) < 0)
        return errno;
    file->torn_size = 0;

    struct slice batch = buf_slice(lines);
    struct slice unwritten = slice_after(batch, file->begun);
    ssize_t written = write(file->fd, unwritten.at, unwritten.len);
    if (written <= 0) {
        int error = written ? errno : ENOSPC;
        if (file->begun && take_back(file->fd, file->begun)) {
            file->size -= (off_t)file->begun;
            file->begun = 0;
        }
        return error;
    }
    file->size += written;
    struct slice done = slice_first(batch, file->begun + written);
    file->begun = done.len - whole_lines(done);
    buf_drop(lines, whole_lines(done));
    return 0;
}

enum audit_file_change audit_file_check(struct audit_file *file)
{
    off_t expected = file->size;
    file->size = file->reader >= 0 ? size_of(file->fd) : GREATER(expected, 0);
    if (expected < 0 || file->size < expected)
        return AUDIT_FILE_NEW;
    return file->size == expected ? AUDIT_FILE_AS_LEFT : AUDIT_FILE_GROWN;
}

void audit_file_read_tail(const struct audit_file *file, size_t max_bytes, struct buf *out)
{
    size_t wanted = LESSER((size_t)file->size, max_bytes);
    char *room = wanted && file->reader >= 0 ? buf_reserve(out, wanted) : NULL;
    ssize_t n = room ? pread(file->reader, room, wanted, file->size - (off_t)wanted) : 0;
    if (n > 0)
        buf_commit(out, n);
}

int audit_file_sync(struct audit_file *file)
{
    /* EINVAL: a pipe or a terminal, which has nothing to sync. */
    if (fdatasync(file->fd) != 0)
        return errno == EINVAL ? 0 : errno;
    /* A new file is lost in a crash unless its folder is synced too. One that cannot be opened
     * is left to the file system. */
    if (!file->folder_synced) {
        char path[PATH_MAX];
        bool fits = slice_to_text(slice_of(file->name), path, sizeof path);
        AUTO_CLOSE int folder = fits ? open(dirname(path), O_RDONLY | O_CLOEXEC | O_DIRECTORY) : -1;
        if (folder >= 0 && fsync(folder) != 0 && errno != EINVAL)
            return errno;
        file->folder_synced = true;
    }
    return 0;
}

void audit_file_replace(struct audit_file *file, struct audit_file *next)
{
    if (same_open_file(file->fd, next->fd)) {
        next->begun = file->begun;
        next->size = file->size;
        next->torn_size = file->begun ? 0 : next->torn_size;
    }
    audit_file_close(file);
    *file = *next;
    *next = AUDIT_FILE_CLOSED;
}

void audit_file_close(struct audit_file *file)
{
    close_descriptor(&file->fd);
    close_descriptor(&file->reader);
    free(file->name);
    file->name = NULL;
}
