/* The text of a rule: [METHODS] [SCHEME://]HOST[:PORT][/PATH]. */
#pragma once

#include "policy/load/loader.h"

/* A word with no dot and no scheme. */
bool is_preset_name(struct slice text);
bool is_known_method(struct slice word); /* In any letter case. */

/* Sets the rule's text, scope, path and methods, and adds to its addresses any that it names.
 * `methods` is the long form's key, or NULL. */
MUST_USE bool target_read(struct reader *, const struct node *url, const struct node *methods,
                          enum rule_role, struct compiled_rule *);
MUST_USE bool target_set_path(struct reader *, struct symbols path, struct compiled_rule *);

/* A host or a pattern of hosts, made canonical in the policy's memory. */
MUST_USE bool host_pattern_read(struct reader *, const struct node *at, struct slice text,
                                struct slice *pattern, enum host_kind *);
