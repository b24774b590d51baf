/* A preset's file holds ordinary long-form rules, in `allow`, and in `write` and `git` for when
 * those arguments are given. Those in `without_registry` are left out when `registry` is given. A
 * rule's `inject` is used only with a `secret`. The argument `graphql` replaces a rule's own, and
 * `min_age` goes to the rules that have `packages`. It leaves out those that are `undated`. */
#include "policy/load/expand.h"

#include "policy/load/edit.h"
#include "policy/load/target.h"
#include "policy/preset.h"
#include "policy/registry/registry.h"
#include "policy/spec/content.h"
#include "policy/spec/inject.h"
#include "policy/spec/sandbox.h"

enum { MOST_PRESETS = 32 };

struct expansion {
    struct rule_list *list;
    struct reader *reader;
    struct slice name;
    const struct node *tree;
    const struct node *at; /* Where it is used. */
    const struct compiled_rule *arguments;
    struct slice secret; /* As "${NAME}"; or empty. */
    struct registries registries;
    bool in_git_section, injected, took_graphql, took_min_age;
};

static bool unknown_preset(struct reader *reader, const struct node *name)
{
    struct slice word = slice_trim(name->text);
    if (slice_equal_nocase(word, SLICE("localhost")))
        return node_error(reader, name,
                          "a sandbox's own loopback needs no rule; for a port on the "
                          "host's, write http://" LOOPBACK_HOST ":PORT");
    if (is_known_method(word))
        return node_error(reader, name,
                          "%s is a method with no URL; inside [ ] a comma ends the "
                          "rule, so put the whole rule in quotes",
                          name->text.at);
    /* Clients, each before the preset for it. */
    for (const char *const *pair =
             NAMES("pip", "pypi", "uv", "pypi", "cargo", "crates", "golang", "go", "hf",
                   "huggingface", "claude", "anthropic", "docker", "dockerhub");
         *pair; pair += 2)
        if (slice_equal_nocase(word, slice_of(pair[0])))
            return node_error(reader, name, "unknown preset '%s'; did you mean '%s'?", pair[0],
                              pair[1]);
    const char *names[MOST_PRESETS + 1] = {0};
    INVARIANT(preset_count() <= MOST_PRESETS);
    for (size_t i = 0; i < preset_count(); i++)
        names[i] = arena_copy(reader->arena, preset_at(i).name).at;
    node_unknown(reader, name, "preset", names);
    struct problem said = *reader->problem;
    return problem_set(reader->problem, "%s (a host with no dot needs https:// before it)",
                       said.text);
}

static bool find_preset(struct expansion *x, const struct node *name)
{
    struct loader *loader = x->list->loader;
    size_t index = preset_find(slice_trim(name->text));
    if (index == preset_count())
        return unknown_preset(x->reader, name);
    if (!loader->preset_trees)
        loader->preset_trees = READER_NEW(x->reader, const struct node *, preset_count());
    if (!loader->preset_trees)
        return false;
    struct preset preset = preset_at(index);
    const struct node **tree = &loader->preset_trees[index];
    if (!*tree && !node_parse(x->reader, "preset", preset.yaml, tree))
        return false;
    x->tree = *tree;
    x->name = arena_copy(x->reader->arena, preset.name);
    return true;
}

static bool lacks(const struct expansion *x, const char *argument)
{
    return node_error(x->reader, node_find_key(x->at, argument),
                      "the preset %s takes no '%s'; see `yett presets %s`", x->name.at, argument,
                      x->name.at);
}

/* A secret with no placeholder of its own gets the variables that the preset's clients read, or the
 * one that it came from if they read that too. */
static bool give_variables(struct expansion *x, struct secret_source *secret)
{
    const struct node *variables = node_get(x->tree, "variables");
    const struct node *others = node_get(x->tree, "other_variables");
    for (size_t i = 0; secret->kind == SECRET_ENV && i < node_list_count(others); i++)
        if (slice_equal(node_list_item(others, i)->text, slice_of(secret->subject)))
            variables = node_list_item(others, i);
    return secret->variable_count ||
           read_texts(x->reader, variables, &secret->variables, &secret->variable_count);
}

static bool read_secret(struct expansion *x)
{
    const struct node *node = node_get(x->at, "secret");
    if (!node)
        return !node_get(x->at, "foreign_keys") ||
               node_error(x->reader, x->at, "'foreign_keys' needs a 'secret'; add one");
    if (x->arguments->rule.inject)
        return node_error(x->reader, node, "a preset takes 'secret' or 'inject'; remove one");
    const struct secret_source *secret =
        secret_specs_find(x->list->loader->secrets, slice_trim(node->text));
    if (!secret) /* It is not quoted, since it may be the key itself. */
        return node_error(x->reader, node,
                          "expected the name of a secret; define it under "
                          "secrets:, as in NAME: {env: VARIABLE}");
    x->secret = arena_printf(x->reader->arena, "${%s}", secret->name);
    /* Secrets stay open to change until secret_specs_finish. */
    return give_variables(x, (struct secret_source *)secret);
}

/* A sandbox has none of the user's configuration, so its client is told of the registry. */
static bool tell_client(struct expansion *x)
{
    const struct node *variable = node_get(x->tree, "registry_variable");
    struct sandbox_spec *sandbox = x->list->loader->sandbox;
    if (!variable || !x->registries.has_main || !x->list->top_level || x->list->role == ROLE_DENY)
        return true;
    for (const struct sandbox_variable *set = sandbox->variables; set; set = set->next)
        if (slice_equal_nocase(slice_of(set->name), variable->text))
            return true;
    struct slice setting =
        arena_printf(x->reader->arena, "%s=%s/", variable->text.at, x->registries.urls[0].at);
    return sandbox_spec_add_flag(x->reader, "env", setting.at, sandbox);
}

static bool span_hosts(const struct registries *registries)
{
    for (size_t i = 1; i < registries->count; i++)
        if (!slice_equal(registry_origin(registries->urls[i]),
                         registry_origin(registries->urls[0])))
            return true;
    return false;
}

static bool read_registries(struct expansion *x)
{
    const struct node *client = node_get(x->tree, "client"), *given = node_get(x->at, "registry");
    if (!client)
        return !given || lacks(x, "registry");
    struct registries *found = &x->registries;
    for (size_t i = 0; i < node_list_count(given); i++) {
        const struct node *item = node_list_item(given, i);
        if (slice_has_byte(item->text, '@') ||
            !registries_add(found, item->text, i == 0, x->reader->arena))
            return node_error(x->reader, item,
                              "expected up to %d URLs with no login or wildcard, "
                              "such as https://mirror.example/%s",
                              REGISTRY_MAX_URLS, x->name.at);
    }
    if (!given)
        registries_of_host(x->list->loader->source, client->text, found, x->reader->arena);
    if (!found->count)
        return node_error(x->reader, x->at,
                          "no registry was found in this host's %s configuration; name it in a "
                          "policy, as in {preset: %s, registry: \"https://mirror.example/\"}",
                          client->text.at, x->name.at);
    /* A guess could hand a private registry's token to a public one. */
    if (!given && (x->secret.len || x->arguments->rule.inject) && span_hosts(found))
        return node_error(x->reader, x->at,
                          "this host's %s configuration names several registries; say which one "
                          "the secret is for with 'registry', and allow plain %s for the others",
                          client->text.at, x->name.at);
    return tell_client(x);
}

static bool read_inject(struct expansion *x, const struct node *pattern, struct rule *rule)
{
    rule->inject = pattern ? x->arguments->rule.inject : NULL;
    x->injected |= pattern != NULL;
    if (!pattern || !x->secret.len)
        return true;
    const struct node *inject =
        node_substitute(x->reader, pattern, x->at, SLICE("${secret}"), x->secret);
    const struct node *foreign_keys = node_get(x->at, "foreign_keys");
    if (foreign_keys)
        inject = node_with(x->reader, inject, "foreign_keys", foreign_keys);
    return inject && inject_spec_read(x->reader, inject, x->list->loader->secrets, &rule->inject);
}

static bool fit_content_rules(struct expansion *x, const struct node *written, struct slice url,
                              struct rule *rule)
{
    const struct node *graphql = node_get(written, "graphql");
    if (!graphql)
        rule->graphql = NULL;
    if (!node_get(written, "packages"))
        rule->min_age = NULL;
    x->took_graphql |= rule->graphql != NULL;
    x->took_min_age |= rule->min_age != NULL;
    return (rule->graphql || graphql_spec_read(x->reader, graphql, &rule->default_graphql)) &&
           (!rule->min_age || min_age_spec_for_rule(x->reader, written, url, &rule->min_age));
}

/* `inject` is the rule's own, or NULL to withhold it. */
static bool add_rule(struct expansion *x, const struct node *written, const struct node *url,
                     const struct node *inject)
{
    struct compiled_rule rule = *x->arguments;
    enum rule_role role = x->list->role;
    if (rule.rule.min_age && node_get(written, "undated"))
        return true;
    rule.rule.preset = x->name;
    if (!x->in_git_section)
        rule.rule.git = NULL;
    /* A denied preset refuses every method on its URLs. */
    if (!url || !target_read(x->reader, url,
                             role == ROLE_ALLOW ? node_get(written, "methods") : NULL, role, &rule))
        return false;
    const struct node *meter = rule.rule.meter ? NULL : node_get(written, "meter");
    if (role == ROLE_ALLOW && !(read_inject(x, inject, &rule.rule) &&
                                meter_spec_read(x->reader, meter, &rule.rule.meter) &&
                                fit_content_rules(x, written, url->text, &rule.rule)))
        return false;
    return rule_list_add(x->list, &rule);
}

/* Once for each registry, if its URL begins with ${registry} or ${registry_host}. */
static bool add_for_each_registry(struct expansion *x, const struct node *written)
{
    const struct node *url = node_get(written, "url"), *inject = node_get(written, "inject");
    struct slice mark = slice_first(url->text, slice_find_byte(url->text, '}') + 1);
    if (!slice_starts(mark, SLICE("${")))
        return add_rule(x, written, url, inject);
    bool host_only = slice_equal(mark, SLICE("${registry_host}"));
    for (size_t i = 0; i < x->registries.count; i++) {
        struct slice base = x->registries.urls[i];
        bool repeated = false;
        if (host_only)
            base = registry_origin(base);
        for (size_t j = 0; host_only && j < i; j++)
            repeated |= slice_equal(registry_origin(x->registries.urls[j]), base);
        /* A credential is for the main registry alone, where the client has one. */
        if (!repeated && !add_rule(x, written, node_substitute(x->reader, url, x->at, mark, base),
                                   i > 0 && x->registries.has_main ? NULL : inject))
            return false;
    }
    return true;
}

static bool add_section(struct expansion *x, const char *name)
{
    const struct node *section = node_get(x->tree, name);
    x->in_git_section = strcmp(name, "git") == 0;
    for (size_t i = 0; i < node_list_count(section); i++)
        if (!add_for_each_registry(x, node_list_item(section, i)))
            return false;
    return true;
}

bool preset_expand(struct rule_list *list, const struct node *name,
                   const struct compiled_rule *arguments)
{
    struct expansion x = {.list = list,
                          .reader = list->loader->reader,
                          .at = arguments->rule.node,
                          .arguments = arguments};
    bool write = false, git = arguments->rule.git != NULL;
    if (!find_preset(&x, name) || !read_bool(x.reader, node_get(x.at, "write"), &write))
        return false;
    if (write && !node_get(x.tree, "write"))
        return lacks(&x, "write");
    if (git && !node_get(x.tree, "git"))
        return lacks(&x, "git");
    if (git && write)
        node_warning(x.reader, x.at,
                     "'write' lets the API change any ref, whatever 'git' says; to limit refs, "
                     "remove it, and allow the API calls that you need by their URLs");
    if (!read_secret(&x) || !read_registries(&x) || (git && !add_section(&x, "git")) ||
        !add_section(&x, "allow") ||
        (!node_get(x.at, "registry") && !add_section(&x, "without_registry")) ||
        ((write || list->role == ROLE_DENY) && !add_section(&x, "write")))
        return false;
    if (arguments->rule.graphql && !x.took_graphql)
        return lacks(&x, "graphql");
    if (arguments->rule.min_age && !x.took_min_age)
        return lacks(&x, "min_age");
    if ((x.secret.len || arguments->rule.inject) && !x.injected)
        return node_error(
            x.reader, x.at, "no rule of the preset %s sends a credential%s", x.name.at,
            node_get(x.tree, "write") ? " without 'write: true'; add that" : "; remove it");
    return true;
}
