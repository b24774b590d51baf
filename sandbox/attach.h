/* How a launcher joins a sandbox to a gateway: messages (base/channel.h) on one control connection,
 * to the run's own keeper or to that of `yett serve`.
 *
 *   -> attach    {id, policy: a name or "", bandwidth: bytes a second or 0}
 *   <- attached  {env: {NAME: VALUE}, ca: PEM of all to trust, hidden: [paths that no sandbox may
 *                see], withheld: [variables that secrets are read from], secret_files: {PATH:
 *                whether it has a `refresh`}}. The raw bytes are the leases to hand in; the first
 * descriptor is the audit socket.
 *   <- refused   {why}, in place of `attached`.
 *   -> sockets   {kinds: ["capture" | "dns_udp" | "dns_tcp", ...]} with one descriptor each, at any
 *                time after `attach`. It has no answer: the kernel's backlog masks the gap.
 *   -> detach    or end of file. The launcher has sent its last events.
 *   <- detached  once leases are revoked and events written.
 *
 * `failed` {why} or end of file from the keeper, at any time, ends the sandbox. */
#pragma once

#include "base/channel.h"
#include "base/problem.h"

enum { ATTACH_DETACH_MS = 30 * 1000 }; /* The longest wait for leases to be revoked. */

/* A gateway that will not listen has sent `refused` or hung up, so a failure shows in the answer.
 */
void attach_request(int control, const char *id, const char *policy, uint64_t bandwidth);
/* Ends the attachment and waits for the keeper to finish with it. */
MUST_USE bool attach_end(int control, struct problem *);
