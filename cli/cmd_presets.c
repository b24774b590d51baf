#include "cli/command.h"

#include "cli/policy_output.h"
#include "policy/policy.h"
#include "policy/preset.h"
#include "policy/spec/content.h"

static const struct node *tree_of(struct preset preset, struct arena *arena)
{
    struct problem problem;
    const struct node *tree = NULL;
    struct reader reader = {.arena = arena, .problem = &problem};
    return must_have(node_parse(&reader, "preset", preset.yaml, &tree) ? (void *)tree : NULL);
}

static int list_presets(void)
{
    AUTO_ARENA struct arena arena = {0};
    for (size_t i = 0; i < preset_count(); i++) {
        struct preset preset = preset_at(i);
        printf("%-12.*s %s\n", SLICE_ARG(preset.name),
               node_get(tree_of(preset, &arena), "summary")->text.at);
    }
    return EXIT_SUCCESS;
}

/* What is printed is what the loader makes of it, with this host's registries filled in. */
static const struct policy *compile_preset(const char *name, const char *arguments,
                                           struct problem *problem)
{
    AUTO_BUF struct buf text = {0};
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    buf_printf(&text, "{version: 1, allow: {preset: %s%s}}", name, arguments);
    policy_source_set_text(&source, "preset", buf_slice(&text));
    return policy_compile(&source, problem);
}

static void print_graphql_rule(const struct rule *rule, const char *prefix)
{
    const char *separator = "";
    printf("%s- {url: \"%s\", graphql: {operations: [", prefix, rule->text.at);
    for (enum graphql_kind kind = 0; kind < GRAPHQL_KINDS; kind++) {
        if (rule->default_graphql->permits[kind]) {
            printf("%s%s", separator, graphql_kind_name(kind));
            separator = ", ";
        }
    }
    puts("]}}");
}

static void print_rules(const struct ruleset *ruleset, size_t from, const char *prefix)
{
    for (size_t i = from; i < ruleset->allow_count; i++) {
        const struct rule *rule = ruleset->allows[i];
        if (rule->meter)
            printf("%s- {url: \"%s\", meter: %s}\n", prefix, rule->text.at,
                   provider_name(rule->meter->provider));
        else if (rule->default_graphql)
            print_graphql_rule(rule, prefix);
        else
            printf("%s- %s\n", prefix, rule->text.at);
    }
}

static void print_variables(const char *lead, const struct node *variables)
{
    for (size_t i = 0; i < node_list_count(variables); i++)
        printf("%s$%s%s", i ? ", " : lead, node_list_item(variables, i)->text.at,
               i + 1 == node_list_count(variables) ? "\n" : "");
}

static int show_preset(struct preset preset)
{
    AUTO_ARENA struct arena arena = {0};
    struct problem problem;
    const struct node *tree = tree_of(preset, &arena);
    const char *name = arena_copy(&arena, preset.name).at, *registry = "";
    printf("# %s: %s\n", name, node_get(tree, "summary")->text.at);
    AUTO_POLICY const struct policy *plain = compile_preset(name, registry, &problem);
    if (!plain && node_get(tree, "client")) {
        registry = ", registry: \"https://mirror.example\"";
        printf("# This host names no registry. These are the rules with%s\n", registry + 1);
        plain = compile_preset(name, registry, &problem);
    }
    if (!plain) {
        print_policy_lines(slice_of(problem.text));
        return EXIT_OWN_FAILURE;
    }
    puts("allow:");
    print_rules(plain->top, 0, "  ");
    AUTO_POLICY const struct policy *writing =
        compile_preset(name, arena_printf(&arena, "%s, write: true", registry).at, &problem);
    if (writing) {
        puts("# With write: true, also");
        print_rules(writing->top, plain->top->allow_count, "# ");
    }
    print_variables("# With secret: NAME, the sandbox gets a placeholder in ",
                    node_get(tree, "variables"));
    print_variables("# or, if the secret is read from it, in ", node_get(tree, "other_variables"));
    return EXIT_SUCCESS;
}

static int run(const struct arguments *arguments)
{
    if (!arguments->word_count)
        return list_presets();
    if (arguments->word_count > 1)
        return usage_error(arguments->command, "name one preset, or none for the list");
    size_t index = preset_find(slice_of(arguments->words[0]));
    if (index == preset_count())
        return usage_error(arguments->command, "there is no preset '%s'; `yett presets` lists them",
                           arguments->words[0]);
    return show_preset(preset_at(index));
}

const struct command command_presets = {
    .name = "presets",
    .summary = "List the presets, or print the rules of one",
    .usage = "[NAME]",
    .details =
        "A preset stands for the rules that a service or a package manager needs. It is\n"
        "read-only unless it is given write: true. npm, apt and conda take their hosts from\n"
        "this host's configuration of that client, or from registry:.\n"
        "\n"
        "Examples:\n"
        "  yett presets\n"
        "  yett presets github\n",
    .run = run,
};
