#include "http/probe.h"

#include "base/common.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum { LONGEST_INTERVAL_S = 10, GIVE_UP_AFTER_S = 90 };

void probe_when_silent(int fd, int silence_s)
{
    int interval_s = LESSER(silence_s, (int)LONGEST_INTERVAL_S);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &silence_s, sizeof silence_s);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof interval_s);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){GIVE_UP_AFTER_S / interval_s}, sizeof(int));
}
