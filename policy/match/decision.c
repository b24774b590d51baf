#include "policy/match/decision.h"

#include "policy/node.h"

static const struct node LEARN_PLACE = {.origin = "--learn"};
static const struct compiled_rule LEARN_RULE = {
    .rule = {.text = SLICE_INIT("--learn"), .node = &LEARN_PLACE},
};

static const struct node FORWARD_PLACE = {.origin = "--gateway"};
static const struct compiled_rule FORWARD_RULE = {
    .rule = {.text = SLICE_INIT("--gateway"), .node = &FORWARD_PLACE},
};

void decision_begin(struct decision *decision, const struct matcher *matcher)
{
    memset(decision, 0, offsetof(struct decision, rates));
    decision->fault = FAULT_NOT_ALLOWED;
    address_permit_begin(&decision->permit, matcher);
}

void decision_set(struct decision *decision, enum fault fault, const struct compiled_rule *rule)
{
    if (fault != FAULT_NONE) {
        memset(decision, 0, offsetof(struct decision, rates));
        decision->permit.count = 0;
    }
    decision->verdict = fault == FAULT_NONE ? VERDICT_ALLOW : VERDICT_DENY;
    decision->fault = fault;
    decision->rule = rule ? &rule->rule : NULL;
}

void decision_allow_to_learn(struct decision *decision)
{
    decision_set(decision, FAULT_NONE, &LEARN_RULE);
    decision->learned = true;
}

void decision_allow_to_forward(struct decision *decision)
{
    decision_set(decision, FAULT_NONE, &FORWARD_RULE);
}

bool ruleset_learns(const struct ruleset *ruleset, const struct host_query *host)
{
    return ruleset->policy->learn && !host->is_address && !host->is_reserved;
}
