/* Which sandbox a client is. */
#pragma once

#include "base/address.h"
#include "base/fault.h"
#include "tenant/tenant.h"
#include "tenant/token.h"

#include <openssl/types.h>

/* What a client's claim is checked against. It never changes; a reload makes a new one. */
struct identity_settings {
    const struct policy *policy;
    /* A gateway with no listeners of its own, such as a run's, has no use for these. */
    const struct store_spec *store;
    struct token_key *token_keys;
    size_t token_key_count;
};

/* All is borrowed. The last two are shared by all threads. */
struct identity_context {
    const struct identity_settings *settings;
    struct tenants *tenants;
    struct revoked_tokens *revocations;
};

/* All that a client has shown so far. */
struct identity_claim {
    struct tenant *attached; /* Set if a supervisor handed in the socket that the client came by. */
    struct address peer;
    X509 *certificate;          /* Verified by the listener's own TLS; or NULL. */
    struct slice authorization; /* The value of Proxy-Authorization; or empty. */
};

/* Never waits. On success `*tenant` is a reference for the caller to release. Otherwise `*why` is a
 * static sentence for the refusal; after FAULT_UNIDENTIFIED a fuller claim may still succeed. */
MUST_USE enum fault identity_resolve(const struct identity_context *context,
                                     const struct identity_claim *claim, struct tenant **tenant,
                                     const char **why);

/* Whether the settings, just reloaded, would still take this tenant for what it is. It is for
 * tenants_end_if, which holds the tenant table's lock. */
bool identity_still_valid(const struct identity_settings *settings, const struct tenant *tenant);
