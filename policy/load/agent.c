/* An agent's definition is written into the document, and then read like the rest of it. */
#include "policy/load/edit.h"
#include "policy/load/loader.h"
#include "policy/preset.h"
#include "policy/registry/registry.h"

/* Rule lists may nest, so two become a list of two. Either may be NULL. */
static const struct node *with_rules(struct reader *reader, const struct node *root,
                                     const char *key, const struct node *first,
                                     const struct node *second)
{
    if (!first && !second)
        return root;
    return node_with(reader, root, key,
                     first && second ? node_pair(reader, first, second)
                     : first         ? first
                                     : second);
}

static const struct node *substitute(struct reader *reader, const struct node *rules,
                                     const char *mark, struct slice replacement)
{
    return node_substitute(reader, rules, rules, slice_of(mark), replacement);
}

/* The entry is the login's index, and then its file if it has one. */
static const struct node *add_login(struct reader *reader, const struct agent_spec *agent,
                                    struct slice entry, const struct node *root)
{
    uint64_t index;
    if (!slice_to_u64(slice_take_item(&entry, ' '), &index) || index >= agent->login_count) {
        problem_set(reader->problem, "the encoded policy is damaged");
        return NULL;
    }
    const struct agent_login *login = &agent->logins[index];
    const struct node *secret = login->secret, *secrets = node_get(root, "secrets");
    if (entry.len)
        secret = node_with(reader, secret, "file", node_new_text(reader, secret, entry));
    /* Named after the provider, so that a placeholder that the agent has stored stays right. */
    struct slice name = arena_printf(reader->arena, "agent-%s", login->provider);
    for (size_t i = 0; i < name.len; i++)
        if (!ascii_alnum(name.at[i]))
            ((char *)name.at)[i] = '-';
    const struct node *rules = substitute(reader, login->allow, "$LOGIN", name);
    if (!rules || !read_map(reader, secrets, NULL))
        return NULL;
    secrets = node_with(reader, secrets ? secrets : node_new_map(reader, secret), name.at, secret);
    /* First, because only the first rule that matches injects. */
    return with_rules(reader, node_with(reader, root, "secrets", secrets), "allow", rules,
                      node_get(root, "allow"));
}

/* A preset that takes its hosts from a client's configuration has none on a host without it. */
static bool has_registry(struct reader *reader, struct policy_source *source, struct slice name)
{
    size_t index = preset_find(name);
    const struct node *tree;
    if (index == preset_count() || !node_parse(reader, "preset", preset_at(index).yaml, &tree) ||
        !node_get(tree, "client"))
        return true;
    struct registries found = {0};
    registries_of_host(source, node_get(tree, "client")->text, &found, reader->arena);
    return found.count > 0;
}

static const struct node *add_registries(struct reader *reader, struct policy_source *source,
                                         const struct node *names, const struct node *root)
{
    for (size_t i = 0; root && i < node_list_count(names); i++) {
        const struct node *name = node_list_item(names, i);
        if (has_registry(reader, source, name->text))
            root = with_rules(reader, root, "allow", node_get(root, "allow"), name);
    }
    return root;
}

const struct node *agent_apply(struct reader *reader, struct policy_source *source,
                               const struct node *root, struct agent_spec *agent)
{
    const char *origin = "the agent";
    for (const struct source_entry *entry = source->entries; root && entry; entry = entry->next) {
        struct slice text = slice_of(entry->text);
        if (entry->kind == SOURCE_AGENT_NAME)
            origin = arena_copy(reader->arena, text).at;
        else if (entry->kind == SOURCE_AGENT && !agent_spec_read(reader, origin, text, agent))
            return NULL;
        else if (entry->kind == SOURCE_AGENT_LOGIN)
            root = add_login(reader, agent, text, root);
    }
    root = with_rules(reader, root, "allow", node_get(root, "allow"), agent->allow);
    root = with_rules(reader, root, "deny", node_get(root, "deny"), agent->deny);
    return add_registries(reader, source, agent->registries, root);
}
