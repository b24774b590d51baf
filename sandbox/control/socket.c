#include "sandbox/control/socket.h"

#include "base/file.h"
#include "base/unix_socket.h"
#include "base/user_directory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

enum { NAME_BYTES = 64, SOCKET_PATH_BYTES = sizeof(((struct sockaddr_un *)0)->sun_path) };

/* A path that is too long for a socket address is reached through `*directory`, for close(). */
static const char *shorten(const char *path, int *directory, char room[SOCKET_PATH_BYTES])
{
    const char *name = strrchr(path, '/');
    if (!name || strlen(path) < SOCKET_PATH_BYTES)
        return path;
    AUTO_FREE char *parent = must_have(strndup(path, (size_t)(name - path)));
    *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    snprintf(room, SOCKET_PATH_BYTES, "/proc/self/fd/%d%s", *directory, name);
    return room;
}

int control_socket_listen(char **path, struct problem *problem)
{
    AUTO_FREE char *parent = user_socket_directory(problem);
    if (!parent)
        return -1;
    uint64_t tag;
    random_fill(&tag, sizeof tag);
    char name[NAME_BYTES], room[SOCKET_PATH_BYTES];
    snprintf(name, sizeof name, "%016" PRIx64 ".sock", tag);
    *path = path_join(parent, name);
    AUTO_CLOSE int directory = -1;
    return unix_listen(shorten(*path, &directory, room), 0600, problem);
}

int control_socket_connect(const char *path)
{
    char room[SOCKET_PATH_BYTES];
    AUTO_CLOSE int directory = -1;
    return unix_connect(shorten(path, &directory, room));
}

/* From Linux 6.5 this proves that the peer's process id has not passed to another process. */
static bool peer_has_exited(int fd)
{
    AUTO_CLOSE int process = -1;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERPIDFD, &process, &(socklen_t){sizeof process}) != 0)
        return errno != ENOPROTOOPT;
    return poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, 0) != 0;
}

/* A sandbox may have the owner's uid. The socket directory is hidden from it, but a mount that
 * yett does not know of could still lead there. No sandbox is in the supervisor's user namespace.
 */
bool control_socket_from_owner(int fd)
{
    struct ucred peer;
    if (!unix_peer(fd, &peer) || peer.uid != geteuid())
        return false;
    char path[NAME_BYTES];
    snprintf(path, sizeof path, "/proc/%d/ns/user", peer.pid);
    struct stat theirs, ours;
    return stat(path, &theirs) == 0 && stat("/proc/self/ns/user", &ours) == 0 &&
           theirs.st_ino == ours.st_ino && !peer_has_exited(fd);
}
