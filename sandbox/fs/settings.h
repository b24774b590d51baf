/* The files that yett writes into a sandbox, before its root is sealed. */
#pragma once

#include "sandbox/plan.h"

/* Its own resolver, hosts and users, over the host's. */
MUST_USE bool settings_write_names(const struct plan *, struct problem *);
/* The trust stores of ca/truststore/trust.h, where programs look for them. */
MUST_USE bool settings_write_trust(const struct plan *, struct slice system_roots, struct slice own,
                                   struct problem *);
/* A lease that the policy hands in as a file. */
MUST_USE bool settings_write_lease(const char *path, struct slice content, struct problem *);
