/* --allow, --deny and --secret are written into the document, and then read like the rest of it. */
#include "policy/load/edit.h"
#include "policy/load/target.h"

static const struct node PLACES[] = {
    [SOURCE_ALLOW] = {.origin = "--allow"},
    [SOURCE_DENY] = {.origin = "--deny"},
    [SOURCE_SECRET] = {.origin = "--secret"},
};

struct secret_flag {
    const struct node *variable, *rule;
    struct compiled_rule target; /* Unset for a preset. */
    bool is_preset;
};

/* An empty one, with room for every flag. */
static struct node *new_list(struct reader *reader, const struct policy_source *source,
                             enum source_entry_kind kind)
{
    size_t room = 0;
    for (const struct source_entry *entry = source->entries; entry; entry = entry->next)
        room++;
    struct node *list = READER_NEW(reader, struct node, 1);
    const struct node **items = READER_NEW(reader, const struct node *, room);
    if (!list || !items)
        return NULL;
    *list =
        (struct node){NODE_LIST, .origin = PLACES[kind].origin, .text = SLICE(""), .items = items};
    return list;
}

static bool append(struct node *list, const struct node *item)
{
    list->items[list->count++] = item;
    return item != NULL;
}

static const struct node *add_rules(struct reader *reader, const struct node *root, const char *key,
                                    const struct node *rules)
{
    if (!root || !rules->count)
        return root;
    const struct node *written = node_get(root, key);
    return node_with(reader, root, key, written ? node_pair(reader, written, rules) : rules);
}

static const struct node *add_plain_flags(struct reader *reader, const struct policy_source *source,
                                          const struct node *root, enum source_entry_kind kind)
{
    struct node *rules = new_list(reader, source, kind);
    if (!rules)
        return NULL;
    for (const struct source_entry *entry = source->entries; entry; entry = entry->next)
        if (entry->kind == kind &&
            !append(rules, node_new_text(reader, &PLACES[kind], slice_of(entry->text))))
            return NULL;
    return add_rules(reader, root, kind == SOURCE_ALLOW ? "allow" : "deny", rules);
}

static bool read_secret_flag(struct reader *reader, struct slice text, struct secret_flag *flag)
{
    const struct node *at = &PLACES[SOURCE_SECRET];
    struct slice variable;
    if (!slice_take_until(&text, '@', &variable) || !is_variable_name(variable) || !text.len) {
        node_error(reader, at,
                   "expected a variable's name (never its value), then @ and a "
                   "rule, as in OPENAI_API_KEY@api.openai.com");
        return false;
    }
    flag->variable = node_new_text(reader, at, variable);
    flag->rule = node_new_text(reader, at, text);
    flag->is_preset = is_preset_name(text);
    /* The rule is read again later, which is when its warnings count. */
    size_t warned = reader->warnings.len;
    bool read =
        flag->variable && flag->rule &&
        (flag->is_preset || target_read(reader, flag->rule, NULL, ROLE_ALLOW, &flag->target));
    buf_truncate(&reader->warnings, warned);
    return read;
}

static const struct node *define_secret(struct reader *reader, const struct node *root,
                                        const struct node *variable)
{
    const struct node *secrets = node_get(root, "secrets");
    const struct node *known = node_find_key(secrets, variable->text.at);
    if (known && known->line) {
        node_error(reader, known, "--secret %s defines this name too; rename it",
                   variable->text.at);
        return NULL;
    }
    if (!read_map(reader, secrets, NULL))
        return NULL;
    const struct node *secret = node_with(reader, node_new_map(reader, variable), "env", variable);
    secret = node_with(reader, secret, "placeholder", variable);
    secrets = secrets ? secrets : node_new_map(reader, variable);
    return node_with(reader, root, "secrets",
                     node_with(reader, secrets, variable->text.at, secret));
}

static bool flag_covers(const struct secret_flag *a, const struct secret_flag *b)
{
    return !a->is_preset && !b->is_preset && rule_covers(&a->target, &b->target, MATCH_STRICT);
}

/* One rule supplies all of a request's credentials, so it swaps those of the broader flags too. */
static const struct node *secret_rule(struct reader *reader, const struct policy_source *source,
                                      const struct secret_flag *flags, size_t count, size_t index)
{
    const struct secret_flag *flag = &flags[index];
    const struct node *empty = node_new_map(reader, flag->rule);
    if (flag->is_preset)
        return node_with(reader, node_with(reader, empty, "preset", flag->rule), "secret",
                         flag->variable);
    struct node *swapped = new_list(reader, source, SOURCE_SECRET);
    for (size_t i = 0; swapped && i < count; i++) {
        bool wanted = i == index || flag_covers(&flags[i], flag);
        for (size_t j = 0; j < swapped->count; j++)
            wanted &= !slice_equal(swapped->items[j]->text, flags[i].variable->text);
        if (wanted)
            append(swapped, flags[i].variable);
    }
    return node_with(reader, node_with(reader, empty, "url", flag->rule), "inject",
                     node_with(reader, empty, "swap", swapped));
}

static const struct node *
add_secret_flags(struct reader *reader, const struct policy_source *source, const struct node *root)
{
    size_t count = 0;
    for (const struct source_entry *entry = source->entries; entry; entry = entry->next)
        count += entry->kind == SOURCE_SECRET;
    struct secret_flag *flags = READER_NEW(reader, struct secret_flag, count);
    struct node *rules = new_list(reader, source, SOURCE_SECRET);
    if (!flags || !rules)
        return NULL;
    count = 0;
    for (const struct source_entry *entry = source->entries; entry && root; entry = entry->next) {
        struct secret_flag flag = {0};
        if (entry->kind != SOURCE_SECRET)
            continue;
        if (!read_secret_flag(reader, slice_of(entry->text), &flag))
            return NULL;
        root = define_secret(reader, root, flag.variable);
        /* The first match wins, so a narrower rule goes before those that cover it. */
        size_t place = 0;
        while (place < count && !flag_covers(&flags[place], &flag))
            place++;
        memmove(&flags[place + 1], &flags[place], (count++ - place) * sizeof flag);
        flags[place] = flag;
    }
    for (size_t i = 0; root && i < count; i++)
        if (!append(rules, secret_rule(reader, source, flags, count, i)))
            return NULL;
    return add_rules(reader, root, "allow", rules);
}

const struct node *flags_apply(struct reader *reader, const struct policy_source *source,
                               const struct node *root)
{
    if (!source->entries)
        return root;
    root = add_secret_flags(reader, source, root);
    root = root ? add_plain_flags(reader, source, root, SOURCE_ALLOW) : NULL;
    return root ? add_plain_flags(reader, source, root, SOURCE_DENY) : NULL;
}
