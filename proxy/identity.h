/* Which sandbox a client is. */
#pragma once

#include "base/address.h"
#include "base/fault.h"
#include "proxy/tenant.h"
#include "proxy/worker/worker.h"

/* All that a client has shown so far. */
struct identity_claim {
    const struct listener *listener;
    struct address peer;
    X509 *certificate;          /* Verified by the listener's own TLS; or NULL. */
    struct slice authorization; /* The value of Proxy-Authorization; or empty. */
};

/* Never waits. On success `*tenant` is a reference for the caller to release. Otherwise `*why` is a
 * static sentence for the refusal; after FAULT_UNIDENTIFIED a fuller claim may still succeed. */
MUST_USE enum fault identity_resolve(struct worker *worker, const struct identity_claim *claim,
                                     struct tenant **tenant, const char **why);

/* Whether the settings, just reloaded, would still take this tenant for what it is. It is for
 * tenants_end_if, which holds the register's lock. */
bool identity_still_valid(const struct worker_settings *settings, const struct tenant *tenant);
