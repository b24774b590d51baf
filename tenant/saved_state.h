/* What a sandbox keeps when its gateway dies: shared memory that its supervisor holds open. The
 * worker reads it once, as hostile input, and from then on only writes each change through. So
 * after `kill -9` it is up to date, and nothing has to be flushed. */
#pragma once

#include "dns/name_map.h"
#include "tenant/ledger.h"

enum { SAVED_STATE_VERSION = 1 };

struct saved_state {
    uint32_t version;
    struct saved_budget budget;
    struct saved_names names;
};

/* For a tenant that no traffic thread has seen yet: restores it from the file, which the keeper has
 * checked, and keeps that up to date. The descriptor is borrowed. Fails for want of memory. */
MUST_USE bool tenant_keep_state(struct tenant *tenant, int fd);
