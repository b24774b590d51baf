#include "sandbox/init_socket.h"

#include "sandbox/status.h"

#include <sys/socket.h>
#include <unistd.h>

void init_socket_send(int init_socket, json_t *json, const int *fds, size_t fd_count)
{
    struct message message = {.json = json, .fd_count = fd_count};
    INVARIANT(fd_count <= MESSAGE_MAX_FDS);
    for (size_t i = 0; i < fd_count; i++)
        message.fds[i] = fds[i];
    if (!message_send(init_socket, message))
        shutdown(init_socket, SHUT_WR);
}

void init_socket_fail(int init_socket, const struct problem *problem)
{
    /* The text goes as raw bytes, because a path in it need not be UTF-8. */
    struct message message = {.json = json_pack("{ss}", "type", "failed"),
                              .bytes = slice_of(problem->text)};
    if (!message_send(init_socket, message))
        say("%s", problem->text);
    _exit(STATUS_OWN_FAILURE);
}
