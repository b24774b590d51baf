/* Takes back a lease or a login of an entry, with a few quick tries. */
#pragma once

#include "secrets/entry.h"

enum {
    REVOKE_TRIES = 3,
    REVOKE_PAUSE_MS = 200,
    REVOKE_REPLACED_MS = 5 * 60 * 1000, /* Requests under way may still be using it. */
};

/* Does nothing for NULL, or for a value that cannot be revoked or has expired by then. With
 * SECRET_NEVER it waits for lease_revokes_start_now. */
void lease_revoke_plan(struct entry *entry, struct secret_value *value, int64_t after_ms);
void lease_revokes_start_now(struct entry *entry);
void lease_revokes_discard(struct entry *entry);
