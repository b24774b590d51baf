#include "base/unix_socket.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

bool unix_address_set(struct unix_address *address, const char *name)
{
    size_t length = strlen(name);
    *address = (struct unix_address){.name.sun_family = AF_UNIX};
    if (length >= sizeof address->name.sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(address->name.sun_path, name, length);
    if (name[0] == '@')
        address->name.sun_path[0] = '\0';
    address->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    return true;
}

int unix_connect(const char *name)
{
    struct unix_address address;
    if (!unix_address_set(&address, name))
        return -1;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address.name, address.length) != 0) {
        int error = errno;
        close_descriptor(&fd);
        errno = error;
    }
    return fd;
}

/* A gateway that was killed leaves its socket behind. */
static void remove_if_abandoned(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return;
    AUTO_CLOSE int fd = unix_connect(path);
    if (fd < 0 && errno == ECONNREFUSED)
        unlink(path);
}

int unix_listen(const char *name, mode_t mode, struct problem *problem)
{
    struct unix_address address;
    if (!unix_address_set(&address, name)) {
        problem_set(problem, "the socket's name %s is longer than %zu bytes; choose a shorter one",
                    name, sizeof address.name.sun_path - 1);
        return -1;
    }
    bool is_path = name[0] != '@';
    if (is_path)
        remove_if_abandoned(name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Nobody can connect before listen, so the mode is set in time. */
    if (fd < 0 || bind(fd, (struct sockaddr *)&address.name, address.length) != 0 ||
        (is_path && chmod(name, mode) != 0) || listen(fd, SOMAXCONN) != 0) {
        problem_errno(problem, "cannot listen on %s", name);
        close_descriptor(&fd);
    }
    return fd;
}

bool unix_peer(int fd, struct ucred *peer)
{
    socklen_t length = sizeof *peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &length) == 0;
}

bool unix_peer_in_group(int fd, gid_t group)
{
    struct ucred peer;
    if (unix_peer(fd, &peer) && peer.gid == group)
        return true;
    socklen_t length = NGROUPS_MAX * sizeof(gid_t);
    AUTO_FREE gid_t *groups = malloc(length);
    if (!groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &length) != 0)
        return false;
    for (size_t i = 0; i < length / sizeof(gid_t); i++)
        if (groups[i] == group)
            return true;
    return false;
}
