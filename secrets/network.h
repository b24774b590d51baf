/* The keeper's way out to the backends. It is set up at its first use, so a policy whose secrets
 * are all local costs a launch nothing. */
#pragma once

#include "base/loop.h"
#include "base/problem.h"
#include "base/slice.h"

struct endpoint;
struct network;
struct policy;

struct network *network_new(struct loop *loop); /* NULL without memory. */
void network_free(struct network *network);     /* Every call must be over. Ignores NULL. */

/* From now on, use this policy's `upstream:`. Holds the policy, and copies the password. */
void network_follow(struct network *network, const struct policy *policy,
                    struct slice parent_password);
/* One more file of CA certificates, or NULL. Borrows the path. */
void network_also_trust(struct network *network, const char *path);
/* A listener of yett's own, which no guarded request may reach. Borrows it. */
void network_avoid(struct network *network, const struct endpoint *listener);
struct upstream *network_upstream(struct network *network, struct problem *problem); /* Or NULL. */
