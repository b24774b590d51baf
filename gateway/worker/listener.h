/* A socket that sandboxes come in by: a listener, or a DNS socket. One traffic thread watches each,
 * and hands the connections that it accepts to all threads in turn. */
#pragma once

#include "gateway/worker/threads.h"
#include "tenant/tenant.h"

/* From the control thread. Takes the descriptor, and holds the tenant, which may be NULL. `index`
 * is a proxy listener's place in the policy. */
void listener_open(struct threads *threads, int fd, enum socket_kind kind, size_t index,
                   struct tenant *tenant);

/* These three run on that traffic thread. */
void worker_listeners_close_ended(
    struct traffic_thread *thread); /* Those of tenants that have ended. */
void worker_listeners_stop_accepting(struct traffic_thread *thread); /* DNS is still answered. */
void worker_listeners_close_all(struct traffic_thread *thread);
