/* What a long-form rule says beside its URL and methods. */
#pragma once

#include "policy/load/loader.h"

#define CONDITION_KEYS "query", "headers"
#define SETTING_KEYS                                                                               \
    "addresses", "dns", "inject", "plaintext", "websocket", "rate", "meter", "models", "git",      \
        "mcp", "block", "graphql", "json", "min_age"

/* Reads the keys that are there, and leaves the rest of the rule alone. */
MUST_USE bool settings_read(struct loader *, const struct node *map, struct compiled_rule *);
/* Whether they make sense on the rule's target. Also fits the path to `git`. */
MUST_USE bool settings_validate(struct reader *, enum rule_role, struct compiled_rule *);
