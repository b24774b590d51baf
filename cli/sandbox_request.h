/* What the commands that change a running sandbox share. */
#pragma once

#include "cli/command.h"
#include "sandbox/control/client.h"

enum { EXIT_NO_SANDBOX = 1 };

#define REQUEST_STATUSES                                                                           \
    "ID is a sandbox's id, or a unique prefix of it. Exits 0 once it is done, 1 if there is no\n"  \
    "such sandbox, and 2 if it was refused.\n"

/* Says what went wrong, if anything did, and returns the status to exit with. */
int request_status(enum sandbox_answer, const struct problem *);
/* Takes the reference to `request`, sends it to the sandbox, and returns as above. */
int request_of_sandbox(const char *id, json_t *request);
/* The commands whose words are ids: calls `act` for each, and returns the highest status. */
int request_for_each(const struct arguments *,
                     int (*act)(const struct arguments *, const char *id));
/* `yett allow` and `yett deny`, whose names are the operations. */
int request_rule_change(const struct arguments *);
/* Leaves `*ms` alone without the flag. False once it has said what is wrong. */
MUST_USE bool request_duration(const struct arguments *, const char *flag, int64_t *ms);
