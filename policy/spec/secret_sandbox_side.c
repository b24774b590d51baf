/* What a sandbox is given of a secret: a placeholder, or a lease that is handed in. */
#include "base/charset.h"
#include "policy/spec/secret_reader.h"

#include <inttypes.h>

static bool is_plain_word(struct slice text)
{
    return is_alnum_or(text, "_-.");
}

/* A placeholder follows from the name alone, so every process and every replica agrees on it, and
 * no rotation changes it. Its digest keeps one from being the beginning of another. */
static bool read_placeholder(struct reader *reader, const struct node *node,
                             struct secret_source *source)
{
    struct slice prefix = {0};
    if (node && node->kind == NODE_MAP) {
        if (!read_map(reader, node, NAMES("env", "prefix")) ||
            !read_text(reader, node_get(node, "prefix"), &prefix))
            return false;
        if (!is_plain_word(prefix))
            return node_error(reader, node, "a prefix is letters, digits, '_', '-' and '.'");
        node = node_get(node, "env");
    }
    for (size_t i = 0; i < node_list_count(node); i++) {
        const char *checked;
        if (!read_variable(reader, node_list_item(node, i), &checked))
            return false;
    }
    source->placeholder =
        reader_printf(reader, "%.*syett-placeholder-%s-%016" PRIx64, SLICE_ARG(prefix),
                      source->name, secret_digest(0, slice_of(source->name)));
    return source->placeholder &&
           read_texts(reader, node, &source->variables, &source->variable_count);
}

static bool read_item_name(struct reader *reader, const struct node *node, bool is_file,
                           const char **name)
{
    struct slice text;
    if (!is_file)
        return read_variable(reader, node, name);
    if (!read_text(reader, node, &text))
        return false;
    slice_take_prefix(&text, SLICE(HAND_IN_DIRECTORY));
    if (text.len == 0 || text.at[0] == '.' || !is_plain_word(text))
        return node_error(reader, node, "expected a plain file name; it is made in %s",
                          HAND_IN_DIRECTORY);
    *name = text.at;
    return true;
}

/* A bare word is a field's name. */
static bool read_item_text(struct reader *reader, const struct node *node, const char **text)
{
    struct slice rest = {0}, literal, field;
    if (!read_text(reader, node, &rest))
        return false;
    *text = is_plain_word(rest) ? reader_printf(reader, "${%.*s}", SLICE_ARG(rest)) : rest.at;
    for (rest = slice_of(*text); rest.len;)
        if (!secret_template_take(&rest, &literal, &field))
            return node_error(reader, node, "expected a field's name, or text with ${field} in it");
    return *text != NULL;
}

static bool read_items(struct reader *reader, const struct node *node, bool is_file,
                       struct secret_pairs *items)
{
    const char *name = NULL, *text = "${value}";
    if (!node)
        return true;
    if (node->kind != NODE_MAP)
        return read_item_name(reader, node, is_file, &name) && add_pair(reader, items, name, text);
    for (size_t i = 0; i < node->count; i++)
        if (!read_item_name(reader, node_key(node, i), is_file, &name) ||
            !read_item_text(reader, node_value(node, i), &text) ||
            !add_pair(reader, items, name, text))
            return false;
    return true;
}

static bool is_revocable(const struct secret_source *source)
{
    return source->kind == SECRET_VAULT_LEASE || source->kind == SECRET_GITHUB_APP ||
           (source->kind == SECRET_OAUTH2 && source->second_url);
}

static bool read_hand_in(struct reader *reader, const struct node *node,
                         struct secret_source *source)
{
    if (!is_revocable(source))
        return node_error(reader, node,
                          "only a lease that yett can revoke may be handed in (vault_lease, "
                          "github_app, or oauth2 with revoke_url); use 'placeholder' and 'inject'");
    struct hand_in_spec *spec = READER_NEW(reader, struct hand_in_spec, 1);
    if (!spec ||
        !read_settings(reader, node, NAMES("env", "file", "policies"),
                       NAMES("files", "file", "policy", "policies"), &node) ||
        !read_items(reader, node_get(node, "env"), false, &spec->variables) ||
        !read_items(reader, node_get(node, "file"), true, &spec->files) ||
        !read_texts(reader, node_get(node, "policies"), &spec->rulesets, &spec->ruleset_count))
        return false;
    if (spec->variables.count + spec->files.count == 0)
        return node_error(reader, node, "'hand_in' needs 'env' or 'file'");
    spec->rulesets_node = node_get(node, "policies");
    source->hand_in = spec;
    return true;
}

static bool check_hand_in(struct reader *reader, const struct hand_in_spec *spec,
                          const struct node *policies)
{
    size_t count = policies ? policies->count : 0;
    for (size_t i = 0; i < spec->ruleset_count; i++) {
        if (count && node_find_key(policies, spec->rulesets[i].at))
            continue;
        const char **known = READER_NEW(reader, const char *, count + 1);
        for (size_t k = 0; known && k < count; k++)
            known[k] = node_key(policies, k)->text.at;
        return known &&
               node_unknown(reader, node_list_item(spec->rulesets_node, i), "policy", known);
    }
    return true;
}

bool secret_specs_check_policies(struct reader *reader, const struct secret_specs *specs,
                                 const struct node *policies)
{
    for (const struct secret_source *source = specs->named; source; source = source->next)
        if (source->hand_in && !check_hand_in(reader, source->hand_in, policies))
            return false;
    return true;
}

bool read_sandbox_side(struct reader *reader, const struct node *settings,
                       struct secret_source *source)
{
    const struct node *placeholder = node_get(settings, "placeholder");
    const struct node *hand_in = node_get(settings, "hand_in");
    if (source->name)
        return read_placeholder(reader, placeholder, source) &&
               (!hand_in || read_hand_in(reader, hand_in, source));
    if (placeholder || hand_in)
        return node_error(reader, placeholder ? placeholder : hand_in,
                          "this is the gateway's own secret, of which a sandbox gets nothing");
    return true;
}

bool secret_is_handed_to(const struct secret_source *source, const char *ruleset)
{
    const struct hand_in_spec *spec = source->hand_in;
    if (!spec)
        return false;
    for (size_t i = 0; i < spec->ruleset_count; i++)
        if (slice_equal(spec->rulesets[i], slice_of(ruleset)))
            return true;
    return spec->ruleset_count == 0 && !*ruleset;
}
