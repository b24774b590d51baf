#include "policy/load/expand.h"
#include "policy/load/settings.h"
#include "policy/load/target.h"

struct rate_key {
    struct table_entry entry;
    unsigned uses;
};

/* A counter is named after its rule, so that it survives edits elsewhere in the policy. */
static bool name_counter(struct rule_list *list, struct slice name, struct rule *rule)
{
    struct reader *reader = list->loader->reader;
    struct table_entry *entry = table_find(&list->rate_keys, name);
    if (entry) {
        unsigned use = ++CONTAINER_OF(entry, struct rate_key, entry)->uses;
        rule->key = arena_printf(reader->arena, "%s #%u", name.at, use + 1);
        return rule->key.len || reader_out_of_memory(reader);
    }
    struct rate_key *key = READER_NEW(reader, struct rate_key, 1);
    rule->key = name;
    return (key && table_add(&list->rate_keys, &key->entry, name)) || reader_out_of_memory(reader);
}

bool rule_list_add(struct rule_list *list, const struct compiled_rule *draft)
{
    struct loader *loader = list->loader;
    struct reader *reader = loader->reader;
    if (loader->rule_count == POLICY_MAX_RULES)
        return node_error(reader, draft->rule.node, "more than %d rules; join some with wildcards",
                          POLICY_MAX_RULES);
    struct compiled_rule *rule = READER_NEW(reader, struct compiled_rule, 1);
    if (!rule)
        return false;
    *rule = *draft;
    rule->order = loader->rule_count++;
    if (!settings_settle(reader, list->role, rule))
        return false;
    const struct rule *listed = &rule->rule;
    buf_add(&list->rules, (struct slice){(const char *)&listed, sizeof listed});
    return (list->role == ROLE_ALLOW ? matcher_add_allow(list->matcher, rule, reader->arena)
                                     : matcher_add_deny(list->matcher, rule, reader->arena)) ||
           reader_out_of_memory(reader);
}

static bool check_keys(struct rule_list *list, const struct node *map, bool is_preset)
{
    struct reader *reader = list->loader->reader;
    if (node_find_key(map, "budget"))
        return node_error(reader, node_find_key(map, "budget"),
                          "a budget is for a whole sandbox; move it out beside 'allow', or give "
                          "this rule a 'rate'");
    if (!is_preset && node_find_key(map, "secret"))
        return node_error(reader, node_find_key(map, "secret"),
                          "only a preset knows where its secret goes; on a URL, write "
                          "inject: {headers: {Authorization: \"Bearer ${NAME}\"}}");
    if (list->role == ROLE_DENY)
        return read_map(reader, map,
                        is_preset ? NAMES("preset", "registry")
                                  : NAMES("url", "methods", CONDITION_KEYS, "preset"));
    return read_map(reader, map,
                    is_preset ? NAMES("preset", "secret", "write", "registry", "foreign_keys",
                                      CONDITION_KEYS, SETTING_KEYS)
                              : NAMES("url", "methods", CONDITION_KEYS, SETTING_KEYS, "preset"));
}

static bool read_rule(struct rule_list *list, const struct node *node)
{
    struct reader *reader = list->loader->reader;
    const struct node *map = node->kind == NODE_MAP ? node : NULL;
    const struct node *url = map ? node_get(map, "url") : node, *preset = node_get(map, "preset");
    if (url && preset)
        return node_error(reader, node, "a rule has a 'url' or a 'preset'; split this one in two");
    if (!map && is_preset_name(node->text))
        preset = node;
    struct compiled_rule rule = {.rule.node = node};
    if (map && !(check_keys(list, map, preset) && settings_read(list->loader, map, &rule)))
        return false;
    if (preset) {
        struct slice name = {0};
        return read_text(reader, preset, &name) &&
               (!rule.rule.rate || name_counter(list, name, &rule.rule)) &&
               preset_expand(list, preset, &rule);
    }
    if (!url)
        return node_error(reader, node,
                          "this rule names no destination; add a 'url' or a 'preset'");
    if (is_preset_name(url->text))
        return node_error(reader, url,
                          "a word with no dot is a preset; write preset: in place of "
                          "url:, or put https:// before a host");
    return target_read(reader, url, node_get(map, "methods"), list->role, &rule) &&
           (!rule.rule.rate || name_counter(list, rule.rule.text, &rule.rule)) &&
           rule_list_add(list, &rule);
}

/* A list may hold lists, which is what an alias of a shared one gives. */
static bool read_rules(struct rule_list *list, const struct node *node)
{
    if (node && node->kind != NODE_LIST)
        return node->kind == NODE_EMPTY || read_rule(list, node);
    for (size_t i = 0; i < node_list_count(node); i++)
        if (!read_rules(list, node_list_item(node, i)))
            return false;
    return true;
}

bool rule_list_read(struct rule_list *list, const struct node *node,
                    const struct rule *const **rules, size_t *count)
{
    struct reader *reader = list->loader->reader;
    bool read = read_rules(list, node) && (!list->rules.failed || reader_out_of_memory(reader));
    struct slice pointers = buf_slice(&list->rules);
    if (read && pointers.at) {
        void *copy = reader_alloc(reader, pointers.len, 1);
        read = copy != NULL;
        *rules = copy ? memcpy(copy, pointers.at, pointers.len) : NULL;
        *count = pointers.len / sizeof **rules;
    }
    buf_free(&list->rules);
    table_free(&list->rate_keys);
    return read;
}
