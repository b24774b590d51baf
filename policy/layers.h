/* For judging by several rulesets at once, as when a sandbox has rules of its own on top of the
 * policy. Like policy/verdict.h these are pure, and their results point into the policies. */
#pragma once

#include "policy/verdict.h"

/* Where a sandbox's own rules keep it from connecting, whatever name led there. */
struct address_filter {
    const struct ruleset *denies; /* May be NULL. Its denies of a whole address apply. */
    struct address_list allowed;  /* These pass the two tests below. */
    struct address_list denied;
    bool denies_others;
};

bool address_filter_passes(const struct address_filter *, const struct endpoint *);
bool address_list_has(const struct address_list *, const struct address *);

/* The first deny of every request to that port, or NULL. With port 0, to every port. */
const struct rule *ruleset_total_deny(const struct ruleset *, const struct host *, uint16_t port);
/* The first deny, restriction or injection that a tunnel to that port would bypass, or NULL. */
const struct rule *ruleset_bypassed_by_tunnel(const struct ruleset *, const struct host *,
                                              uint16_t port);

/* These take an allow of another ruleset. Each result may be NULL. */
const struct rule *ruleset_deny_covering(const struct ruleset *, const struct rule *allow);
const struct rule *ruleset_bypassed_by_rule(const struct ruleset *, const struct rule *allow);
/* Whether the allow may match a request that needs approval by the ask. Conditions are ignored. */
bool rule_lifts_ask(const struct rule *allow, const struct rule *ask);
/* The addresses for which the rule would lift the guard. */
const struct address_list *rule_addresses(const struct rule *allow);

/* Stands in for the rule of what is asked about because no rule matched it. */
const struct rule *unlisted_rule(void);
bool host_is_reserved(const struct host *); /* No resolver is asked for such a name. */

/* Fills in the decision on a name, a connection or a tunnel as if `ruleset` had that allow, but
 * with the guard left as it is. */
void decision_grant(struct decision *, const struct ruleset *, const struct rule *allow);
void decision_deny(struct decision *, const struct rule *deny);
