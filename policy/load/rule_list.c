#include "policy/load/expand.h"
#include "policy/load/settings.h"
#include "policy/load/target.h"
#include "policy/preset.h"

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
    if (!settings_validate(reader, list->role, rule))
        return false;
    const struct rule *listed = &rule->rule;
    buf_add(&list->rules, (struct slice){(const char *)&listed, sizeof listed});
    if (list->role == ROLE_ALLOW ? matcher_add_allow(list->matcher, rule, reader->arena)
                                 : matcher_add_deny(list->matcher, rule, reader->arena))
        return true;
    if (matcher_has_too_many_ports(list->matcher))
        return node_error(reader, listed->node,
                          "more than %d ports of one host; name only those in use", HOST_MAX_SITES);
    return reader_out_of_memory(reader);
}

/* Shapes of rule that other proxies have, where the nearest spelling would mislead. */
static bool check_shape(struct reader *reader, const struct node *map, bool is_preset)
{
    for (const char *const *name = NAMES("host", "hosts", "domain", "domains", "path", "paths",
                                         "port", "ports", "scheme");
         *name && !is_preset; name++)
        if (node_find_key(map, *name))
            return node_error(reader, node_find_key(map, *name),
                              "unknown key '%s'; it is part of 'url', as in url: "
                              "https://example.com:8443/api/**, with one rule for each URL",
                              *name);
    if (is_preset && node_find_key(map, "methods"))
        return node_error(reader, node_find_key(map, "methods"),
                          "a preset has its own methods; allow more with 'write: true', or fewer "
                          "with a deny on its URLs");
    bool has_destination = is_preset || node_find_key(map, "url");
    const struct node *first = map->count && !has_destination ? node_key(map, 0) : NULL;
    if (first && is_known_method(first->text))
        return node_error(reader, first, "a method takes no ':'; write %s and then the URL",
                          first->text.at);
    if (first && (slice_has_byte(first->text, '.') || preset_find(first->text) < preset_count()))
        return node_error(reader, first,
                          "a URL or a preset is not a key; put 'url: ' or 'preset: ' before it, "
                          "and its settings beside that");
    return true;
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
    if (!is_preset && node_find_key(map, "min_age"))
        return node_error(reader, node_find_key(map, "min_age"),
                          "only the presets npm and pypi know where a package's dates are; write "
                          "{preset: npm, min_age: 7d}");
    if (!check_shape(reader, map, is_preset))
        return false;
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
