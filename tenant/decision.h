/* The one place where the gateway decides what a sandbox may reach. The DNS server, CONNECT, new
 * connections and requests all call tenant_decide, which consults the policy and the tenant's
 * overlay. */
#pragma once

#include "policy/answer.h"
#include "policy/verdict.h"
#include "tenant/tenant.h"

enum access_kind {
    ACCESS_NAME,       /* May `host` be looked up? */
    ACCESS_CONNECTION, /* Could anything be allowed on a connection to `host` and `port`? */
    ACCESS_REQUEST,    /* May `request`, an HTTP request or a tunnel, go to its origin? */
};

struct access {
    enum access_kind kind;
    const struct host *host;
    uint16_t port;
    const struct policy_query *request;
    bool approved; /* Someone has approved this very request. */
};

struct ruling {
    enum answer answer;
    enum conn_mode mode; /* For ACCESS_CONNECTION. CONN_MODE_NONE exactly when it is denied. */
};

/* `ruleset` is the tenant's, in the policy that the caller holds. The decision need not be zeroed.
 * For ACCESS_NAME only its verdict, fault and rule are set.
 *
 * Only a request waits on ANSWER_ASK. A name gets a synthetic address and a connection is accepted,
 * since neither sends anything out, and the request or tunnel that follows is decided in its turn.
 */
struct ruling tenant_decide(struct tenant *tenant, const struct ruleset *ruleset,
                            const struct access *access, struct decision *decision);
