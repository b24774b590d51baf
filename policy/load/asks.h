/* `ask:`. Its rules are compiled twice (see struct asks), in matchers of their own. */
#pragma once

#include "policy/load/loader.h"

/* A zeroed one is empty. */
struct owned_asks {
    struct asks asks;
    struct ruleset matching, permitting;
    struct matcher matching_rules, permitting_rules;
    struct buf list; /* Holds `asks.rules`. */
};

/* Sets `ruleset->asks` if either list has a rule. Either may be NULL. */
MUST_USE bool asks_read(struct loader *, const struct node *inherited, const struct node *own,
                        struct owned_asks *, struct ruleset *ruleset);
void asks_free(struct owned_asks *);
