/* Messages (base/channel.h) between the launcher and the sandbox's init, in their usual order:
 *
 *   -> mapped    once the user namespace has its ids
 *   -> cgroup    {version} and the descriptors by which to join the cgroup
 *   <- network   {queue} and the netfilter socket, the queue if there is one, the gateway's sockets
 *   <- built     and the descriptors of struct root
 *   -> start     {ca, mask_bytes}; the raw bytes are the masks, then the environment's records
 *   <- confined  and the seccomp listener, if there is one; from the command, just before exec
 *   -> signal    {number, reach}
 *   <- stopped   {number}
 *   <- exited    {status, signal, timed_out, cpu_ms, ...} once no other process is left
 *
 * and at any time `failed` {status}, with the reason as its raw bytes. End of file from the
 * launcher ends the sandbox. */
#pragma once

#include "base/channel.h"
#include "base/problem.h"

enum {
    STATUS_TIMEOUT = 124,
    STATUS_OWN_FAILURE = 125,
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNAL_BASE = 128,
};

enum signal_reach {
    REACH_COMMAND,
    REACH_UNLESS_IN_GROUP, /* The terminal sent it, so the launcher's process group has had it. */
    REACH_GROUP,           /* Those in the sandbox that are in the launcher's process group. */
};

/* Takes the reference to `json`. A failure shows as end of file, on either side. */
void link_send(int link, json_t *json, const int *fds, size_t fd_count);
/* Reports to the launcher, and ends the calling process. */
_Noreturn void link_fail(int link, int status, const struct problem *);
