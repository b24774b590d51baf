/* Messages (base/channel.h) between the supervisor and the jail's init, in their order:
 *
 *   -> mapped    once the user namespace has its ids
 *   -> cgroup    {version} and the descriptors by which to join the cgroup, unless it was born
 * there
 *   <- network   {queue} and the netfilter socket, the queue if there is one, the gateway's sockets
 *   <- built     and the descriptors of struct root
 *   -> start     {ca, mask_bytes}; the raw bytes are the masks, then the leases' records
 *   <- image     if there is one: {device} of its root; the raw bytes are fs/own_files.h's list
 *   <- masked    if there are masks: the user and mount namespaces, and the pins if there are any
 *   <- confined  and the seccomp listener, if there is one
 *
 * and at any time `failed`, with the reason as its raw bytes. The init's socket closes when the
 * init becomes the runtime, so the workload never holds it. A microVM's init stays, and goes on to
 * these:
 *
 *   <- restored       it resumes the image's memory; this may come before `confined`
 *   -> save           and the socket that runtime.h describes; the raw bytes are the names
 *   <- out_of_memory  the VM's kernel has run out */
#pragma once

#include "base/channel.h"
#include "base/problem.h"

/* Takes the reference to `json`. A failure shows as end of file, on either side. */
void init_socket_send(int init_socket, json_t *json, const int *fds, size_t fd_count);
/* Reports to the supervisor, and ends the calling process. */
_Noreturn void init_socket_fail(int init_socket, const struct problem *);
