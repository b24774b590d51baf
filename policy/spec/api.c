#include "policy/spec/api.h"

#include "policy/policy.h"
#include "policy/spec/secret.h"

/* The SDKs ask for these when a program names none. */
static const char *const default_templates[] = {"base", "code-interpreter-v1"};

static bool read_name(struct reader *reader, const struct node *node, const char **name)
{
    struct slice text;
    if (!node)
        return true;
    if (!read_text(reader, node, &text))
        return false;
    bool plain = text.len <= API_NAME_BYTES && ascii_alnum(text.at[0]);
    for (size_t i = 0; i < text.len; i++)
        plain = plain && (ascii_alnum(text.at[i]) || slice_has_byte(SLICE("._-"), text.at[i]));
    *name = text.at;
    return plain || node_error(reader, node,
                               "a name is up to %d letters, digits, '.', '_' and '-', and starts "
                               "with a letter or a digit",
                               API_NAME_BYTES);
}

static bool read_endpoint(struct reader *reader, const struct node *node, struct endpoint *endpoint)
{
    return endpoint_parse(slice_trim(node->text), endpoint) ||
           node_error(reader, node, "expected ADDRESS:PORT, such as 127.0.0.1:3000");
}

static bool read_listen(struct reader *reader, const struct node *node, struct listen_spec *listen)
{
    const struct node *address = node;
    if (!node)
        return true;
    if (node->kind == NODE_MAP) {
        if (!read_map(reader, node, NAMES("address", "cert", "key")) ||
            !read_required(reader, node, "address", &address) ||
            !read_path(reader, node_get(node, "cert"), &listen->cert) ||
            !read_private_path(reader, node_get(node, "key"), &listen->key))
            return false;
        if (!listen->cert != !listen->key)
            return node_error(reader, node, "TLS takes both 'cert' and 'key'; add the other");
    }
    return read_endpoint(reader, address, &listen->endpoint);
}

static bool read_admin(struct reader *reader, const struct node *node, struct api_spec *api)
{
    if (!node)
        return true;
    struct endpoint *admin = READER_NEW(reader, struct endpoint, 1);
    api->admin = admin;
    return admin && read_endpoint(reader, node, admin);
}

static bool read_fleet_keys(struct reader *reader, const struct node *list,
                            struct secret_specs *secrets, struct fleet_spec *fleet)
{
    fleet->key_count = node_list_count(list);
    if (!fleet->key_count || fleet->key_count > FLEET_MOST_KEYS)
        return node_error(reader, list, "a fleet has 1 to %d keys, such as {file: fleet.key}",
                          FLEET_MOST_KEYS);
    for (size_t i = 0; i < fleet->key_count; i++)
        if (!secret_source_read(reader, node_list_item(list, i), secrets, &fleet->keys[i]))
            return false;
    return true;
}

static bool read_repository(struct reader *reader, const struct node *node,
                            struct fleet_spec *fleet)
{
    struct slice text, host;
    if (!read_text(reader, node, &text))
        return false;
    fleet->plain_http = slice_take_prefix(&text, SLICE("http://"));
    if (!fleet->plain_http)
        slice_take_prefix(&text, SLICE("https://"));
    fleet->repository = text.at;
    /* Any other first part would stand for a user of Docker Hub. */
    bool names_registry = slice_take_until(&text, '/', &host) &&
                          (slice_has_byte(host, '.') || slice_has_byte(host, ':') ||
                           slice_equal(host, SLICE("localhost")));
    return (names_registry && text.len && !slice_has_byte(text, ':') &&
            !slice_has_byte(text, '@')) ||
           node_error(reader, node,
                      "expected a repository with no tag, such as registry.example.com/yett");
}

static bool read_fleet(struct reader *reader, const struct node *node, const struct policy *policy,
                       struct secret_specs *secrets, struct api_spec *api)
{
    const struct node *listen, *keys, *registry;
    if (!node)
        return true;
    struct fleet_spec *fleet = READER_NEW(reader, struct fleet_spec, 1);
    if (!fleet)
        return false;
    api->fleet = fleet;
    fleet->lease_ms = FLEET_DEFAULT_LEASE_MS;
    fleet->drain_ms = FLEET_DEFAULT_DRAIN_MS;
    if (!read_map(reader, node, NAMES("listen", "keys", "registry", "login", "lease", "drain")) ||
        !read_required(reader, node, "listen", &listen) ||
        !read_endpoint(reader, listen, &fleet->listen) ||
        !read_required(reader, node, "keys", &keys) ||
        !read_fleet_keys(reader, keys, secrets, fleet) ||
        !read_required(reader, node, "registry", &registry) ||
        !read_repository(reader, registry, fleet) ||
        !read_private_path(reader, node_get(node, "login"), &fleet->login) ||
        !read_duration(reader, node_get(node, "lease"), &fleet->lease_ms) ||
        !read_duration(reader, node_get(node, "drain"), &fleet->drain_ms))
        return false;
    if (fleet->lease_ms < FLEET_LEAST_LEASE_MS)
        return node_error(reader, node_get(node, "lease"), "a lease is at least %ds",
                          FLEET_LEAST_LEASE_MS / 1000);
    if (!policy->gateway.store)
        return node_error(reader, node, "a fleet's nodes meet in a store; add 'gateway.store'");
    return api->key_count ||
           node_error(reader, node, "every node must know the callers' keys; add 'api.keys'");
}

static bool read_domain(struct reader *reader, const struct node *node, const char **domain)
{
    struct slice text;
    struct host host;
    uint16_t port;
    if (!node)
        return true;
    if (!read_text(reader, node, &text))
        return false;
    if (!authority_parse(text, 1, &host, &port) || host.is_address)
        return node_error(reader, node,
                          "expected a name with an optional port, such as sandboxes.example.com");
    *domain = arena_printf(reader->arena, "%s%.*s", host.text,
                           SLICE_ARG(slice_after(text, slice_find_byte(text, ':'))))
                  .at;
    return true;
}

static bool read_key(struct reader *reader, const struct node *node, const struct policy *policy,
                     struct api_key_spec *key)
{
    const struct node *source, *ruleset = node_get(node, "policy");
    key->policy = "";
    if (!read_map(reader, node, NAMES("key", "name", "policy", "sandboxes", "templates")) ||
        !read_required(reader, node, "key", &source))
        return false;
    if (source->kind != NODE_MAP || !node_get(source, "file") == !node_get(source, "env"))
        return node_error(reader, source,
                          "a key does not belong in the policy; write {file: PATH} or {env: NAME}");
    if (!read_map(reader, source, NAMES("file", "env")) ||
        !read_private_path(reader, node_get(source, "file"), &key->file) ||
        !read_string(reader, node_get(source, "env"), &key->env) ||
        !read_name(reader, node_get(node, "name"), &key->name) ||
        !read_string(reader, ruleset, &key->policy) ||
        !read_number(reader, node_get(node, "templates"), 1, API_MOST_TEMPLATES, &key->templates) ||
        !read_number(reader, node_get(node, "sandboxes"), 1, API_MOST_SANDBOXES, &key->sandboxes))
        return false;
    return policy_ruleset(policy, slice_of(key->policy)) ||
           node_error(reader, ruleset, "there is no policy '%s'; add it under 'policies'",
                      key->policy);
}

static bool read_keys(struct reader *reader, const struct node *list, const struct policy *policy,
                      struct api_spec *api)
{
    api->key_count = node_list_count(list);
    if (api->key_count > API_MOST_KEYS)
        return node_error(reader, list, "more than %d keys; remove some", API_MOST_KEYS);
    struct api_key_spec *keys = READER_NEW(reader, struct api_key_spec, api->key_count);
    api->keys = keys;
    for (size_t i = 0; keys && i < api->key_count; i++) {
        const struct node *node = node_list_item(list, i);
        if (!read_key(reader, node, policy, &keys[i]))
            return false;
        for (size_t k = 0; keys[i].name && k < i; k++)
            if (slice_equal(slice_of(keys[k].name), slice_of(keys[i].name)))
                return node_error(reader, node, "two keys are named '%s'; rename one",
                                  keys[i].name);
    }
    return keys != NULL;
}

/* These name one run, or one place on the host, and many sandboxes come from a template. */
static struct sandbox_spec without_single_use_keys(struct sandbox_spec spec)
{
    spec.id = spec.out = NULL;
    spec.ports = NULL;
    return spec;
}

static bool read_command(struct reader *reader, const struct node *node, const struct slice **words,
                         size_t *count)
{
    if (node && node->kind != NODE_LIST)
        return node_error(reader, node, "expected a list of words, such as [sh, -c, \"...\"]");
    return read_texts(reader, node, words, count);
}

static bool read_template(struct reader *reader, const struct node *node,
                          struct template_spec *template)
{
    if (node->kind == NODE_EMPTY)
        return true;
    if (!read_map(reader, node, NULL))
        return false;
    struct node rest = *node;
    rest.count = 0;
    rest.items = READER_NEW(reader, const struct node *, 2 * (size_t)node->count);
    for (size_t i = 0; rest.items && i < node->count; i++) {
        const struct node *key = node_key(node, i);
        if (is_among(key->text, NAMES("id", "out", "publish")))
            return node_error(reader, key, "'%s' is for a single run, not a template; remove it",
                              key->text.at);
        if (is_among(key->text, NAMES("pool", "start", "ready")))
            continue;
        rest.items[2 * (size_t)rest.count] = key;
        rest.items[2 * (size_t)rest.count++ + 1] = node_value(node, i);
    }
    return rest.items && sandbox_spec_read(reader, &rest, &template->sandbox) &&
           read_number(reader, node_get(node, "pool"), 0, API_MOST_POOLED, &template->pool) &&
           read_command(reader, node_get(node, "start"), &template->start,
                        &template->start_count) &&
           read_command(reader, node_get(node, "ready"), &template->ready, &template->ready_count);
}

static bool read_templates(struct reader *reader, const struct node *map,
                           const struct sandbox_spec *defaults, struct api_spec *api)
{
    if (!read_map(reader, map, NULL))
        return false;
    bool configured = map && map->count;
    api->template_count = configured ? map->count : COUNT_OF(default_templates);
    struct template_spec *templates = READER_NEW(reader, struct template_spec, api->template_count);
    api->templates = templates;
    uint64_t pooled = 0;
    for (size_t i = 0; templates && i < api->template_count; i++) {
        templates[i].sandbox = without_single_use_keys(*defaults);
        if (!configured)
            templates[i].name = default_templates[i];
        else if (!read_name(reader, node_key(map, i), &templates[i].name) ||
                 !read_template(reader, node_value(map, i), &templates[i]))
            return false;
        pooled += templates[i].pool;
    }
    if (pooled > api->sandboxes)
        return node_error(reader, map, "the pools hold more than 'api.sandboxes'; raise that");
    return templates != NULL;
}

bool api_spec_read(struct reader *reader, const struct node *root, const struct policy *policy,
                   struct secret_specs *secrets, const struct sandbox_spec *defaults,
                   struct api_spec *api)
{
    const struct node *node = node_get(root, "api");
    *api = (struct api_spec){.listen.endpoint = {address_from_v4(0x7f000001), API_DEFAULT_PORT},
                             .sandboxes = API_DEFAULT_SANDBOXES};
    return read_map(reader, node,
                    NAMES("listen", "domain", "keys", "sandboxes", "admin", "fleet")) &&
           read_admin(reader, node_get(node, "admin"), api) &&
           read_listen(reader, node_get(node, "listen"), &api->listen) &&
           read_domain(reader, node_get(node, "domain"), &api->domain) &&
           read_number(reader, node_get(node, "sandboxes"), 1, API_MOST_SANDBOXES,
                       &api->sandboxes) &&
           read_keys(reader, node_get(node, "keys"), policy, api) &&
           read_fleet(reader, node_get(node, "fleet"), policy, secrets, api) &&
           read_templates(reader, node_get(root, "templates"), defaults, api);
}

const struct template_spec *api_spec_template(const struct api_spec *api, const char *name)
{
    for (size_t i = 0; i < api->template_count; i++)
        if (strcmp(api->templates[i].name, name) == 0)
            return &api->templates[i];
    return NULL;
}
