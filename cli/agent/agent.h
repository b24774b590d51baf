/* `yett agent`: what the host contributes to an agent's definition. */
#pragma once

#include "policy/policy.h"
#include "policy/spec/agent.h"
#include "policy/spec/sandbox.h"

struct agent {
    struct reader *reader; /* Its arena holds all of these. */
    const char *name;      /* Fit to be a folder's name. */
    const char *origin;    /* For messages. */
    const char *file;      /* The definition's, absolute; NULL for one that is built in. */
    struct slice yaml;
    struct agent_spec spec;
    struct buf passed; /* NAME=VALUE texts from the logins in use, each with a NUL. */
};

/* definition.c. `wanted` is a name or a file. */
MUST_USE bool agent_load(struct agent *, const char *wanted);

/* logins.c. Adds the definition to the source, with each login that the host has, unless `own`, the
 * caller's policy and flags, has a credential for that provider. Says so if there is none at all.
 * With no `own`, no login is added. */
void agent_add_to_source(struct agent *, const struct policy *own, struct policy_source *);
/* Hides each login's file, used or not, and sets the variables that the used ones pass. */
MUST_USE bool agent_add_logins_to_spec(const struct agent *, struct sandbox_spec *);

/* program.c. Finds the program, and shows the sandbox what it needs to run. NULL on failure. */
const char *agent_show_program(const struct agent *, struct sandbox_spec *);
