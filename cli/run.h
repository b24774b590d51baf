/* Starts a sandbox from the flags of `yett run`, for each command that takes them. */
#pragma once

#include "cli/command.h"
#include "policy/source.h"

extern const struct flag run_flags[];

/* Runs the words of `arguments`, and returns the status to exit with. --policy and the flags for
 * rules are added to `source`, which may be empty. */
int run_sandbox(const struct arguments *arguments, struct policy_source *source);
