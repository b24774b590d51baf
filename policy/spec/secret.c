/* Reads a source in either of its forms, `{KIND: SUBJECT, SETTING: ...}` and
 * `{KIND: {SETTING: ...}}`, and leaves the settings to its kind (secret_kinds.c). */
#include "policy/spec/secret_reader.h"

#include <inttypes.h>

enum { MAX_NESTING = 4, MIN_REFRESH_MS = 50 };

const char *secret_kind_name(enum secret_kind kind)
{
    static const char *const names[SECRET_KIND_COUNT] = {
        [SECRET_ENV] = "env",
        [SECRET_FILE] = "file",
        [SECRET_COMMAND] = "command",
        [SECRET_VAULT] = "vault",
        [SECRET_AWS] = "aws_secret",
        [SECRET_GCP] = "gcp_secret",
        [SECRET_AWS_KEYS] = "aws_keys",
        [SECRET_VAULT_LEASE] = "vault_lease",
        [SECRET_OAUTH2] = "oauth2",
        [SECRET_GITHUB_APP] = "github_app",
        [SECRET_STS] = "sts",
        [SECRET_LITERAL] = "text",
        [SECRET_VAULT_TOKEN] = "vault_token",
        [SECRET_VAULT_APPROLE] = "vault_approle",
        [SECRET_VAULT_KUBERNETES] = "vault_kubernetes",
        [SECRET_AWS_ENVIRONMENT] = "aws_environment",
        [SECRET_AWS_WEB_IDENTITY] = "aws_web_identity",
        [SECRET_AWS_INSTANCE] = "aws_instance_role",
        [SECRET_GCP_KEY] = "gcp_key",
        [SECRET_GCP_WEB_IDENTITY] = "gcp_web_identity",
        [SECRET_GCP_INSTANCE] = "gcp_instance_role",
    };
    return names[kind];
}

bool secret_is_minted(const struct secret_source *source)
{
    return source->kind == SECRET_VAULT_LEASE || source->kind == SECRET_OAUTH2 ||
           source->kind == SECRET_GITHUB_APP || source->kind == SECRET_STS;
}

const struct secret_source *secret_specs_find(const struct secret_specs *specs, struct slice name)
{
    const struct secret_source *source = specs->named;
    while (source && !slice_equal(slice_of(source->name), name))
        source = source->next;
    return source;
}

struct secret_source *source_new(struct source_reader *r, const struct node *at,
                                 enum secret_kind kind)
{
    if (++r->specs->source_count > SECRET_MAX_SOURCES) {
        node_error(r->reader, at, "more than %d secrets; split the policy", SECRET_MAX_SOURCES);
        return NULL;
    }
    struct secret_source *source = READER_NEW(r->reader, struct secret_source, 1);
    if (!source)
        return NULL;
    source->kind = kind;
    source->label = secret_kind_name(kind);
    source->node = at;
    source->made_before = r->specs->last_made;
    r->specs->last_made = source;
    return source;
}

void source_add_input(struct secret_source *source, const struct secret_source *input)
{
    INVARIANT(source->input_count < SECRET_MAX_INPUTS);
    source->inputs[source->input_count++] = input;
}

static const struct source_syntax *find_syntax(struct reader *reader, const struct node *node)
{
    if (node->kind != NODE_MAP || node->count == 0) {
        node_error(reader, node,
                   "a policy says where a secret comes from, never its value; "
                   "write {env: NAME} or {file: PATH}");
        return NULL;
    }
    const char *keys[2 * SECRET_KIND_COUNT] = {0};
    const struct source_syntax *found = NULL;
    for (size_t i = 0; source_syntaxes[i].key; i++) {
        const struct node *key = node_find_key(node, source_syntaxes[i].key);
        keys[i] = source_syntaxes[i].key;
        if (key && found) {
            node_error(reader, key, "a secret has one source; keep '%s' or '%s'", found->key,
                       keys[i]);
            return NULL;
        }
        found = key ? &source_syntaxes[i] : found;
    }
    if (!found)
        node_unknown(reader, node_key(node, 0), "source of a secret", keys);
    return found;
}

/* One mapping of all the settings, whichever form they were written in. */
static bool gather_settings(struct reader *reader, const struct node *node,
                            const struct source_syntax *syntax, const struct node **settings)
{
    const struct node *inner;
    if (!read_required(reader, node, syntax->key, &inner))
        return false;
    size_t inner_count = inner->kind == NODE_MAP ? inner->count : 0;
    struct node *map = READER_NEW(reader, struct node, 2);
    const struct node **items =
        READER_NEW(reader, const struct node *, 2 * (node->count + inner_count));
    if (!map || !items)
        return false;
    size_t used = 0;
    for (size_t i = 0; i < node->count; i++) {
        const struct node *key = node_key(node, i);
        if (slice_equal(key->text, slice_of(syntax->key))) {
            if (inner->kind == NODE_MAP)
                continue;
            map[1] = *key;
            map[1].text = slice_of(syntax->subject);
            key = &map[1];
        }
        items[used++] = key;
        items[used++] = node_value(node, i);
    }
    for (size_t i = 0; i < 2 * inner_count; i++)
        items[used++] = inner->items[i];
    map[0] = *node;
    map[0].items = items;
    map[0].count = (uint32_t)(used / 2);
    return read_settings(reader, map, syntax->known, syntax->aliases, settings);
}

static bool read_common(struct reader *reader, const struct node *settings,
                        struct secret_source *source)
{
    const struct node *refresh = node_get(settings, "refresh"), *ttl = node_get(settings, "ttl");
    if (!read_string(reader, node_get(settings, "key"), &source->field) ||
        !read_duration(reader, refresh, &source->refresh_ms) ||
        !read_duration(reader, ttl, &source->ttl_ms) ||
        !read_duration(reader, node_get(settings, "timeout"), &source->timeout_ms))
        return false;
    if (refresh && source->refresh_ms < MIN_REFRESH_MS)
        return node_error(reader, refresh, "'refresh' is at least %dms", MIN_REFRESH_MS);
    if (ttl && source->ttl_ms <= GREATER(source->refresh_ms, MIN_REFRESH_MS))
        return node_error(reader, ttl, "'ttl' must be longer than 'refresh', or values run out");
    return true;
}

static struct secret_source *read_source(struct source_reader *r, const struct node *node,
                                         const char *name, const char *label)
{
    const struct source_syntax *syntax = find_syntax(r->reader, node);
    const struct node *settings;
    if (!syntax || !label || !gather_settings(r->reader, node, syntax, &settings))
        return NULL;
    struct secret_source *source = source_new(r, node, syntax->kind);
    if (!source)
        return NULL;
    source->name = name;
    source->label = label;
    if (!syntax->read(r, settings, source) || !read_common(r->reader, settings, source) ||
        !read_sandbox_side(r->reader, settings, source))
        return NULL;
    if (!name && secret_is_minted(source)) {
        node_error(r->reader, node, "a minted secret belongs to a sandbox; name it in 'secrets'");
        return NULL;
    }
    return source;
}

static const struct secret_source *read_reference(struct source_reader *r, const struct node *node)
{
    struct slice rest = node->text, literal, name;
    const struct secret_source *source = NULL;
    if (secret_template_take(&rest, &literal, &name) && !rest.len)
        source = secret_specs_find(r->specs, name);
    if (source && !secret_is_minted(source))
        return source;
    node_error(r->reader, node,
               "this must name a secret that stands above it in 'secrets' and is not minted; "
               "or write the source in place, such as {env: NAME}");
    return NULL;
}

static const struct secret_source *read_literal(struct source_reader *r, const struct node *node)
{
    struct secret_source *source = source_new(r, node, SECRET_LITERAL);
    return source && read_string(r->reader, node, &source->subject) ? source : NULL;
}

bool read_input(struct source_reader *r, const struct node *settings, const char *key,
                enum input_need need, struct secret_source *consumer)
{
    const struct node *node = node_get(settings, key);
    if (!node && need == INPUT_OPTIONAL_SECRET)
        return true;
    if (!read_required(r->reader, settings, key, &node))
        return false;
    if (r->depth == MAX_NESTING)
        return node_error(r->reader, node, "sources nest more than %d deep", MAX_NESTING);

    struct source_reader nested = {r->reader, r->specs, r->depth + 1};
    const struct secret_source *input;
    if (node->kind == NODE_TEXT && slice_starts(node->text, SLICE("${")))
        input = read_reference(r, node);
    else if (node->kind == NODE_TEXT && need == INPUT_ID)
        input = read_literal(r, node);
    else
        input = read_source(&nested, node, NULL, key);
    if (input)
        source_add_input(consumer, input);
    return input != NULL;
}

bool add_default_input(struct source_reader *r, enum secret_kind kind, const char *subject,
                       struct secret_source *consumer)
{
    struct secret_source *input = source_new(r, consumer->node, kind);
    if (!input)
        return false;
    input->subject = subject;
    input->label = "token";
    source_add_input(consumer, input);
    return true;
}

static bool check_name(struct reader *reader, const struct node *key)
{
    bool valid = key->text.len > 0 && key->text.len <= SECRET_NAME_BYTES;
    for (size_t i = 0; valid && i < key->text.len; i++)
        valid = ascii_alnum(key->text.at[i]) || slice_has_byte(SLICE("_-"), key->text.at[i]);
    return valid ||
           node_error(reader, key, "a secret's name is up to %d letters, digits, '_' and '-'",
                      SECRET_NAME_BYTES);
}

bool secret_specs_read(struct reader *reader, const struct node *secrets,
                       const struct node *backends, struct secret_specs **specs)
{
    struct source_reader r = {reader, READER_NEW(reader, struct secret_specs, 1), 0};
    if (!r.specs || !secret_backends_read(&r, backends) || !read_map(reader, secrets, NULL))
        return false;
    const struct secret_source **end = &r.specs->named;
    for (size_t i = 0; secrets && i < secrets->count; i++) {
        const struct node *key = node_key(secrets, i);
        if (!check_name(reader, key))
            return false;
        struct secret_source *source =
            read_source(&r, node_value(secrets, i), key->text.at, key->text.at);
        if (!source)
            return false;
        *end = source;
        end = &source->next;
    }
    *specs = r.specs;
    return true;
}

bool secret_source_read(struct reader *reader, const struct node *node, struct secret_specs *specs,
                        const struct secret_source **out)
{
    if (!node)
        return true;
    struct source_reader r = {reader, specs, 0};
    struct secret_source *source =
        read_source(&r, node, NULL, reader_printf(reader, "%s:%u", node->origin, node->line));
    if (!source)
        return false;
    source->next = specs->gateway;
    *out = specs->gateway = source;
    return true;
}

static uint64_t digest_settings(const struct secret_source *s)
{
    const char *texts[] = {s->name,       s->subject, s->field,  s->endpoint,
                           s->directory,  s->region,  s->space,  s->role,
                           s->second_url, s->profile, s->kv_path};
    int64_t numbers[] = {s->kind,       s->refresh_ms,  s->ttl_ms,
                         s->timeout_ms, s->nested_data, s->login_in_body};
    uint64_t digest = secret_digest(0, (struct slice){(const char *)numbers, sizeof numbers});
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        digest = secret_digest(digest, slice_of(texts[i]));
    for (size_t i = 0; i < s->word_count; i++)
        digest = secret_digest(digest, s->words[i]);
    for (size_t i = 0; i < s->parameters.count; i++) {
        digest = secret_digest(digest, slice_of(s->parameters.at[i].name));
        digest = secret_digest(digest, slice_of(s->parameters.at[i].value));
    }
    for (size_t i = 0; i < s->field_count; i++) {
        char flags[] = {s->fields[i].in_header, s->fields[i].optional};
        digest = secret_digest(digest, slice_of(s->fields[i].name));
        digest = secret_digest(digest, (struct slice){flags, sizeof flags});
    }
    return digest;
}

static void set_key(struct secret_source *source)
{
    if (source->key[0])
        return;
    uint64_t digest = digest_settings(source);
    for (size_t i = 0; i < source->input_count; i++) {
        set_key((struct secret_source *)source->inputs[i]);
        digest = secret_digest(digest, slice_of(source->inputs[i]->key));
    }
    snprintf(source->key, sizeof source->key, "%016" PRIx64, digest);
}

bool secret_specs_finish(struct reader *reader UNUSED, struct secret_specs *specs)
{
    for (struct secret_source *source = specs->last_made; source; source = source->made_before)
        set_key(source);
    return true;
}
