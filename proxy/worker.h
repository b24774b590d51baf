/* One traffic thread of the worker process, as the pipeline and its filters see it. Everything
 * here belongs to that thread, and outlives its pipeline. */
#pragma once

#include "base/loop.h"
#include "proxy/metrics.h"
#include "tenant/identity.h"

#include <openssl/types.h>

struct worker {
    unsigned index; /* From 0. */
    struct loop *loop;
    /* Replaced between turns of the loop, and then pipeline_rejudge is called. What keeps a pointer
     * into it past this turn takes a reference. */
    const struct policy *policy;
    /* These two are replaced with the policy, and are never to be kept. */
    struct identity_context identity;
    struct slice trusted; /* PEM of all that a sandbox should trust beside the system's roots. */
    struct audit_log *audit;
    struct upstream *upstream;
    struct leaf_cache *leaves;
    struct secret_cache *secrets;
    struct channel *keeper;
    struct pipeline *pipeline;
    struct store_counters *counters; /* NULL without a store. */
    struct metrics metrics;
};

enum listener_kind { LISTENER_PROXY, LISTENER_TRANSPARENT };

/* How a connection came in. It is a plain value, lent to pipeline_accept for the call: a connection
 * that copies it holds the tenant, and makes its SSL at once. */
struct listener_info {
    enum listener_kind kind;
    struct tenant *tenant; /* Set if a supervisor handed the socket in: it is the identity. */
    SSL_CTX *tls; /* Set if the listener itself speaks TLS. It verifies client certificates. */
};
