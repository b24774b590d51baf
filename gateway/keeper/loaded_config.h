/* What the keeper reads from files for one generation of the policy. Loading one blocks and touches
 * no loop, so a reload does it on a thread of its own. */
#pragma once

#include "audit/chain/key.h"
#include "ca/authority.h"
#include "policy/policy.h"

#include <sys/types.h>

struct loaded_config {
    const struct policy *policy;
    struct authority *authority; /* NULL if the keeper's present one is to stay. */
    struct buf config_blob;  /* gateway/config_blob.h, less what comes from secrets and the CA. */
    struct buf also_trusted; /* PEM that sandboxes trust beside the CA. */
    struct chain_key audit_key;
    char *revocation_directory; /* NULL if it takes no tokens, or has a store. */
    /* Who may use the control socket, beside the gateway's own user and root. */
    uid_t *users;
    gid_t *groups;
    size_t user_count, group_count;
};

enum loaded_config_occasion {
    LOAD_FOR_SERVE,        /* Makes the CA's files if they are absent. */
    LOAD_FOR_SERVE_RELOAD, /* Only reads them. */
    LOAD_FOR_RUN,          /* A run has no listeners. Its CA may live in memory alone. */
    LOAD_FOR_RUN_RELOAD,   /* It keeps its CA, which the sandbox was told to trust. */
};

/* Takes the reference to the policy, also when it fails (NULL). */
struct loaded_config *loaded_config_read(const struct policy_source *source,
                                         const struct policy *policy,
                                         enum loaded_config_occasion occasion,
                                         struct problem *problem);
void loaded_config_free(struct loaded_config *config); /* Ignores NULL. */

/* `state_dir`, or else the usual one. For free(); NULL on failure. */
char *loaded_config_state_directory(const struct gateway_spec *gateway, struct problem *problem);

/* Appends, as PEM, all that the clients of `yett serve` trust beside the system's roots. Makes the
 * CA if there is none. It is for commands: the user need not be allowed to read the CA's key. */
MUST_USE bool loaded_config_read_public_trust(const struct gateway_spec *gateway, struct buf *pem,
                                              struct problem *problem);
