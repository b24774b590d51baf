#include "policy/load/settings.h"

#include "policy/load/edit.h"
#include "policy/load/target.h"
#include "policy/match/git_path.h"
#include "policy/match/path.h"
#include "policy/pasted_key.h"
#include "policy/spec/content.h"
#include "policy/spec/inject.h"

static bool read_condition(struct reader *reader, const struct node *key, const struct node *value,
                           struct condition *condition)
{
    size_t count = node_list_count(value);
    struct slice *values = READER_NEW(reader, struct slice, count);
    if (!values)
        return false;
    if (!count)
        return node_error(reader, key, "'%s' needs a value; write \"*\" for any", key->text.at);
    for (size_t i = 0; i < count; i++) {
        const struct node *item = node_list_item(value, i);
        if (item->kind != NODE_TEXT)
            return node_error(reader, item,
                              "expected a value or a list of them; put text in quotes");
        values[i] = slice_trim(item->text);
    }
    *condition = (struct condition){key->text, values, count};
    return true;
}

static bool read_conditions(struct reader *reader, const struct node *map, bool of_headers,
                            struct conditions *conditions)
{
    if (!map)
        return true;
    if (!read_map(reader, map, NULL))
        return false;
    struct condition *items = READER_NEW(reader, struct condition, map->count);
    if (!items)
        return false;
    for (size_t i = 0; i < map->count; i++) {
        const struct node *key = node_key(map, i), *value = node_value(map, i);
        if (of_headers &&
            (!field_name_valid(key->text) || slice_equal_nocase(key->text, SLICE("host"))))
            return node_error(reader, key, "expected the name of a header other than Host");
        if (slice_find(value->text, SLICE("${")) < value->text.len)
            return node_error(reader, value,
                              "this is a value that the request must bring; to send "
                              "a secret, move it under 'inject'");
        if (of_headers && slice_equal_nocase(key->text, SLICE("authorization")) &&
            text_holds_key(value->text))
            node_warning(reader, value,
                         "this is a value that the request must bring; to send a key, define it "
                         "under secrets:, and use 'inject'");
        if (!read_condition(reader, key, value, &items[i]))
            return false;
    }
    *conditions = (struct conditions){items, map->count};
    return true;
}

static bool read_record_types(struct reader *reader, const struct node *list, uint8_t *types)
{
    for (size_t i = 0; i < node_list_count(list); i++) {
        const struct node *item = node_list_item(list, i);
        struct slice name = {0};
        if (!read_text(reader, item, &name))
            return false;
        if (slice_equal_nocase(name, SLICE("SRV")))
            *types |= RECORD_SRV;
        else if (slice_equal_nocase(name, SLICE("TXT")))
            *types |= RECORD_TXT;
        else if (slice_equal_nocase(name, SLICE("MX")))
            *types |= RECORD_MX;
        else
            return node_error(reader, item,
                              "expected SRV, TXT or MX; every rule permits A and AAAA");
    }
    return true;
}

/* Left blank, these would quietly permit everything. */
static bool refuse_blanks(struct reader *reader, const struct node *map)
{
    for (const char *const *name =
             NAMES("methods", "rate", "meter", "models", "mcp", "graphql", "json", "min_age");
         *name; name++)
        if (node_find_key(map, *name) && !node_get(map, *name))
            return node_error(reader, node_find_key(map, *name),
                              "'%s' has no value; fill it in, or remove the key", *name);
    return true;
}

bool settings_read(struct loader *loader, const struct node *map, struct compiled_rule *compiled)
{
    struct reader *reader = loader->reader;
    struct rule *rule = &compiled->rule;
    const struct node *git = node_get(map, "git"), *git_key = node_find_key(map, "git");
    if (git_key && !git && !(git = node_new_map(reader, git_key)))
        return false;
    return refuse_blanks(reader, map) &&
           read_conditions(reader, node_get(map, "query"), false, &compiled->query) &&
           read_conditions(reader, node_get(map, "headers"), true, &compiled->headers) &&
           read_ranges(reader, node_get(map, "addresses"), &compiled->addresses.ranges,
                       &compiled->addresses.count) &&
           read_record_types(reader, node_get(map, "dns"), &compiled->record_types) &&
           read_bool(reader, node_get(map, "plaintext"), &rule->plaintext) &&
           read_bool(reader, node_get(map, "websocket"), &rule->websocket) &&
           inject_spec_read(reader, node_get(map, "inject"), loader->secrets, &rule->inject) &&
           rate_spec_read(reader, node_get(map, "rate"), &rule->rate) &&
           meter_spec_read(reader, node_get(map, "meter"), &rule->meter) &&
           models_spec_read(reader, node_get(map, "models"), &rule->models) &&
           git_spec_read(reader, git, &rule->git) &&
           mcp_spec_read(reader, node_get(map, "mcp"), &rule->mcp) &&
           graphql_spec_read(reader, node_get(map, "graphql"), &rule->graphql) &&
           json_spec_read(reader, node_get(map, "json"), &rule->json) &&
           min_age_spec_read(reader, node_get(map, "min_age"), &rule->min_age) &&
           block_spec_read(reader, node_get(map, "block"), &rule->block);
}

static bool check_injection(struct reader *reader, const struct compiled_rule *compiled)
{
    const struct rule *rule = &compiled->rule;
    if (compiled->scope.host_kind == HOST_EVERY)
        return node_error(reader, rule->node,
                          "a rule for every host cannot inject, since anyone would get the secret; "
                          "name the host");
    if ((compiled->scope.schemes & SCHEME_BIT(SCHEME_HTTP)) && !rule->plaintext)
        return node_error(reader, rule->node,
                          "'%s' would send a secret without TLS; write https://, or give the rule "
                          "'plaintext: true' in a policy file",
                          rule->text.at);
    return true;
}

/* A path that goes on beneath its repository would match none, and so restrict nothing. */
static bool leads_into_repository(struct symbols path)
{
    for (size_t i = 0; i < path.len; i++)
        if (path.at[i] == SYMBOL_SEPARATOR && path_git_suffix_length((struct symbols){path.at, i}))
            return true;
    struct git_request request;
    size_t cursor = 0;
    return git_path_next(path, SLICE(""), MATCH_STRICT, &cursor, &request);
}

static bool normalize_repository(struct reader *reader, struct compiled_rule *compiled)
{
    compiled->may_push = git_spec_writes(compiled->rule.git);
    compiled->whole_host = false;
    struct symbols path = compiled->path;
    if (path.at[path.len - 1] == SYMBOL_SEPARATOR)
        path.len--;
    else if (path.at[path.len - 1] == SYMBOL_ANY_DEPTH &&
             path_git_suffix_length((struct symbols){path.at, path.len - 2}))
        path.len -= 2;
    if (leads_into_repository(path))
        return node_error(reader, compiled->rule.node,
                          "with 'git', the URL is that of the repository; end it at its name");
    return target_set_path(reader, git_path_without_suffix(path, MATCH_LOOSE), compiled);
}

bool settings_validate(struct reader *reader, enum rule_role role, struct compiled_rule *compiled)
{
    const struct rule *rule = &compiled->rule;
    if ((compiled->scope.schemes & TUNNEL_SCHEMES) &&
        (rule->inject || rule_restricts(rule) || !rule_is_total(compiled)))
        return node_error(reader, rule->node,
                          "a tunnel cannot be judged inside, so it takes only 'url' and "
                          "'addresses', and 'dns' for lookups; "
                          "remove the rest, or write https://");
    if (rule->inject && !check_injection(reader, compiled))
        return false;
    if (role == ROLE_ALLOW && compiled->scope.host_kind == HOST_EVERY)
        node_warning(reader, rule->node,
                     "'%s' allows every public host, so data can be sent anywhere", rule->text.at);
    return !rule->git || normalize_repository(reader, compiled);
}
