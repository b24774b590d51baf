#include "guest/host/standard_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static bool can_be_watched(int fd)
{
    AUTO_CLOSE int probe = epoll_create1(EPOLL_CLOEXEC);
    return epoll_ctl(probe, EPOLL_CTL_ADD, fd, &(struct epoll_event){0}) == 0 || errno != EPERM;
}

/* Fails if the file is another user's. Opening a terminal's master again would make a new one. */
static int reopen_output(int fd, const struct stat *status)
{
    bool is_terminal = isatty(fd) && ioctl(fd, TIOCGPTN, &(unsigned){0}) != 0;
    if ((!S_ISFIFO(status->st_mode) && !is_terminal) ||
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

bool stdio_open(struct stdio_stream *stream, int fd, bool is_output, struct loop *loop,
                void (*on_ready)(void *owner, short ready), void *owner)
{
    struct stat status;
    *stream = (struct stdio_stream){-1, STDIO_SHARED};
    if (fstat(fd, &status) != 0)
        return false;
    if (S_ISSOCK(status.st_mode))
        stream->kind = STDIO_SOCKET;
    else if (!can_be_watched(fd))
        stream->kind = STDIO_ALWAYS_READY;
    else if (is_output && (stream->fd = reopen_output(fd, &status)) >= 0)
        stream->kind = STDIO_REOPENED;
    if (stream->fd < 0)
        stream->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    watch_init(&stream->watch, loop, stream->fd, on_ready, owner);
    return stream->fd >= 0;
}

ssize_t stdio_write(struct stdio_stream *stream, struct slice bytes)
{
    if (stream->kind == STDIO_SOCKET)
        return send(stream->fd, bytes.at, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (stream->kind != STDIO_SHARED)
        return write(stream->fd, bytes.at, bytes.len);
    if (poll(&(struct pollfd){stream->fd, POLLOUT}, 1, 0) > 0)
        return write(stream->fd, bytes.at, LESSER(bytes.len, PIPE_BUF));
    errno = EAGAIN;
    return -1;
}

void stdio_close(struct stdio_stream *stream)
{
    watch_want(&stream->watch, 0);
    close_descriptor(&stream->fd);
}
