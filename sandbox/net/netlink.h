/* Requests to the kernel over netlink. It handles one within the call that sends it, so the answer
 * is there at once, and nothing here waits. */
#pragma once

#include "base/common.h"

#include <libmnl/libmnl.h>

enum { NETLINK_BUFFER_BYTES = 16 * KIB };

/* Zeroed before use, because libmnl leaves padding as it finds it. */
struct netlink_buffer {
    _Alignas(struct nlmsghdr) char bytes[NETLINK_BUFFER_BYTES];
};

int netlink_open(int protocol); /* Non-blocking. Sets errno. */

/* Sends messages that ask for no acknowledgement. False, with errno set to the first error. */
MUST_USE bool netlink_send(int fd, const void *messages, size_t len);
