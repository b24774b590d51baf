#include "policy/spec/content.h"

#include "base/charset.h"
#include "policy/registry/registry.h"

#include <jansson.h>

static const char *const kind_names[] = {"query", "mutation", "subscription", NULL};

const char *graphql_kind_name(enum graphql_kind kind)
{
    return kind_names[kind];
}

static bool is_field_pattern(struct slice name)
{
    return is_alnum_or(name, "_*");
}

bool graphql_spec_read(struct reader *reader, const struct node *node,
                       const struct graphql_spec **out)
{
    if (!node)
        return true;
    struct graphql_spec *spec = READER_NEW(reader, struct graphql_spec, 1);
    const struct node *operations = node_get(node, "operations");
    const struct node *mutations = node_get(node, "mutations");
    if (!spec || !read_map(reader, node, NAMES("operations", "mutations")) ||
        !read_texts(reader, mutations, &spec->mutations.patterns, &spec->mutations.count))
        return false;
    for (size_t i = 0; i < node_list_count(operations); i++) {
        unsigned kind = 0;
        if (!read_choice(reader, node_list_item(operations, i), kind_names, &kind))
            return false;
        spec->permits[kind] = true;
    }
    for (size_t i = 0; i < spec->mutations.count; i++)
        if (!is_field_pattern(spec->mutations.patterns[i]))
            return node_error(reader, node_list_item(mutations, i),
                              "expected the name of a field of the schema's Mutation type, such as "
                              "addComment");
    if (!node_list_count(operations) && !spec->mutations.count)
        return node_error(reader, node,
                          "`graphql` permits nothing; add `operations: [query]`, or `mutations`");
    if (spec->permits[GRAPHQL_MUTATION] && node_find_key(node, "mutations") &&
        !spec->mutations.count)
        return node_error(reader, node_find_key(node, "mutations"),
                          "'mutations' is empty; list some, or remove the key to permit all");
    spec->permits[GRAPHQL_MUTATION] |= spec->mutations.count > 0;
    *out = spec;
    return true;
}

/* RFC 6901 section 4. */
static bool unescape_token(struct slice written, struct buf *token)
{
    while (written.len) {
        if (slice_take_prefix(&written, SLICE("~0"))) {
            buf_add_byte(token, '~');
        } else if (slice_take_prefix(&written, SLICE("~1"))) {
            buf_add_byte(token, '/');
        } else if (written.at[0] == '~') {
            return false;
        } else {
            buf_add_byte(token, written.at[0]);
            written = slice_after(written, 1);
        }
    }
    return true;
}

static bool read_pointer(struct reader *reader, const struct node *key,
                         struct json_requirement *requirement)
{
    struct slice rest = requirement->pointer = key->text;
    if (!slice_starts(rest, SLICE("/")))
        return node_error(reader, key, "a JSON Pointer begins with a slash; write /%s",
                          rest.len ? rest.at : "KEY");
    while (slice_take_prefix(&rest, SLICE("/"))) {
        struct slice written = slice_first(rest, slice_find_byte(rest, '/'));
        rest = slice_after(rest, written.len);
        AUTO_BUF struct buf token = {0};
        if (!unescape_token(written, &token))
            return node_error(reader, key, "in a JSON Pointer, write ~0 for '~' and ~1 for '/'");
        if (token.failed)
            return reader_out_of_memory(reader);
        if (requirement->token_count == JSON_POINTER_MAX_TOKENS)
            return node_error(reader, key, "a JSON Pointer may have up to %d parts; shorten it",
                              JSON_POINTER_MAX_TOKENS);
        requirement->tokens[requirement->token_count++] =
            arena_copy(reader->arena, buf_slice(&token));
    }
    return true;
}

/* The JSON literal that an item stands for, or nothing if it is a string. */
static struct slice literal_of(const struct node *item)
{
    if (item->kind == NODE_EMPTY)
        return SLICE("null");
    if (!item->unquoted)
        return SLICE("");
    if (slice_equal_nocase(item->text, SLICE("true")))
        return SLICE("true");
    if (slice_equal_nocase(item->text, SLICE("false")))
        return SLICE("false");
    json_t *value =
        json_loadb(item->text.at, item->text.len, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    bool is_number = json_is_number(value);
    json_decref(value);
    return is_number ? item->text : SLICE("");
}

static bool read_values(struct reader *reader, const struct node *key, const struct node *values,
                        struct json_requirement *requirement)
{
    size_t count = node_list_count(values);
    if (!count)
        return node_error(reader, key, "'%s' needs a value, or a list of them; for null, [null]",
                          key->text.at);
    struct slice *strings = READER_NEW(reader, struct slice, count);
    struct slice *literals = READER_NEW(reader, struct slice, count);
    if (!strings || !literals)
        return false;
    requirement->strings.patterns = strings;
    requirement->literals.patterns = literals;
    for (size_t i = 0; i < count; i++) {
        const struct node *item = node_list_item(values, i);
        if (item->kind == NODE_LIST || item->kind == NODE_MAP)
            return node_error(reader, item,
                              "expected a string, a number, true, false or null; to look deeper, "
                              "extend the pointer, as in %s/KEY",
                              key->text.at);
        if (item->text.len > GOVERNED_NAME_BYTES)
            return node_error(reader, item, "a value may have up to %d bytes; shorten it",
                              GOVERNED_NAME_BYTES);
        struct slice literal = literal_of(item);
        if (literal.len)
            literals[requirement->literals.count++] = literal;
        else
            strings[requirement->strings.count++] = item->text;
    }
    return true;
}

bool json_spec_read(struct reader *reader, const struct node *node, const struct json_spec **out)
{
    if (!node)
        return true;
    if (node->kind != NODE_MAP || !node->count || node->count > JSON_RULE_MAX_POINTERS)
        return node_error(reader, node,
                          "expected 1 to %d JSON Pointers, each with its values, as in "
                          "json: {/channel: [C024BE91L]}",
                          JSON_RULE_MAX_POINTERS);
    struct json_spec *spec = READER_NEW(reader, struct json_spec, 1);
    struct json_requirement *all = READER_NEW(reader, struct json_requirement, node->count);
    if (!spec || !all)
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!read_pointer(reader, node_key(node, i), &all[i]) ||
            !read_values(reader, node_key(node, i), node_value(node, i), &all[i]))
            return false;
    *spec = (struct json_spec){all, node->count};
    *out = spec;
    return true;
}

bool min_age_spec_read(struct reader *reader, const struct node *node,
                       const struct min_age_spec **out)
{
    if (!node)
        return true;
    struct min_age_spec *spec = READER_NEW(reader, struct min_age_spec, 1);
    const struct node *age = node;
    if (!spec || (node->kind == NODE_MAP && !(read_map(reader, node, NAMES("age", "except")) &&
                                              read_required(reader, node, "age", &age))))
        return false;
    uint64_t number;
    /* Elsewhere a bare number is seconds, but other tools count this in minutes or days. */
    if (slice_to_u64(age->text, &number))
        return node_error(reader, age, "give the age a unit, as in 7d or 36h");
    *out = spec;
    return read_duration(reader, age, &spec->age_ms) && read_text(reader, age, &spec->age_text) &&
           read_texts(reader, node_get(node, "except"), &spec->except.patterns,
                      &spec->except.count);
}

struct slice pypi_normalize(struct arena *arena, struct slice name)
{
    AUTO_BUF struct buf normal = {0};
    for (size_t i = 0; i < name.len; i++)
        if (!slice_has_byte(SLICE("-_."), name.at[i]))
            buf_add_byte(&normal, ascii_lower(name.at[i]));
        else if (!slice_ends(buf_slice(&normal), SLICE("-")))
            buf_add_byte(&normal, '-');
    arena->failed |= normal.failed;
    return arena_copy(arena, buf_slice(&normal));
}

bool min_age_spec_for_rule(struct reader *reader, const struct node *written, struct slice url,
                           const struct min_age_spec **spec)
{
    struct min_age_spec *copy = READER_NEW(reader, struct min_age_spec, 1);
    struct slice *names = READER_NEW(reader, struct slice, (*spec)->except.count + 1);
    unsigned source = 0;
    if (!copy || !names ||
        !read_choice(reader, node_get(written, "packages"),
                     NAMES("npm", "pypi_index", "pypi_files"), &source))
        return false;
    *copy = **spec;
    copy->source = (enum package_source)source;
    struct slice path = slice_after(url, registry_origin(url).len);
    copy->base_path = slice_first(path, slice_find(path, SLICE("/**")));
    for (size_t i = 0; i < copy->except.count; i++)
        names[i] = source == PACKAGES_NPM ? copy->except.patterns[i]
                                          : pypi_normalize(reader->arena, copy->except.patterns[i]);
    copy->except.patterns = names;
    *spec = copy;
    return read_text(reader, node_get(written, "index"), &copy->index_origin);
}
