#include "sandbox/net/netlink.h"

#include <errno.h>

int netlink_open(int protocol)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

bool netlink_send(int fd, const void *messages, size_t len)
{
    if (send(fd, messages, len, 0) < 0)
        return false;
    struct {
        struct nlmsghdr header;
        struct nlmsgerr body;
    } answer;
    int first_error = 0;
    while (recv(fd, &answer, sizeof answer, 0) == sizeof answer)
        if (answer.header.nlmsg_type == NLMSG_ERROR && !first_error)
            first_error = -answer.body.error;
    if (errno != EAGAIN)
        return false;
    errno = first_error;
    return first_error == 0;
}
