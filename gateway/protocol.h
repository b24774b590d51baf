/* What keeper and worker say to each other (base/channel.h). The worker is started with its control
 * channel as WORKER_CONTROL_FD. Each traffic thread has a channel of its own, for leaves
 * (ca/leaf_cache.h) and secrets (secrets/cache.h).
 *
 * To the worker, on the control channel:
 *   audit      The two descriptors of the audit port.
 *   thread     The descriptor of one traffic thread's channel. All come before `configure`.
 *   configure  {listeners: [the gateway's own endpoints]}, with gateway/config_blob.h as the bytes.
 *              Each is answered, in order, by `configured` or by `rejected` {why}.
 *   reload_failed  For the count in the metrics.
 *   spans_dropped  {total}: the same.
 *   revoked    The lines of the revocation file, as the bytes.
 *   attach     {serial, id, policy, bandwidth, resumable}: a supervisor's sandbox. A resumable one
 *              comes with the descriptor of tenant/saved_state.h.
 *   overlay    {serial, list}: its own rules (tenant/overlay.h), in place of any earlier ones. It
 * is answered by `overlay_applied` {serial} once what they forbid is closed, or by `ended`. listen
 * {kind, index, serial} and a socket. `index` is its place among the policy's proxy listeners;
 * `serial` names the attached sandbox that it belongs to, or is 0. detach     {serial} drain
 * {grace_ms}: finish what is open, and exit.
 *
 * To the keeper, beside the answers:
 *   ended      {serial, cause}: a sandbox is served no more, and its events have been sent. */
#pragma once

#include "base/dispatch.h"

enum { WORKER_CONTROL_FD = 3, WORKER_MAX_THREADS = 256 };

/* Exit statuses of either process. */
enum { GATEWAY_BAD_INPUT = 2, GATEWAY_FAILED = 125 };

enum socket_kind { SOCKET_PROXY, SOCKET_TRANSPARENT, SOCKET_DNS, SOCKET_ADMIN, SOCKET_HANDSHAKES };

/* The message {type, why}. `why` may be any bytes. */
struct message protocol_why(const char *type, const char *why);
