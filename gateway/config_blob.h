/* All that the worker is given in place of files: the policy's source, and what the policy names.
 * It is a run of tagged items, of which one kind may come several times. */
#pragma once

#include "base/buf.h"

enum config_blob_kind {
    CONFIG_POLICY,      /* As policy_source_encode writes it. */
    CONFIG_TRUSTED,     /* PEM of all that a sandbox should trust beside the system's roots. */
    CONFIG_UPSTREAM_CA, /* PEM of `upstream.ca_files`. */
    CONFIG_ETC_HOSTS,
    CONFIG_RESOLV_CONF,
    CONFIG_CLIENT_CHAIN, /* These two for each of `upstream.client_certificates`. */
    CONFIG_CLIENT_KEY,
    CONFIG_LISTENER_CHAIN, /* These three for each proxy listener; empty where it has none. */
    CONFIG_LISTENER_KEY,
    CONFIG_LISTENER_CLIENT_CA,
    CONFIG_PARENT_PASSWORD,
    CONFIG_STORE_PASSWORD,
    CONFIG_TOKEN_KEY, /* One for each of `identity.tokens.keys`. */
    CONFIG_REVOKED,   /* The lines of the revocation file. */
};

void config_blob_add(struct buf *config_blob, enum config_blob_kind kind, struct slice bytes);
/* The item of that kind with this index, from 0; empty if there is none. */
struct slice config_blob_find(struct slice config_blob, enum config_blob_kind kind, size_t index);
