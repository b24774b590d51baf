/* Rates and budgets in the store, for one traffic thread: its ledger_store (tenant/ledger.h). */
#pragma once

#include "tenant/store/connection.h"

struct policy;
struct store_counters;
struct tenants;

/* Call both on the thread itself. `*slot` starts as NULL, and is NULL while `access->spec` is. One
 * thread of a process passes `tenants`, and then renews their keys and checks the store's settings;
 * the others pass NULL. The policy is borrowed until the next call. False without memory. */
MUST_USE bool store_counters_configure(struct store_counters **slot,
                                       const struct store_access *access,
                                       const struct policy *policy, struct tenants *tenants);
/* After the pipeline has been freed, and before the resolver is. It runs the loop, for at most
 * STORE_TIMEOUT_MS, until the last charges have been answered. Ignores NULL. */
void store_counters_close(struct store_counters *counters);
