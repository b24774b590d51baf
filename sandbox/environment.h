/* The environment of a sandbox's processes: texts of NAME=VALUE, each with its NUL, as the guest
 * takes them. Of two with one name, the later holds. */
#pragma once

#include "base/buf.h"
#include "sandbox/plan.h"

#include <jansson.h>
#include <limits.h>

/* `attached` is the keeper's message of that name, and `leases` its raw bytes. Fails rather than
 * pass a secret in. */
MUST_USE bool environment_build(struct buf *list, const struct plan *, json_t *attached,
                                struct slice leases, struct problem *);

/* Takes one lease: a variable (kind 'e') or a file ('f'). Both parts end with a NUL. */
MUST_USE bool environment_take_lease(struct slice *leases, uint8_t *kind, struct slice *name,
                                     struct slice *value);

/* Finds a program's name on the caller's PATH: among what the plan shows, or with no plan on the
 * whole host. */
MUST_USE bool environment_find_program(const struct plan *, const char *name, char found[PATH_MAX]);
/* Says so if the command is not the one that the caller's own shell would run. */
void environment_say_if_another_runs(const struct plan *);
/* For a command that the sandbox could not find: how to show it if the host has it. */
void environment_explain_missing(const struct plan *, struct problem *);
