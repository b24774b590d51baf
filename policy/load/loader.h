/* What the parts of policy_compile share. */
#pragma once

#include "policy/match/matcher.h"
#include "policy/node.h"
#include "policy/spec/agent.h"

enum {
    POLICY_MAX_RULES = 500 * 1000, /* With presets written out. */
    RULE_MAX_BYTES = 4096,
    RULESET_MAX_ROUTES = 1024,
};

struct loader {
    struct reader *reader;
    struct policy_source *source;
    struct secret_specs *secrets;
    struct sandbox_spec *sandbox;
    const struct node **preset_trees; /* By index; each is parsed on first use. */
    uint32_t rule_count;
};

enum rule_role { ROLE_ALLOW, ROLE_DENY };

/* One `allow:` or `deny:` as it is read. */
struct rule_list {
    struct loader *loader;
    struct matcher *matcher;
    enum rule_role role;
    bool top_level;
    struct buf rules; /* Of `const struct rule *`. */
    struct table rate_keys;
};

/* Sets the list's rules in the matcher, and hands them back in order. */
MUST_USE bool rule_list_read(struct rule_list *, const struct node *,
                             const struct rule *const **rules, size_t *count);

/* Checks a copy of the draft, and adds that. */
MUST_USE bool rule_list_add(struct rule_list *, const struct compiled_rule *draft);

MUST_USE bool routes_read(struct reader *, const struct node *, struct matcher *);

/* Fails if a tunnel would bypass a deny, a restriction or an injection. */
MUST_USE bool tunnels_check(struct reader *, const struct matcher *);

/* The document with the rules and logins of the source's agent, if it has one; NULL on failure. */
const struct node *agent_apply(struct reader *, struct policy_source *, const struct node *,
                               struct agent_spec *agent);

/* The document with the source's flags added to `allow`, `deny` and `secrets`; NULL on failure. */
const struct node *flags_apply(struct reader *, const struct policy_source *, const struct node *);
