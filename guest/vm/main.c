#include "base/problem.h"
#include "guest/vm/vm.h"

#include <errno.h>
#include <unistd.h>

void require(bool done, const char *what)
{
    if (done)
        return;
    say("cannot %s: %s", what, strerror(errno));
    _exit(1);
}

bool read_exactly(int fd, void *into, size_t bytes)
{
    for (size_t have = 0; have < bytes;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)into + have, bytes - have));
        if (got == 0)
            errno = EPIPE;
        if (got <= 0)
            return false;
        have += (size_t)got;
    }
    return true;
}

size_t read_message(int fd, void *into, size_t least_bytes)
{
    uint32_t len;
    if (!read_exactly(fd, into, least_bytes))
        return 0;
    memcpy(&len, into, sizeof len);
    errno = EPROTO;
    return len >= least_bytes && len <= VM_MESSAGE_BYTES &&
                   read_exactly(fd, (char *)into + least_bytes, len - least_bytes)
               ? len
               : 0;
}

int main(int count, char **arguments)
{
    if (count > 0 && strcmp(arguments[0], VM_SERVER_NAME) == 0)
        server_main(count > 1 && strcmp(arguments[1], VM_SERVER_RESTORE) == 0);
    if (getpid() == 1)
        agent_main();
    say("yett-vm runs only as part of a microVM");
    return 1;
}
