/* Keeps each budget's key in the store for as long as its sandbox lives. A claim does so too, but a
 * sandbox also lives on through open connections, fresh tokens and requests that need no claim. One
 * thread of a process does this, for all of its sandboxes. */
#pragma once

#include "tenant/store/script.h"

enum {
    RENEWAL_SWEEP_MS = 1000,
    RENEWALS_A_SWEEP = 4096, /* The others wait for the next. */
    /* After its last use. The sandbox may be paused meanwhile, and the API deletes the key when the
     * sandbox ends. */
    FLEET_BUDGET_DAYS = 30,
};

/* Embedded in its owner, zeroed. */
struct renewal {
    struct claim_script *script;
    struct tenants *tenants;
    const struct policy *policy;
    struct timer timer;
    uint64_t epoch; /* A tenant that was last renewed in another one is renewed again. */
    size_t sent;    /* In this sweep. */
};

/* Also after each reload. All is borrowed until the next call of this, or of renewal_stop. */
void renewal_start(struct renewal *, struct loop *, struct claim_script *, struct tenants *,
                   const struct policy *);
/* For when the store may have missed or lost earlier renewals. */
void renewal_repeat_all(struct renewal *);
void renewal_stop(struct renewal *); /* Harmless on a zeroed one. */

/* How long a tenant that is in use now will live if it is not used again; 0 if it never ends. */
int64_t tenant_life_left_ms(const struct tenant *);
