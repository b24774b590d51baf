/* What the judges of requests and of connections share. */
#pragma once

#include "policy/match/permit.h"

/* Empties the decision, which then refuses with FAULT_NOT_ALLOWED. */
void decision_begin(struct decision *, const struct matcher *);
/* FAULT_NONE allows. `rule` may be NULL. */
void decision_set(struct decision *, enum fault, const struct compiled_rule *rule);
void decision_allow_to_learn(struct decision *);
void decision_allow_to_forward(struct decision *);

bool ruleset_learns(const struct ruleset *, const struct host_query *);

void judge_tunnel(const struct ruleset *, const struct url *, struct decision *);
