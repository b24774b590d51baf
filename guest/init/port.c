#include "guest/init/port.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

static bool dial(struct stream *stream, int family)
{
    struct sockaddr_in v4 = {AF_INET, htons(stream->port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {AF_INET6, htons(stream->port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    stream->family = family;
    close_descriptor(&stream->fds[FD_INPUT]);
    int fd = stream->fds[FD_INPUT] = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int outcome = family == AF_INET ? connect(fd, (struct sockaddr *)&v4, sizeof v4)
                                    : connect(fd, (struct sockaddr *)&v6, sizeof v6);
    return outcome == 0 || errno == EINPROGRESS;
}

enum port_progress port_connect(struct stream *stream)
{
    int error = 0;
    if (!stream->family) {
        if (dial(stream, AF_INET))
            return PORT_CONNECTING;
        error = errno;
    } else if (getsockopt(stream->fds[FD_INPUT], SOL_SOCKET, SO_ERROR, &error,
                          &(socklen_t){sizeof error}) != 0) {
        return PORT_FAILED;
    }
    if (!error) {
        stream->fds[FD_OUTPUT] = fcntl(stream->fds[FD_INPUT], F_DUPFD_CLOEXEC, 0);
        return stream->fds[FD_OUTPUT] < 0 ? PORT_FAILED : PORT_CONNECTED;
    }
    if (stream->family == AF_INET && dial(stream, AF_INET6))
        return PORT_CONNECTING;
    errno = error;
    return PORT_FAILED;
}

void port_reset(struct stream *stream)
{
    int fd = GREATER(stream->fds[FD_INPUT], stream->fds[FD_OUTPUT]);
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    stream_close_fds(stream);
}
