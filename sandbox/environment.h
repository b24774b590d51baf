/* The command's environment, as records of 'e' NAME NUL VALUE NUL: the form in which the keeper
 * hands in leases. Of two with one name, the later holds. */
#pragma once

#include "base/buf.h"
#include "sandbox/plan.h"

#include <jansson.h>

/* `attached` is the keeper's message of that name. Fails rather than pass a secret in. */
MUST_USE bool environment_build(struct buf *records, const struct plan *, json_t *attached,
                                struct problem *);

/* Takes one record, of a variable or (kind 'f') a file. Both parts end with a NUL. */
MUST_USE bool environment_take(struct slice *records, uint8_t *kind, struct slice *name,
                               struct slice *value);

/* For a command that the sandbox could not find: how to show it if the host has it. */
void environment_explain_missing(const struct plan *, struct problem *);
