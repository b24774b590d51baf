/* A supervisor's control socket, in the user's socket directory. Messages (base/channel.h) go one
 * at a time, and each is answered by `done`, or by `refused` with the reason as its raw bytes:
 *
 *   guest    `done` carries a descriptor that speaks the guest's protocol (guest/protocol.h).
 *   manage   `done` carries a channel for `yett api` (managed.h).
 *   stop     {grace_ms}: SIGTERM to the command, and after that long the sandbox's end.
 *   pause
 *   resume
 *   snapshot {name}: answered once the image is stored, however long that takes.
 *   rules    {op: "allow" | "deny", rule, for_ms}. The bytes of `done`, if any, are a notice.
 *   answer   {id, answer}: to one of the `questions` in the registry.
 *   publish  {host, inside} */
#pragma once

#include "base/problem.h"

enum { CONTROL_MAX_CLIENTS = 64 };

/* A new listener under a random name, or -1. `*path` is for free(). */
int control_socket_listen(char **path, struct problem *);
int control_socket_connect(const char *path); /* Blocking. Sets errno. */
/* Whether the peer is the same user, and outside every sandbox. */
bool control_socket_from_owner(int fd);
