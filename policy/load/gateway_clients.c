#include "policy/load/gateway.h"

#include "policy/spec/secret.h"

enum { MOST_LISTENERS = 16, DEFAULT_IDLE_MS = 60 * 60 * 1000 };

enum listener_use { USE_PROXY, USE_CAPTURE, USE_ADMIN };

static bool read_policy_name(struct reader *reader, const struct node *entry,
                             const struct policy *policy, const char **name)
{
    const struct node *node = node_get(entry, "policy");
    if (!read_string(reader, node, name))
        return false;
    if (!node || policy_ruleset(policy, slice_of(*name)))
        return true;
    const char **known = READER_NEW(reader, const char *, policy->named_count + 1);
    for (size_t i = 0; known && i < policy->named_count; i++)
        known[i] = policy->named[i]->name;
    return known && node_unknown(reader, node, "policy", known);
}

static bool read_tokens(struct reader *reader, const struct node *node,
                        struct secret_specs *secrets, struct identity_spec *identity)
{
    const struct node *keys = NULL;
    if (!read_map(reader, node, NAMES("keys")) ||
        (node && !read_required(reader, node, "keys", &keys)))
        return false;
    size_t count = node_list_count(keys);
    const struct secret_source **sources = READER_NEW(reader, const struct secret_source *, count);
    identity->token_keys = sources;
    identity->token_key_count = count;
    for (size_t i = 0; sources && i < count; i++)
        if (!secret_source_read(reader, node_list_item(keys, i), secrets, &sources[i]))
            return false;
    return sources != NULL;
}

static bool read_certificates(struct reader *reader, const struct node *list, struct policy *policy)
{
    size_t count = node_list_count(list);
    struct certificate_identity *items = READER_NEW(reader, struct certificate_identity, count);
    policy->gateway.identity.certificates = items;
    policy->gateway.identity.certificate_count = count;
    for (size_t i = 0; items && i < count; i++) {
        const struct node *entry = node_list_item(list, i), *name;
        items[i].idle_ms = DEFAULT_IDLE_MS;
        if (!read_map(reader, entry, NAMES("name", "policy", "idle")) ||
            !read_required(reader, entry, "name", &name) ||
            !read_text(reader, name, &items[i].name) ||
            !read_policy_name(reader, entry, policy, &items[i].policy) ||
            !read_duration(reader, node_get(entry, "idle"), &items[i].idle_ms))
            return false;
    }
    return items != NULL;
}

static bool read_sources(struct reader *reader, const struct node *list, struct policy *policy)
{
    size_t count = node_list_count(list);
    struct source_identity *items = READER_NEW(reader, struct source_identity, count);
    policy->gateway.identity.sources = items;
    policy->gateway.identity.source_count = count;
    for (size_t i = 0; items && i < count; i++) {
        const struct node *entry = node_list_item(list, i), *range;
        items[i].idle_ms = DEFAULT_IDLE_MS;
        if (!read_map(reader, entry, NAMES("range", "policy", "idle")) ||
            !read_required(reader, entry, "range", &range) ||
            !read_policy_name(reader, entry, policy, &items[i].policy) ||
            !read_duration(reader, node_get(entry, "idle"), &items[i].idle_ms))
            return false;
        if (!address_range_parse(slice_trim(range->text), &items[i].range))
            return node_error(reader, range, "expected one range, such as 172.18.0.0/16");
        if (items[i].range.bits == (address_is_v4(&items[i].range.first) ? 96 : 0))
            node_warning(reader, range,
                         "anyone who can reach a listener may use this policy and "
                         "its secrets; narrow the range");
    }
    return items != NULL;
}

static bool read_endpoint(struct reader *reader, const struct node *node, struct endpoint *endpoint)
{
    struct slice text = slice_trim(node->text);
    uint64_t port;
    if (endpoint_parse(text, endpoint))
        return true;
    slice_take_prefix(&text, SLICE("localhost:"));
    if (!slice_to_u64(text, &port) || port > UINT16_MAX)
        return node_error(reader, node,
                          "expected an IP address and a port, such as \"127.0.0.1:3128\" "
                          "or \"[::1]:3128\"");
    *endpoint = (struct endpoint){address_from_v4(0x7f000001), (uint16_t)port};
    return true;
}

static bool read_listener(struct reader *reader, const struct node *node, enum listener_use use,
                          const struct gateway_spec *gateway, struct listen_spec *listener)
{
    const struct node *address = node;
    if (node->kind == NODE_MAP &&
        !(read_map(reader, node,
                   use == USE_PROXY ? NAMES("address", "cert", "key", "client_ca")
                                    : NAMES("address")) &&
          read_required(reader, node, "address", &address) &&
          read_key_pair(reader, node, &listener->cert, &listener->key) &&
          read_path(reader, node_get(node, "client_ca"), &listener->client_ca)))
        return false;
    if (listener->client_ca && !listener->cert)
        return node_error(reader, node, "client certificates need TLS; add 'cert' and 'key'");
    if (!read_endpoint(reader, address, &listener->endpoint))
        return false;
    if (use == USE_ADMIN || address_is_loopback(&listener->endpoint.address) ||
        gateway_has_identity(gateway))
        return true;
    return node_error(reader, address,
                      "a listener beyond loopback with no identity would be an open proxy; add "
                      "gateway.identity (tokens, certificates or sources), or listen on 127.0.0.1");
}

static bool read_listeners(struct reader *reader, const struct node *list, enum listener_use use,
                           const struct gateway_spec *gateway, struct listen_specs *specs)
{
    size_t count = node_list_count(list);
    if (count > MOST_LISTENERS)
        return node_error(reader, list,
                          "more than %d listeners of one kind; listen on a wildcard "
                          "address instead",
                          MOST_LISTENERS);
    struct listen_spec *items = READER_NEW(reader, struct listen_spec, count);
    *specs = (struct listen_specs){items, count};
    for (size_t i = 0; items && i < count; i++)
        if (!read_listener(reader, node_list_item(list, i), use, gateway, &items[i]))
            return false;
    return items != NULL;
}

static bool read_control(struct reader *reader, const struct node *node,
                         struct control_spec *control)
{
    const struct node *path = node;
    if (node && node->kind == NODE_MAP &&
        !(read_map(reader, node, NAMES("path", "users", "groups")) &&
          read_required(reader, node, "path", &path) &&
          read_texts(reader, node_get(node, "users"), &control->users, &control->user_count) &&
          read_texts(reader, node_get(node, "groups"), &control->groups, &control->group_count)))
        return false;
    return read_private_path(reader, path, &control->path);
}

bool gateway_read_clients(struct reader *reader, const struct node *node,
                          struct secret_specs *secrets, struct policy *policy)
{
    struct gateway_spec *gateway = &policy->gateway;
    const struct node *identity = node_get(node, "identity"), *listen = node_get(node, "listen");
    return read_map(reader, identity, NAMES("tokens", "certificates", "sources")) &&
           read_tokens(reader, node_get(identity, "tokens"), secrets, &gateway->identity) &&
           read_certificates(reader, node_get(identity, "certificates"), policy) &&
           read_sources(reader, node_get(identity, "sources"), policy) &&
           read_map(reader, listen, NAMES("proxy", "transparent", "dns", "admin", "control")) &&
           read_listeners(reader, node_get(listen, "proxy"), USE_PROXY, gateway,
                          &gateway->listen.proxy) &&
           read_listeners(reader, node_get(listen, "transparent"), USE_CAPTURE, gateway,
                          &gateway->listen.transparent) &&
           read_listeners(reader, node_get(listen, "dns"), USE_CAPTURE, gateway,
                          &gateway->listen.dns) &&
           read_listeners(reader, node_get(listen, "admin"), USE_ADMIN, gateway,
                          &gateway->listen.admin) &&
           read_control(reader, node_get(listen, "control"), &gateway->listen.control);
}
