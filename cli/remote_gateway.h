/* `yett run --gateway URL`. The run still has a small gateway of its own, which holds the token,
 * answers DNS, and passes every connection to the remote one to be judged. */
#pragma once

#include "policy/policy.h"

#include <jansson.h>

#define TOKEN_VARIABLE "YETT_TOKEN"

struct remote_gateway {
    struct policy_source source; /* These two are for the run's own gateway. */
    const struct policy *policy;
    json_t *page;         /* What the remote one says at http://yett.internal/. */
    struct slice trusted; /* Its CA, as PEM. */
    json_t *placeholders; /* Variables and their values. */
};

bool remote_gateway_named(const char *choice); /* A URL, and not the path of a socket. */

/* Asks the remote gateway for this sandbox's terms. `local` supplies the ca_files, hosts and
 * resolvers with which to reach it; `ca_file` may be NULL. Free the result even after a failure. */
MUST_USE bool remote_gateway_open(struct remote_gateway *remote, const char *url,
                                  const char *ca_file, const struct policy *local,
                                  struct problem *problem);
void remote_gateway_free(struct remote_gateway *remote);
