/* What the keeper reads from files for one generation of the policy. Taking one blocks and touches
 * no loop, so a reload does it on a thread of its own. */
#pragma once

#include "ca/authority.h"
#include "policy/policy.h"

#include <sys/types.h>

struct snapshot {
    const struct policy *policy;
    struct authority *authority; /* NULL if the keeper's present one is to stay. */
    struct buf material;         /* proxy/material.h, less what comes from secrets and the CA. */
    struct buf also_trusted;     /* PEM that sandboxes trust beside the CA. */
    char *revocation_directory;  /* NULL if it takes no tokens, or has a store. */
    /* Who may use the control socket, beside the gateway's own user and root. */
    uid_t *users;
    gid_t *groups;
    size_t user_count, group_count;
};

enum snapshot_occasion {
    SNAPSHOT_SERVE,        /* Makes the CA's files if they are absent. */
    SNAPSHOT_SERVE_RELOAD, /* Only reads them. */
    SNAPSHOT_RUN,          /* A run has no listeners. Its CA may live in memory alone. */
    SNAPSHOT_RUN_RELOAD,   /* And stays, since the sandbox was told to trust that one. */
};

/* Takes the reference to the policy, also when it fails (NULL). */
struct snapshot *snapshot_take(const struct policy_source *source, const struct policy *policy,
                               enum snapshot_occasion occasion, struct problem *problem);
void snapshot_free(struct snapshot *snapshot); /* Ignores NULL. */

/* `state_dir`, or else the usual one. For free(); NULL on failure. */
char *snapshot_state_directory(const struct gateway_spec *gateway, struct problem *problem);

/* Appends, as PEM, all that the clients of `yett serve` trust beside the system's roots. Makes the
 * CA if there is none. It is for commands: the user need not be allowed to read the CA's key. */
MUST_USE bool snapshot_read_public_trust(const struct gateway_spec *gateway, struct buf *pem,
                                         struct problem *problem);
