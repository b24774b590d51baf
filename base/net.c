#include "base/net.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

/* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose headers clash with the C library's. */
enum { ORIGINAL_DESTINATION = 80 };

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

int net_listen(const struct endpoint *at, int type, struct problem *problem)
{
    struct sockaddr_storage local;
    socklen_t len = endpoint_to_sockaddr(at, &local);
    int fd = socket(local.ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        if (local.ss_family == AF_INET6)
            set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        if (type == SOCK_STREAM) {
            set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
            set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1); /* Accepted sockets inherit it. */
        }
        if (bind(fd, (struct sockaddr *)&local, len) == 0 &&
            (type != SOCK_STREAM || listen(fd, SOMAXCONN) == 0))
            return fd;
    }
    char text[ADDRESS_TEXT_BYTES];
    problem_errno(problem, "cannot listen on %s", endpoint_format(at, text));
    close_descriptor(&fd);
    return -1;
}

int net_connect(const struct endpoint *to)
{
    struct sockaddr_storage remote;
    socklen_t len = endpoint_to_sockaddr(to, &remote);
    int fd = socket(remote.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (connect(fd, (struct sockaddr *)&remote, len) != 0 && errno != EINPROGRESS)
        close_descriptor(&fd);
    return fd;
}

int net_error(int fd)
{
    int error = 0;
    socklen_t len = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) == 0 ? error : errno;
}

int net_accept(int listener, struct endpoint *peer)
{
    struct sockaddr_storage remote = {0};
    socklen_t len = sizeof remote;
    int fd = accept4(listener, (struct sockaddr *)&remote, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && peer && !endpoint_from_sockaddr((struct sockaddr *)&remote, peer))
        *peer = (struct endpoint){0};
    return fd;
}

bool net_local_endpoint(int fd, struct endpoint *local)
{
    struct sockaddr_storage raw = {0};
    socklen_t len = sizeof raw;
    return getsockname(fd, (struct sockaddr *)&raw, &len) == 0 &&
           endpoint_from_sockaddr((struct sockaddr *)&raw, local);
}

bool net_original_destination(int fd, struct endpoint *original)
{
    struct endpoint local;
    struct sockaddr_storage raw = {0};
    socklen_t len = sizeof raw;
    return net_local_endpoint(fd, &local) &&
           getsockopt(fd, address_is_v4(&local.address) ? IPPROTO_IP : IPPROTO_IPV6,
                      ORIGINAL_DESTINATION, &raw, &len) == 0 &&
           endpoint_from_sockaddr((struct sockaddr *)&raw, original);
}

void net_probe_when_silent(int fd, int silence_s)
{
    enum { LONGEST_INTERVAL_S = 10, GIVE_UP_AFTER_S = 90 };
    int interval_s = LESSER(silence_s, (int)LONGEST_INTERVAL_S);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, silence_s);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval_s);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, GIVE_UP_AFTER_S / interval_s);
}
