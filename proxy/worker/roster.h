/* The control thread's care of tenants: it takes in those that the keeper attaches, expires the
 * idle ones, and when one ends has every thread let go of it before the keeper is told. */
#pragma once

#include "base/channel.h"
#include "proxy/tenant.h"
#include "proxy/worker/crew.h"

enum { ROSTER_SWEEP_MS = 1000 };

struct roster;

/* Makes the crew's register of tenants. All three are borrowed. */
struct roster *roster_new(struct crew *crew, struct channel *keeper, struct audit_log *log);
void roster_free(struct roster *roster); /* Once the crew has stopped and the loop has run dry. */

void roster_attach(struct roster *roster, const struct worker_settings *settings,
                   const struct message *attach);
struct tenant *roster_attached(struct roster *roster, uint64_t serial); /* Borrowed; or NULL. */
/* After a reload: ends the tenants that the policy no longer knows. */
void roster_review(struct roster *roster, const struct worker_settings *settings);
