/* One generation of what the worker runs with: a policy, and what that names. It never changes. The
 * control thread makes it, and frees it once every traffic thread has moved on. */
#pragma once

#include "base/channel.h"
#include "gateway/config_blob.h"
#include "policy/policy.h"
#include "tenant/identity.h"
#include "tenant/store/connection.h"
#include "upstream/upstream.h"

struct worker_settings {
    const struct policy *policy;
    struct slice config_blob; /* For config_blob_find. */
    struct upstream_files upstream;
    SSL_CTX **listener_tls; /* For each proxy listener; NULL where it has no TLS. */
    size_t listener_tls_count;
    struct identity_settings identity;
    struct arena arena;
};

/* From a `configure` message. NULL if any part is unusable. `loop` is the caller's own. */
struct worker_settings *worker_settings_new(struct loop *loop, const struct message *message,
                                            struct problem *);
void worker_settings_free(struct worker_settings *settings); /* Ignores NULL. */

/* How to reach the store from the thread that owns `upstream`. */
struct store_access worker_settings_store(const struct worker_settings *settings,
                                          struct upstream *upstream);
