#include "gateway/keeper/notify.h"

#include "base/clock.h"
#include "base/unix_socket.h"

#include <errno.h>
#include <inttypes.h>

static void notify(const char *state)
{
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name || !*name)
        return;
    struct unix_address address;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || !unix_address_set(&address, name) ||
        sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address.name,
               address.length) < 0)
        say("cannot notify the service manager at %s: %s", name, strerror(errno));
}

void notify_ready(void)
{
    notify("READY=1");
}

void notify_reloading(void)
{
    char state[64];
    snprintf(state, sizeof state, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_us());
    notify(state);
}

void notify_stopping(void)
{
    notify("STOPPING=1");
}
