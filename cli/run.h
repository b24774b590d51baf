/* Starts a sandbox from the flags of `yett run`, for each command that takes them. */
#pragma once

#include "cli/command.h"
#include "policy/policy.h"
#include "policy/spec/sandbox.h"

extern const struct flag run_flags[];

/* Either may be NULL. */
struct run_hooks {
    /* Adds to the source, given the policy of --policy and the flags alone. */
    void (*extend)(void *owner, const struct policy *, struct policy_source *);
    /* The last change to the spec, after the policy and the flags. It may fill in the words. */
    bool (*prepare)(void *owner, struct reader *, struct sandbox_spec *);
    void *owner;
};

/* Runs the words of `arguments`, and returns the status to exit with. --policy and the flags for
 * rules are added to `source`, which may be empty. */
int run_sandbox(const struct arguments *arguments, struct policy_source *source,
                struct run_hooks hooks);

/* Adds --policy and the flags for rules to `source`, and compiles it. */
const struct policy *run_compile_policy(const struct arguments *, struct policy_source *source,
                                        struct problem *);
