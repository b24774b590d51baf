/* Whether an exchange may go on. A check that refuses has set the exchange's reply. */
#pragma once

#include "policy/answer.h"
#include "proxy/filter/exchange.h"

/* `ruleset` is the sandbox's, and NULL if the policy no longer has it. */
MUST_USE enum fault check_not_revoked(struct exchange *x, const struct ruleset *ruleset);
/* That check, and then the sandbox's rules. */
MUST_USE enum answer check_rules(struct exchange *x, const struct ruleset *ruleset,
                                 struct decision *decision);
/* Takes that answer for an exchange that is under way, which cannot wait for an approval. */
MUST_USE enum fault check_still_allowed(struct exchange *x, enum answer answer);
/* The record can be written, and the sandbox has room for it. Counts it, once. */
MUST_USE enum fault check_capacity(struct exchange *x);
/* For one that is under way, by the current policy: its rules, its body and its address. */
MUST_USE enum fault check_again(struct exchange *x);

struct policy_query policy_query_of(const struct exchange *x);
