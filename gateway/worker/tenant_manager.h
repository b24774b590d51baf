/* The control thread's care of tenants: it takes in those that the keeper attaches, expires the
 * idle ones, and when one ends has every thread let go of it before the keeper is told. */
#pragma once

#include "base/channel.h"
#include "gateway/worker/threads.h"
#include "tenant/tenant.h"

enum { TENANT_SWEEP_MS = 1000 };

struct tenant_manager;

/* Makes the threads' register of tenants. All three are borrowed. */
struct tenant_manager *tenant_manager_new(struct threads *threads, struct channel *keeper,
                                          struct audit_log *log);
void tenant_manager_free(
    struct tenant_manager *manager); /* Once the threads has stopped and the loop has run dry. */

void tenant_manager_attach(struct tenant_manager *manager, const struct worker_settings *settings,
                           const struct message *attach);
struct tenant *tenant_manager_attached(struct tenant_manager *manager,
                                       uint64_t serial); /* Borrowed; or NULL. */
/* After a reload: ends the tenants that the policy no longer knows. */
void tenant_manager_revalidate(struct tenant_manager *manager,
                               const struct worker_settings *settings);
