/* The list of one sandbox's own rules, as the keeper edits it. It is the JSON of tenant/overlay.h,
 * which also serves as its saved form, with `v` and with these in each rule:
 *
 *     until_ms  when it expires, on the steady clock; 0 for never
 *     lifted    in an allow: the live deny that it replaced, which returns when the allow expires
 *
 * A list is never edited in place. Each function that returns one gives a new reference. */
#pragma once

#include "base/dispatch.h"
#include "policy/policy.h"

enum { RULE_LIST_VERSION = 1, RULE_LIST_BYTES = 256 * KIB, RULE_CHANGE_BY_BYTES = 256 };
enum { LIFTED_ASKS_NAMED = 16 };

struct rule_editor {
    const struct ruleset *ruleset; /* The sandbox's, in the present policy. */
    bool may_grant;
    int64_t now_ms;
};

/* The list after the change, which is a `rules` message; or NULL. `list` may be NULL. */
json_t *live_rules_change(const json_t *list, const struct message *change,
                          const struct rule_editor *editor, struct problem *problem);
/* The texts of the policy's asks that the change's allow lifts, wholly or in part; at most
 * LIFTED_ASKS_NAMED. `list` is the one after the change. */
json_t *live_rules_lifted_asks(const json_t *list, const struct message *change,
                               const struct ruleset *ruleset);
/* A list that a client has held for a gateway that is gone. It may be hostile. NULL on failure. */
json_t *live_rules_load(struct slice saved, const struct rule_editor *editor,
                        struct problem *problem);

/* When the next rule expires, or 0. */
int64_t live_rules_next_expiry(const json_t *list);
/* The list without the rules that have expired. Calls `expired`, unless it is NULL, for each. */
json_t *live_rules_expire(const json_t *list, int64_t now_ms,
                          void (*expired)(void *owner, const char *op, const char *rule),
                          void *owner);
