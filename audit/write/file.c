#include "audit/write/file.h"

#include "audit/write/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* 0 for all but a plain file. */
static off_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

static off_t size_if_torn(int fd, const char *path)
{
    off_t size = size_of(fd);
    AUTO_CLOSE int reader = size ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    char last;
    return reader >= 0 && pread(reader, &last, 1, size - 1) == 1 && last != '\n' ? size : 0;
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

    *file = (struct audit_file){.fd = fd, .name = must_have(strdup(name))};
    if (!is_stdout) {
        flock(fd, LOCK_SH | LOCK_NB);
        file->torn_size = size_if_torn(fd, path);
    }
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

    struct slice batch = slice_first(buf_slice(lines), 2 * AUDIT_LINE_BYTES);
    batch = slice_first(batch, whole_lines(batch));
    struct slice unwritten = slice_after(batch, file->begun);
    ssize_t written = write(file->fd, unwritten.at, unwritten.len);
    if (written <= 0) {
        int error = written ? errno : ENOSPC;
        if (file->begun && take_back(file->fd, file->begun))
            file->begun = 0;
        return error;
    }
    struct slice done = slice_first(batch, file->begun + written);
    file->begun = done.len - whole_lines(done);
    buf_drop(lines, whole_lines(done));
    return 0;
}

void audit_file_replace(struct audit_file *file, struct audit_file *next)
{
    struct stat old, new;
    if (file->begun && fstat(file->fd, &old) == 0 && fstat(next->fd, &new) == 0 &&
        old.st_dev == new.st_dev &&old.st_ino == new.st_ino) {
        next->begun = file->begun;
        next->torn_size = 0;
    }
    audit_file_close(file);
    *file = *next;
    *next = (struct audit_file){.fd = -1};
}

void audit_file_close(struct audit_file *file)
{
    close_descriptor(&file->fd);
    free(file->name);
    file->name = NULL;
}
