/* One generation of what the worker runs with: a policy, and what that names. It never changes. The
 * control thread makes it, and frees it once every traffic thread has moved on. */
#pragma once

#include "base/channel.h"
#include "policy/policy.h"
#include "proxy/material.h"
#include "upstream/upstream.h"

struct worker_settings {
    const struct policy *policy;
    struct slice material; /* For material_find. */
    struct upstream_material upstream;
    SSL_CTX **listener_tls; /* For each proxy listener; NULL where it has no TLS. */
    size_t listener_tls_count;
    struct arena arena;
};

/* From a `configure` message. NULL if any part is unusable. `loop` is the caller's own. */
struct worker_settings *worker_settings_new(struct loop *loop, const struct message *message,
                                            struct problem *);
void worker_settings_free(struct worker_settings *settings); /* Ignores NULL. */
