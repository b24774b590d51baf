/* A socket that sandboxes come in by: a listener, or a DNS socket. One traffic thread watches each,
 * and deals the connections that it accepts to all threads in turn. */
#pragma once

#include "proxy/tenant.h"
#include "proxy/worker/crew.h"

/* From the control thread. Takes the descriptor, and holds the tenant, which may be NULL. `index`
 * is a proxy listener's place in the policy. */
void door_open(struct crew *crew, int fd, enum socket_kind kind, size_t index,
               struct tenant *tenant);

/* These three run on the member's own thread. */
void doors_close_ended(struct crew_member *member);    /* Those of tenants that have ended. */
void doors_stop_accepting(struct crew_member *member); /* DNS is still answered. */
void doors_close_all(struct crew_member *member);
