#include "gateway/keeper/live_rules.h"

#include "base/json.h"
#include "policy/host_names.h"
#include "tenant/overlay.h"
#include "upstream/guard.h"

#define LONGEST_MS (INT64_MAX / 4)

struct edit {
    json_t *list; /* A copy. */
    const struct rule_editor *editor;
    struct problem *problem;
    bool done;
};

static bool is_allow(const json_t *rule)
{
    return strcmp(json_text(rule, "op"), "allow") == 0;
}

static int64_t expiry_of(const json_t *rule)
{
    return json_integer_value(json_object_get(rule, "until_ms"));
}

static bool has_expired(const json_t *rule, int64_t now_ms)
{
    return expiry_of(rule) && expiry_of(rule) <= now_ms;
}

static json_t *new_list(void)
{
    return must_have(json_pack("{si s[] s[]}", "v", RULE_LIST_VERSION, "rules", "registries"));
}

static bool compiles(json_t *list, enum overlay_origin origin, struct problem *problem)
{
    const struct overlay *overlay = overlay_compile(list, origin, problem);
    overlay_release(overlay);
    return overlay &&
           (json_dumpb(list, NULL, 0, JSON_COMPACT) <= RULE_LIST_BYTES ||
            problem_set(problem,
                        "a sandbox's own rules take at most %d KiB; shorten some with wildcards",
                        RULE_LIST_BYTES / KIB));
}

/* Removes the rule of that kind and text, and returns it; or NULL. */
static json_t *take_rule(json_t *list, bool allow, const char *text)
{
    json_t *rules = json_object_get(list, "rules");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        json_t *rule = json_array_get(rules, i);
        if (is_allow(rule) != allow || strcmp(json_text(rule, "rule"), text) != 0)
            continue;
        json_incref(rule);
        json_array_remove(rules, i);
        return rule;
    }
    return NULL;
}

static void append_rule(json_t *list, json_t *rule)
{
    if (json_array_append_new(json_object_get(list, "rules"), rule) != 0)
        must_have(NULL);
}

static json_t *new_rule(const struct edit *edit, const struct message *change)
{
    int64_t for_ms = LESSER(message_number(change, "for_ms"), LONGEST_MS);
    return must_have(json_pack("{ss ss sI}", "op", message_text(change, "op"), "rule",
                               message_text(change, "rule"), "until_ms",
                               (json_int_t)(for_ms ? edit->editor->now_ms + for_ms : 0)));
}

static bool guard_permits(const struct ruleset *ruleset, struct address address)
{
    const struct upstream_spec *upstream = &ruleset->policy->gateway.upstream;
    struct address_list open = {upstream->addresses, upstream->address_count};
    struct guard guard = {&(struct address_permit){.lists = {&open}, .count = 1}};
    return guard_judge(&guard, &(struct endpoint){address}).permitted;
}

static bool is_guarded(const struct ruleset *ruleset, const struct rule *allow)
{
    const struct address_list *named = rule_addresses(allow);
    for (size_t i = 0; i < named->count; i++)
        if (guard_permits(ruleset, named->ranges[i].first))
            return false;
    return named->count > 0;
}

/* Fails if it is plain that the allow would have no effect. */
static bool can_apply(const struct rule *allow, const struct ruleset *ruleset,
                      const struct ruleset *live_denies, struct problem *problem)
{
    const struct rule *other = ruleset_deny_covering(ruleset, allow);
    if (other)
        return problem_set(
            problem, "the policy's deny '%s' wins over any allow; edit the policy, and reload it",
            other->text.at);
    if (live_denies && (other = ruleset_deny_covering(live_denies, allow)))
        return problem_set(problem,
                           "the live deny '%s' wins over any allow; to lift it, allow exactly '%s'",
                           other->text.at, other->preset.len ? other->preset.at : other->text.at);
    if ((other = ruleset_bypassed_by_rule(ruleset, allow)))
        return problem_set(
            problem,
            "the tunnel '%s' would bypass the policy's rule '%s'; allow https:// in its place",
            allow->text.at, other->text.at);
    if (rule_names_localhost(allow) && !guard_permits(ruleset, address_from_v4(INADDR_LOOPBACK)))
        return problem_set(problem,
                           "'%s' does not reach the host's loopback from a sandbox; for that, "
                           "allow tcp://" LOOPBACK_HOST ":PORT in the policy or with `yett run`",
                           allow->text.at);
    return !is_guarded(ruleset, allow) ||
           problem_set(problem,
                       "the address guard refuses '%s', and a live allow cannot lift the guard; "
                       "put the rule in the policy, and reload it",
                       allow->text.at);
}

/* A preset is worth granting if any of its rules is. */
static bool check_grant(const struct edit *edit, json_t *grant)
{
    const struct ruleset *ruleset = edit->editor->ruleset;
    if (ruleset->policy->forwards)
        return problem_set(
            edit->problem,
            "a remote gateway decides what this sandbox reaches; change that gateway's policy");
    /* The grant alone, beside the live denies. */
    json_auto_t *trial = must_have(json_pack("{s[O] sO}", "rules", grant, "registries",
                                             json_object_get(edit->list, "registries")));
    const json_t *rules = json_object_get(edit->list, "rules");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (!is_allow(json_array_get(rules, i)))
            append_rule(trial, json_incref(json_array_get(rules, i)));
    const struct overlay *overlay = overlay_compile(trial, OVERLAY_NEW, edit->problem);
    bool applies = false;
    if (overlay)
        problem_set(edit->problem, "that preset has no rule on this host");
    for (size_t i = 0; overlay && i < overlay->grants->allow_count && !applies; i++)
        applies = can_apply(overlay->grants->allows[i], ruleset, overlay->denies, edit->problem);
    overlay_release(overlay);
    return applies;
}

static void add_allow(void *owner, struct message *change)
{
    struct edit *edit = owner;
    const char *text = message_text(change, "rule");
    if (!edit->editor->may_grant) {
        problem_set(edit->problem,
                    "only the gateway's own user and root may allow more than its policy does");
        return;
    }
    json_auto_t *earlier = take_rule(edit->list, true, text);
    json_auto_t *deny = take_rule(edit->list, false, text);
    json_t *lifted = deny ? deny : json_object_get(earlier, "lifted");
    json_t *grant = new_rule(edit, change);
    if (lifted && expiry_of(grant) && json_object_set(grant, "lifted", lifted) != 0)
        must_have(NULL);
    /* Lifting a deny has an effect even where the grant has none. */
    edit->done = lifted || check_grant(edit, grant);
    append_rule(edit->list, grant);
}

static void add_deny(void *owner, struct message *change)
{
    struct edit *edit = owner;
    const char *text = message_text(change, "rule");
    json_decref(take_rule(edit->list, false, text));
    /* A grant of the same text stays, for when this deny expires. */
    json_t *grant = take_rule(edit->list, true, text);
    json_object_del(grant, "lifted");
    if (grant)
        append_rule(edit->list, grant);
    append_rule(edit->list, new_rule(edit, change));
    /* A deny that is lifted for a time keeps its place, so that there is room when it returns. */
    const json_t *rules = json_object_get(edit->list, "rules");
    size_t denies = 0;
    for (size_t i = 0; i < json_array_size(rules); i++)
        denies += !is_allow(json_array_get(rules, i)) ||
                  json_object_get(json_array_get(rules, i), "lifted");
    edit->done =
        denies <= OVERLAY_RULES ||
        problem_set(edit->problem, "a sandbox can have %d live denies; join some with wildcards",
                    OVERLAY_RULES);
}

static void replace_narrowing(void *owner, struct message *change)
{
    struct edit *edit = owner;
    json_t *narrow = json_pack(
        "{sO* sO sO sb}", "headers", json_object_get(change->json, "headers"), "allow",
        json_object_get(change->json, "allow"), "deny", json_object_get(change->json, "deny"),
        "internet", message_flag(change, "internet"));
    if (json_object_set_new(edit->list, "narrow", narrow) != 0)
        must_have(NULL);
    edit->done = true;
}

static const struct message_row changes[] = {
    {"allow",
     ANY_PHASE,
     add_allow,
     {{"rule", MEMBER_TEXT}, {"for_ms", MEMBER_AMOUNT}, {"by", MEMBER_TEXT}}},
    {"deny",
     ANY_PHASE,
     add_deny,
     {{"rule", MEMBER_TEXT}, {"for_ms", MEMBER_AMOUNT}, {"by", MEMBER_TEXT}}},
    {"narrow",
     ANY_PHASE,
     replace_narrowing,
     {{"allow", MEMBER_TEXTS},
      {"deny", MEMBER_TEXTS},
      {"internet", MEMBER_FLAG},
      {"by", MEMBER_TEXT, .optional = true}}},
    {0},
};

json_t *live_rules_change(const json_t *list, const struct message *change,
                          const struct rule_editor *editor, struct problem *problem)
{
    if (strlen(message_text(change, "by")) > RULE_CHANGE_BY_BYTES) {
        problem_set(problem, "`by` takes at most %d bytes", RULE_CHANGE_BY_BYTES);
        return NULL;
    }
    /* Each `op` has its own members, so it is looked up as a type. */
    json_auto_t *by_op = must_have(json_copy(change->json));
    json_object_set_new(by_op, "type", json_string(message_text(change, "op")));
    struct edit edit = {list ? must_have(json_deep_copy(list)) : new_list(), editor, problem};
    enum dispatch result = message_dispatch(changes, 0, &edit, &(struct message){by_op}, problem);
    if (result == DISPATCH_UNKNOWN)
        problem_set(problem,
                    "a change of rules needs UTF-8 text, and an `op` of allow, deny or narrow");
    if (edit.done && compiles(edit.list, OVERLAY_NEW, problem))
        return edit.list;
    json_decref(edit.list);
    return NULL;
}

static bool any_lifts(const struct ruleset *grants, const struct rule *ask)
{
    for (size_t i = 0; i < grants->allow_count; i++)
        if (rule_lifts_ask(grants->allows[i], ask))
            return true;
    return false;
}

json_t *live_rules_lifted_asks(const json_t *list, const struct message *change,
                               const struct ruleset *ruleset)
{
    json_t *texts = must_have(json_array());
    const struct asks *asks = ruleset->asks;
    if (!asks || !is_allow(change->json))
        return texts;
    json_auto_t *alone = must_have(json_pack("{s[{ss ss}] sO}", "rules", "op", "allow", "rule",
                                             message_text(change, "rule"), "registries",
                                             json_object_get(list, "registries")));
    struct problem ignored; /* The whole list has compiled, so only memory can be lacking. */
    const struct overlay *overlay =
        must_have((void *)overlay_compile(alone, OVERLAY_RECORDED, &ignored));
    for (size_t i = 0; i < asks->count && json_array_size(texts) < LIFTED_ASKS_NAMED; i++)
        if (overlay->grants && any_lifts(overlay->grants, asks->rules[i]))
            json_array_append_new(texts, json_string(asks->rules[i]->text.at));
    overlay_release(overlay);
    return texts;
}

/* The deepest value of a sound list is a member of a lifted rule. */
enum { RULE_LIST_DEPTH = 4 };

/* Inside a message, one nested to the parser's limit would break the channel to the worker. */
static bool is_shallow(json_t *value, int levels)
{
    const char *name;
    json_t *member;
    json_object_foreach (value, name, member) {
        if (!levels || !is_shallow(member, levels - 1))
            return false;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!levels || !is_shallow(json_array_get(value, i), levels - 1))
            return false;
    return true;
}

json_t *live_rules_load(struct slice saved, const struct rule_editor *editor,
                        struct problem *problem)
{
    json_auto_t *list = saved.len <= RULE_LIST_BYTES
                            ? json_loadb(saved.at, saved.len, JSON_REJECT_DUPLICATES, NULL)
                            : NULL;
    if (json_integer_value(json_object_get(list, "v")) != RULE_LIST_VERSION ||
        !is_shallow(list, RULE_LIST_DEPTH)) {
        problem_set(problem, "they are damaged, or from another version of yett");
        return NULL;
    }
    const json_t *rules = json_object_get(list, "rules");
    for (size_t i = 0; i < json_array_size(rules) && !editor->may_grant; i++)
        if (is_allow(json_array_get(rules, i))) {
            problem_set(problem, "they hold an allow, which this user may not add");
            return NULL;
        }
    return compiles(list, OVERLAY_RECORDED, problem)
               ? live_rules_expire(list, editor->now_ms, NULL, NULL)
               : NULL;
}

int64_t live_rules_next_expiry(const json_t *list)
{
    const json_t *rules = json_object_get(list, "rules");
    int64_t next_ms = 0;
    for (size_t i = 0; i < json_array_size(rules); i++) {
        int64_t until_ms = expiry_of(json_array_get(rules, i));
        if (until_ms && (!next_ms || until_ms < next_ms))
            next_ms = until_ms;
    }
    return LESSER(next_ms, 2 * LONGEST_MS);
}

json_t *live_rules_expire(const json_t *list, int64_t now_ms,
                          void (*expired)(void *owner, const char *op, const char *rule),
                          void *owner)
{
    json_t *kept = must_have(json_copy((json_t *)list));
    if (json_object_set_new(kept, "rules", json_array()) != 0)
        must_have(NULL);
    const json_t *rules = json_object_get(list, "rules");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        json_t *rule = json_array_get(rules, i), *lifted = json_object_get(rule, "lifted");
        if (!has_expired(rule, now_ms)) {
            append_rule(kept, json_incref(rule));
            continue;
        }
        if (expired)
            expired(owner, json_text(rule, "op"), json_text(rule, "rule"));
        if (lifted && !is_allow(lifted) && !has_expired(lifted, now_ms))
            append_rule(kept, json_incref(lifted));
    }
    return kept;
}
