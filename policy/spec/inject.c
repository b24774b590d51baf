#include "policy/spec/inject.h"

#include "base/field.h"
#include "policy/pasted_key.h"
#include "policy/policy.h"
#include "policy/spec/secret_reader.h"

#include <stdatomic.h>

enum { TEXT_MAX_PARTS = 16 };

struct inject_reader {
    struct reader *reader;
    struct secret_specs *specs;
    struct inject_spec *inject;
    struct inject_text texts[INJECT_MAX_TEXTS];
    struct inject_part *parts; /* Of the last text. */
};

static bool begin_text(struct inject_reader *r, const struct node *at, enum inject_place place,
                       struct slice name)
{
    if (r->inject->text_count == INJECT_MAX_TEXTS) {
        node_error(r->reader, at, "a rule injects at most %d things", INJECT_MAX_TEXTS);
        return false;
    }
    r->parts = READER_NEW(r->reader, struct inject_part, TEXT_MAX_PARTS);
    r->texts[r->inject->text_count++] = (struct inject_text){place, name, r->parts, 0};
    return r->parts != NULL;
}

static struct inject_text *last_text(struct inject_reader *r)
{
    return &r->texts[r->inject->text_count - 1];
}

static bool add_part(struct inject_reader *r, const struct node *at, struct inject_part part)
{
    if (last_text(r)->part_count == TEXT_MAX_PARTS)
        return node_error(r->reader, at, "a value has at most %d parts", TEXT_MAX_PARTS);
    r->parts[last_text(r)->part_count++] = part;
    return true;
}

static struct secret_source *find_secret(struct inject_reader *r, const struct node *at,
                                         struct slice name)
{
    const struct secret_source *found = secret_specs_find(r->specs, name);
    if (found)
        return (struct secret_source *)found; /* The specs are not yet finished. */
    const char **known = READER_NEW(r->reader, const char *, r->specs->source_count + 1);
    struct node named = *at;
    named.text = arena_copy(r->reader->arena, name);
    if (!known || !named.text.at)
        return NULL;
    size_t count = 0;
    for (const struct secret_source *s = r->specs->named; s; s = s->next)
        known[count++] = s->name;
    if (count)
        node_unknown(r->reader, &named, "secret", known);
    else
        node_error(r->reader, at, "unknown secret '%s'; add it under 'secrets'", named.text.at);
    return NULL;
}

static bool add_field(struct inject_reader *r, const struct node *at, struct secret_source *source,
                      const char *name, bool optional)
{
    struct inject_spec *inject = r->inject;
    uint8_t secret = 0, field = 0;
    while (secret < inject->secret_count && inject->secrets[secret] != source)
        secret++;
    while (field < source->field_count && strcmp(source->fields[field].name, name) != 0)
        field++;
    if (secret == INJECT_MAX_SECRETS || field == SECRET_MAX_FIELDS)
        return node_error(r->reader, at, "a rule uses at most %d secrets, of %d fields each",
                          INJECT_MAX_SECRETS, SECRET_MAX_FIELDS);
    if (secret == inject->secret_count)
        inject->secrets[inject->secret_count++] = source;
    if (field == source->field_count)
        source->fields[source->field_count++] = (struct secret_field){name, false, true};
    enum inject_place place = last_text(r)->place;
    source->fields[field].in_header |= place != INJECT_BASIC && place != INJECT_QUERY;
    source->fields[field].optional &= optional;
    inject->minted |= secret_is_minted(source);
    return add_part(r, at, (struct inject_part){{0}, true, secret, field});
}

/* NAME or NAME.FIELD */
static bool add_reference(struct inject_reader *r, const struct node *at, struct slice reference)
{
    struct secret_source *source = find_secret(r, at, slice_take_item(&reference, '.'));
    const char *field = source ? reader_printf(r->reader, "%.*s", SLICE_ARG(reference)) : NULL;
    return field && add_field(r, at, source, field, false);
}

static bool add_template(struct inject_reader *r, const struct node *node)
{
    struct slice rest = {0}, literal, reference;
    if (!read_text(r->reader, node, &rest))
        return false;
    if (!field_value_valid(rest))
        return node_error(r->reader, node, "the value has a control character; remove it");
    if (last_text(r)->place != INJECT_AWS_ID && !slice_has_byte(rest, '$') && text_holds_key(rest))
        node_warning(r->reader, node,
                     "if this is a key, it will not be scrubbed; put it under 'secrets' and write "
                     "${NAME} here");
    while (rest.len) {
        if (!secret_template_take(&rest, &literal, &reference))
            return node_error(r->reader, node, "expected ${NAME}; write $${ for those characters");
        if ((literal.len && !add_part(r, node, (struct inject_part){literal})) ||
            (reference.len && !add_reference(r, node, reference)))
            return false;
    }
    return true;
}

bool inject_header_is_reserved(struct slice name)
{
    const char *const *ours =
        NAMES("host", "content-length", "transfer-encoding", "connection", "upgrade", "te",
              "trailer", "keep-alive", "expect", "proxy-connection", "proxy-authorization");
    while (*ours && !slice_equal_nocase(name, slice_of(*ours)))
        ours++;
    return *ours != NULL;
}

static bool check_header_name(struct inject_reader *r, const struct node *key)
{
    if (!field_name_valid(key->text))
        return node_error(r->reader, key, "'%s' is not a legal header name", key->text.at);
    if (inject_header_is_reserved(key->text))
        return node_error(r->reader, key, "'%s' belongs to the connection, and cannot be injected",
                          key->text.at);
    for (size_t i = 0; i < r->inject->text_count; i++)
        if (r->texts[i].place == INJECT_HEADER && slice_equal_nocase(r->texts[i].name, key->text))
            return node_error(r->reader, key, "'%s' is given twice; keep one", key->text.at);
    return true;
}

static bool read_named_texts(struct inject_reader *r, const struct node *map,
                             enum inject_place place)
{
    if (!read_map(r->reader, map, NULL))
        return false;
    for (size_t i = 0; map && i < map->count; i++) {
        const struct node *key = node_key(map, i), *value;
        if ((place == INJECT_HEADER && !check_header_name(r, key)) ||
            !read_required(r->reader, map, key->text.at, &value) ||
            !begin_text(r, key, place, key->text) || !add_template(r, value))
            return false;
    }
    return true;
}

static bool check_authorization_free(struct inject_reader *r, const struct node *at)
{
    for (size_t i = 0; i < r->inject->text_count; i++)
        if (r->texts[i].place != INJECT_QUERY &&
            slice_equal_nocase(r->texts[i].name, SLICE("Authorization")))
            return node_error(r->reader, at,
                              "'headers', 'basic' and 'sigv4' all set Authorization; keep one");
    return true;
}

static bool read_basic(struct inject_reader *r, const struct node *node)
{
    if (!node)
        return true;
    if (!check_authorization_free(r, node) ||
        !begin_text(r, node, INJECT_BASIC, SLICE("Authorization")))
        return false;
    if (node->kind == NODE_TEXT)
        return add_template(r, node);
    return read_settings(r->reader, node, NAMES("user", "password"), NAMES("username", "user"),
                         &node) &&
           add_template(r, node_get(node, "user")) &&
           add_part(r, node, (struct inject_part){SLICE(":")}) &&
           add_template(r, node_get(node, "password"));
}

static bool read_swap_places(struct inject_reader *r, const struct node *list)
{
    for (size_t i = 0; i < node_list_count(list); i++) {
        enum { HEADERS, QUERY, PATH };
        unsigned place = HEADERS;
        if (!read_choice(r->reader, node_list_item(list, i), NAMES("headers", "query", "path"),
                         &place))
            return false;
        r->inject->swap_in_query |= place == QUERY;
        r->inject->swap_in_path |= place == PATH;
    }
    return true;
}

static bool read_swap(struct inject_reader *r, const struct node *settings)
{
    const struct node *list = node_get(settings, "swap"), *places = node_get(settings, "swap_in"),
                      *headers = node_get(settings, "swap_headers");
    for (size_t i = 0; i < node_list_count(list); i++) {
        const struct node *item = node_list_item(list, i);
        struct slice name = {0};
        if (!read_text(r->reader, item, &name))
            return false;
        if (slice_ends(name, SLICE("}")) && slice_take_prefix(&name, SLICE("${")))
            name.len--;
        struct secret_source *source = find_secret(r, item, name);
        if (!source || !begin_text(r, item, INJECT_SWAP, slice_of(source->placeholder)) ||
            !add_field(r, item, source, "", false))
            return false;
        r->inject->swaps = true;
    }
    if (!r->inject->swaps && (places || headers))
        return node_error(r->reader, places ? places : headers, "add 'swap', with a secret's name");
    return read_swap_places(r, places) &&
           read_texts(r->reader, headers, &r->inject->swap_headers, &r->inject->swap_header_count);
}

static bool read_aws_texts(struct inject_reader *r, const struct node *settings,
                           const struct node *name)
{
    static const char *const keys[] = {"access_key_id", "secret_access_key", "session_token"};
    struct slice text = {0};
    if (!read_text(r->reader, name, &text))
        return false;
    if (slice_ends(text, SLICE("}")) && slice_take_prefix(&text, SLICE("${")))
        text.len--;
    struct secret_source *source = name ? find_secret(r, name, text) : NULL;
    if (name && !source)
        return false;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        enum inject_place place = (enum inject_place)(INJECT_AWS_ID + i);
        const struct node *given = node_get(settings, keys[i]);
        if (!given && !source && place != INJECT_AWS_TOKEN)
            return node_error(r->reader, settings,
                              "add 'secret', naming an sts or aws_keys secret; or 'access_key_id' "
                              "and 'secret_access_key'");
        if (!begin_text(r, settings, place, slice_of(keys[i])) || !add_template(r, given))
            return false;
        if (!given && source && !add_field(r, name, source, keys[i], place == INJECT_AWS_TOKEN))
            return false;
        if (place == INJECT_AWS_KEY && given && !strstr(given->text.at, "${"))
            return node_error(r->reader, given, "expected \"${NAME}\": a policy holds no key");
    }
    return true;
}

static bool read_sigv4(struct inject_reader *r, const struct node *node)
{
    if (!node)
        return true;
    struct sigv4_spec *spec = READER_NEW(r->reader, struct sigv4_spec, 1);
    if (!spec || !check_authorization_free(r, node))
        return false;
    spec->first_text = r->inject->text_count;
    r->inject->sigv4 = spec;
    if (node->kind == NODE_TEXT)
        return read_aws_texts(r, node, node);
    return read_settings(r->reader, node,
                         NAMES("secret", "access_key_id", "secret_access_key", "session_token",
                               "region", "service"),
                         NAMES("credentials", "secret", "regions", "region", "services", "service",
                               "access_key", "access_key_id", "secret_key", "secret_access_key"),
                         &node) &&
           read_texts(r->reader, node_get(node, "region"), &spec->regions, &spec->region_count) &&
           read_texts(r->reader, node_get(node, "service"), &spec->services,
                      &spec->service_count) &&
           read_aws_texts(r, node, node_get(node, "secret"));
}

static bool read_options(struct inject_reader *r, const struct node *settings)
{
    struct inject_spec *inject = r->inject;
    const struct node *bearer = node_get(settings, "or_bearer");
    unsigned refused = 0;
    inject->scrubs = true;
    if (!read_choice(r->reader, node_get(settings, "foreign_keys"),
                     NAMES("allow", "deny", "refuse"), &refused) ||
        !read_bool(r->reader, node_get(settings, "scrub"), &inject->scrubs) ||
        !read_text(r->reader, bearer, &inject->bearer_prefix))
        return false;
    inject->refuses_foreign_keys = refused != 0;
    if (bearer && (inject->text_count != 1 || r->texts[0].place != INJECT_HEADER))
        return node_error(r->reader, bearer, "'or_bearer' goes with one header and nothing else");
    if (!inject->scrubs)
        node_warning(r->reader, node_get(settings, "scrub"),
                     "without scrubbing, an origin that echoes the secret gives it to the sandbox");
    return true;
}

bool inject_spec_read(struct reader *reader, const struct node *node, struct secret_specs *specs,
                      const struct inject_spec **out)
{
    static atomic_uint_fast64_t last_serial;
    if (!node)
        return true;
    struct inject_reader r = {reader, specs, READER_NEW(reader, struct inject_spec, 1)};
    if (!r.inject ||
        !read_settings(reader, node,
                       NAMES("headers", "basic", "query", "sigv4", "swap", "swap_in",
                             "swap_headers", "foreign_keys", "or_bearer", "scrub"),
                       NAMES("header", "headers"), &node) ||
        !read_named_texts(&r, node_get(node, "headers"), INJECT_HEADER) ||
        !read_basic(&r, node_get(node, "basic")) || !read_sigv4(&r, node_get(node, "sigv4")) ||
        !read_named_texts(&r, node_get(node, "query"), INJECT_QUERY) || !read_swap(&r, node) ||
        !read_options(&r, node))
        return false;
    if (r.inject->text_count == 0)
        return node_error(reader, node, "'inject' needs headers, basic, query, swap or sigv4");
    struct inject_text *texts = READER_NEW(reader, struct inject_text, r.inject->text_count);
    if (!texts)
        return false;
    r.inject->texts = memcpy(texts, r.texts, r.inject->text_count * sizeof *texts);
    r.inject->serial = atomic_fetch_add(&last_serial, 1) + 1;
    *out = r.inject;
    return true;
}
