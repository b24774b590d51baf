#include "sandbox/streams.h"

#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COPY_BYTES = 64 * KIB };

static _Noreturn void copy(int from, int to)
{
    dup2(from, STDIN_FILENO);
    dup2(to, STDOUT_FILENO);
    close_range(STDERR_FILENO, ~0U, 0);
    char bytes[COPY_BYTES];
    ssize_t got;
    while ((got = read(STDIN_FILENO, bytes, sizeof bytes)) > 0)
        if (!fd_write_all(STDOUT_FILENO, (struct slice){bytes, (size_t)got}))
            break;
    _exit(got != 0);
}

static pid_t pipe_stream(int fd)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    bool is_input = fd == STDIN_FILENO;
    pid_t copier = fork();
    if (copier == 0)
        copy(is_input ? fd : reader, is_input ? writer : fd);
    return copier > 0 && dup2(is_input ? reader : writer, fd) == fd ? copier : -1;
}

bool streams_pipe_files(struct streams *streams, struct problem *problem)
{
    struct stat in = {0}, out = {0}, error = {0};
    bool ok = fstat(STDIN_FILENO, &in) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
              fstat(STDERR_FILENO, &error) == 0;
    if (ok && S_ISREG(in.st_mode) && lseek(STDIN_FILENO, 0, SEEK_CUR) > 0)
        ok = pipe_stream(STDIN_FILENO) > 0;
    if (ok && S_ISREG(out.st_mode))
        ok = (streams->copiers[0] = pipe_stream(STDOUT_FILENO)) > 0;
    /* One pipe for one file keeps the order. */
    if (ok && S_ISREG(error.st_mode))
        ok = error.st_dev == out.st_dev && error.st_ino == out.st_ino
                 ? dup2(STDOUT_FILENO, STDERR_FILENO) >= 0
                 : (streams->copiers[1] = pipe_stream(STDERR_FILENO)) > 0;
    return ok || problem_errno(problem, "cannot pass the standard streams to gVisor");
}

bool streams_finish(const struct streams *streams)
{
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    bool written = true;
    for (size_t i = 0; i < COUNT_OF(streams->copiers); i++) {
        int status = 0;
        if (streams->copiers[i] > 0 && (waitpid(streams->copiers[i], &status, 0) < 0 || status))
            written = false;
    }
    return written;
}
