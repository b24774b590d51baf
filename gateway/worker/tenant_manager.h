/* Manages tenants on the control thread. It adds those that the keeper attaches, replaces their
 * overlays and expires the idle ones. When one ends, every thread closes its connections before the
 * keeper is told. */
#pragma once

#include "base/dispatch.h"
#include "gateway/worker/threads.h"
#include "tenant/tenant.h"

enum { TENANT_SWEEP_MS = 1000 };

struct tenant_manager;

/* Makes the threads' table of tenants. All three are borrowed. */
struct tenant_manager *tenant_manager_new(struct threads *threads, struct channel *keeper,
                                          struct audit_log *log);
/* Once the threads have stopped, and the loop has run all that they posted. */
void tenant_manager_free(struct tenant_manager *manager);

void tenant_manager_attach(struct tenant_manager *manager, const struct worker_settings *settings,
                           const struct message *attach);
struct tenant *tenant_manager_attached(struct tenant_manager *manager,
                                       uint64_t serial); /* Borrowed; or NULL. */
/* `list` is as tenant/overlay.h describes. */
void tenant_manager_set_overlay(struct tenant_manager *manager, uint64_t serial, json_t *list);
/* After a reload: ends the tenants that the policy no longer knows. */
void tenant_manager_revalidate(struct tenant_manager *manager,
                               const struct worker_settings *settings);
