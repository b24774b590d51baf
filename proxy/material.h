/* All that the worker is given in place of files: the policy's source, and what the policy names.
 * It is a run of tagged items, of which one kind may come several times. */
#pragma once

#include "base/buf.h"

enum material_kind {
    MATERIAL_POLICY,      /* As policy_source_encode writes it. */
    MATERIAL_TRUSTED,     /* PEM of all that a sandbox should trust beside the system's roots. */
    MATERIAL_UPSTREAM_CA, /* PEM of `upstream.ca_files`. */
    MATERIAL_ETC_HOSTS,
    MATERIAL_RESOLV_CONF,
    MATERIAL_CLIENT_CHAIN, /* These two for each of `upstream.client_certificates`. */
    MATERIAL_CLIENT_KEY,
    MATERIAL_LISTENER_CHAIN, /* These three for each proxy listener; empty where it has none. */
    MATERIAL_LISTENER_KEY,
    MATERIAL_LISTENER_CLIENT_CA,
    MATERIAL_PARENT_PASSWORD,
    MATERIAL_STORE_PASSWORD,
    MATERIAL_TOKEN_KEY, /* One for each of `identity.tokens.keys`. */
    MATERIAL_REVOKED,   /* The lines of the revocation file. */
};

void material_add(struct buf *material, enum material_kind kind, struct slice bytes);
/* The item of that kind with this index, from 0; empty if there is none. */
struct slice material_find(struct slice material, enum material_kind kind, size_t index);
