/* An agent's definition, as docs/agents.md describes it. Reading one touches no file. */
#pragma once

#include "policy/node.h"

enum { AGENT_MAX_BYTES = 256 * KIB };

/* A key or a subscription login that the host may have. */
struct agent_login {
    const char *provider;        /* The host of the model's API. One login is used for each. */
    const char *variable;        /* Where it is: in this variable, */
    const char *file, *key;      /* or in this file, and perhaps in this member of its JSON. */
    const char *folder_variable; /* If set on the host, it replaces the file's folder. Or NULL. */
    const struct node *secret, *allow;
    const struct node *pass; /* Variables, each with a member of the file that is no secret. */
};

struct agent_spec {
    const char *summary, *program;
    const char *setup; /* A shell script; or NULL. */
    const struct slice *arguments, *telemetry;
    size_t argument_count, telemetry_count;
    const struct agent_login *logins;
    size_t login_count;
    /* Each of these may be NULL. */
    const struct node *search, *show, *registries, *allow, *deny, *sandbox;
};

/* `origin` names the text in messages, and must outlive the spec. */
MUST_USE bool agent_spec_read(struct reader *, const char *origin, struct slice yaml,
                              struct agent_spec *);
