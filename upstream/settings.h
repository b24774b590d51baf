/* What dialling needs of a policy and of the files that it names. */
#pragma once

#include "dns/resolver.h"
#include "policy/policy.h"
#include "upstream/tls.h"

struct settings {
    struct loop *loop;
    const struct policy *policy; /* NULL, like the rest, until first configured. */
    struct resolver *resolver;
    struct origin_tls *tls;
    struct buf parent_authorization;
    struct endpoint *listeners;
    size_t listener_count;
    /* All that bears on where a connection leads and whom it trusts, to compare on a reload. */
    struct buf fingerprint;
};

/* Changes nothing if it fails. `changed` says that connections made before no longer fit. */
MUST_USE bool settings_update(struct settings *settings, const struct policy *policy,
                              const struct upstream_files *files, bool *changed, struct problem *);
void settings_free(struct settings *settings);
