#include "policy/load/gateway.h"

#include "base/field.h"
#include "policy/spec/secret.h"

enum {
    SECOND_MS = 1000,
    MOST_WORKERS = 256,
    MOST_AT_ONCE = 1000 * 1000,
    REDIS_PORT = 6379,
    V4_PREFIX_BITS = 96,
};

bool read_key_pair(struct reader *reader, const struct node *map, const char **cert,
                   const char **key)
{
    if (!node_get(map, "cert") != !node_get(map, "key"))
        return node_error(reader, map, "'cert' and 'key' come together; add the other");
    return read_path(reader, node_get(map, "cert"), cert) &&
           read_private_path(reader, node_get(map, "key"), key);
}

bool read_paths(struct reader *reader, const struct node *node, const char *const **paths,
                size_t *count)
{
    *count = node_list_count(node);
    const char **items = READER_NEW(reader, const char *, *count);
    *paths = items;
    for (size_t i = 0; items && i < *count; i++)
        if (!read_path(reader, node_list_item(node, i), &items[i]))
            return false;
    return items != NULL;
}

bool read_addresses(struct reader *reader, const struct node *node,
                    const struct address **addresses, size_t *count)
{
    *count = node_list_count(node);
    struct address *items = READER_NEW(reader, struct address, *count);
    *addresses = items;
    for (size_t i = 0; items && i < *count; i++)
        if (!address_parse(slice_trim(node_list_item(node, i)->text), &items[i]))
            return node_error(reader, node_list_item(node, i),
                              "expected an IP address with no port, such as 10.20.0.7");
    return items != NULL;
}

static bool read_count(struct reader *reader, const struct node *node, unsigned most,
                       unsigned *count)
{
    uint64_t value = *count;
    bool read = read_number(reader, node, 1, most, &value);
    *count = (unsigned)value;
    return read;
}

static bool read_on_error(struct reader *reader, const struct node *map, enum on_error *on_error)
{
    unsigned choice = ON_ERROR_DENY;
    bool read = read_choice(reader, node_get(map, "on_error"), NAMES("deny", "allow"), &choice);
    *on_error = (enum on_error)choice;
    return read;
}

static bool read_store_url(struct reader *reader, const struct node *node, struct store_spec *store)
{
    struct slice rest = slice_trim(node->text), scheme = slice_take_item(&rest, ':');
    bool known =
        slice_equal_nocase(scheme, SLICE("redis")) || slice_equal_nocase(scheme, SLICE("valkey"));
    if (slice_has_byte(rest, '@'))
        return node_error(reader, node,
                          "this URL takes no login; use 'user' and 'password: {env: NAME}'");
    uint64_t database = 0;
    if (!known || !slice_take_prefix(&rest, SLICE("//")) ||
        !authority_parse(slice_take_item(&rest, '/'), REDIS_PORT, &store->host, &store->port) ||
        (rest.len && (!slice_to_u64(rest, &database) || database > UINT16_MAX)))
        return node_error(reader, node, "expected redis://HOST[:PORT][/DATABASE]");
    store->database = (unsigned)database;
    return true;
}

static bool read_store(struct reader *reader, const struct node *node, struct secret_specs *secrets,
                       struct gateway_spec *gateway)
{
    if (!node || (node->kind == NODE_MAP && !node->count))
        return true;
    struct store_spec *store = READER_NEW(reader, struct store_spec, 1);
    if (!store)
        return false;
    gateway->store = store;
    store->prefix = "yett";
    if (node->kind == NODE_TEXT)
        return read_store_url(reader, node, store);
    const struct node *url;
    return read_map(reader, node, NAMES("url", "user", "password", "prefix", "on_error")) &&
           read_required(reader, node, "url", &url) && read_store_url(reader, url, store) &&
           read_string(reader, node_get(node, "user"), &store->user) &&
           secret_source_read(reader, node_get(node, "password"), secrets, &store->password) &&
           read_string(reader, node_get(node, "prefix"), &store->prefix) &&
           read_on_error(reader, node, &store->on_error);
}

static bool read_audit(struct reader *reader, const struct node *node, struct gateway_spec *gateway)
{
    const struct node *file = node;
    if (node && node->kind == NODE_MAP) {
        file = node_get(node, "file");
        if (!read_map(reader, node, NAMES("file", "on_error", "key", "sync")) ||
            !read_private_path(reader, node_get(node, "key"), &gateway->audit.key) ||
            !read_duration(reader, node_get(node, "sync"), &gateway->audit.sync_ms) ||
            !read_on_error(reader, node, &gateway->audit.on_error))
            return false;
    }
    return !file || slice_equal(file->text, SLICE("-")) ||
           slice_equal(file->text, SLICE("stdout")) ||
           read_private_path(reader, file, &gateway->audit.path);
}

static bool read_telemetry(struct reader *reader, const struct node *node,
                           struct secret_specs *secrets, struct telemetry_spec *telemetry)
{
    if (!node || (node->kind == NODE_MAP && !node->count))
        return true;
    const struct node *otlp, *headers = node_get(node, "headers");
    if (!read_map(reader, node, NAMES("otlp", "headers")) ||
        !read_required(reader, node, "otlp", &otlp) ||
        !read_string(reader, otlp, &telemetry->otlp) || !read_map(reader, headers, NULL))
        return false;
    struct url url;
    if (!url_parse(slice_of(telemetry->otlp), &url) || url.scheme > SCHEME_HTTPS)
        return node_error(reader, otlp,
                          "expected a collector's OTLP/HTTP URL with no login, such as "
                          "http://HOST:4318");
    telemetry->header_count = headers ? headers->count : 0;
    struct telemetry_header *items =
        READER_NEW(reader, struct telemetry_header, telemetry->header_count);
    telemetry->headers = items;
    for (size_t i = 0; items && i < telemetry->header_count; i++) {
        items[i].name = node_key(headers, i)->text;
        if (!field_name_valid(items[i].name))
            return node_error(reader, node_key(headers, i), "this is not the name of a header");
        if (!secret_source_read(reader, node_value(headers, i), secrets, &items[i].value))
            return false;
    }
    return items != NULL;
}

/* Whoever can alter a webhook's response can approve anything. */
static bool is_safe_for_answers(const struct url *url)
{
    struct address address;
    return url->scheme == SCHEME_HTTPS ||
           (url->scheme == SCHEME_HTTP &&
            (slice_equal(host_slice(&url->host), SLICE("localhost")) ||
             (address_parse(host_slice(&url->host), &address) && address_is_loopback(&address))));
}

static bool read_approvals(struct reader *reader, const struct node *node,
                           struct secret_specs *secrets, struct approvals_spec *approvals)
{
    const struct node *webhook = node_get(node, "webhook");
    approvals->timeout_ms = 2 * 60 * SECOND_MS;
    if (!read_map(reader, node, NAMES("timeout", "webhook", "key")) ||
        !read_duration(reader, node_get(node, "timeout"), &approvals->timeout_ms) ||
        !read_string(reader, webhook, &approvals->webhook) ||
        !secret_source_read(reader, node_get(node, "key"), secrets, &approvals->key))
        return false;
    struct url url;
    if (webhook && (!url_parse(slice_of(approvals->webhook), &url) || !is_safe_for_answers(&url)))
        return node_error(reader, webhook,
                          "expected an https:// URL with no login, or http:// on loopback");
    if (webhook && !approvals->key)
        node_warning(reader, webhook, "its calls are not signed; add key: {env: NAME} beside it");
    return true;
}

static bool read_dns(struct reader *reader, const struct node *node, struct dns_spec *dns)
{
    const struct node *range = node_get(node, "range"), *address = node_get(node, "address");
    unsigned mode = address ? DNS_FIXED : DNS_SYNTHETIC;
    bool only_mode = node && node->kind == NODE_TEXT;
    if ((!only_mode && !read_map(reader, node, NAMES("mode", "range", "address"))) ||
        !read_choice(reader, only_mode ? node : node_get(node, "mode"),
                     NAMES("synthetic", "fixed", "real"), &mode) ||
        !read_addresses(reader, address, &dns->addresses, &dns->address_count))
        return false;
    dns->mode = (enum dns_mode)mode;
    if ((dns->mode == DNS_FIXED) != (dns->address_count > 0))
        return node_error(reader, node,
                          "'mode: fixed' and 'address' come together; give both or neither");
    if (!address_range_parse(range ? slice_trim(range->text) : SLICE("198.18.0.0/15"),
                             &dns->range) ||
        !address_is_v4(&dns->range.first) || dns->range.bits < V4_PREFIX_BITS + 8 ||
        dns->range.bits > V4_PREFIX_BITS + 24 || address_is_loopback(&dns->range.first))
        return node_error(reader, range,
                          "expected an IPv4 range from /8 to /24 that is not "
                          "loopback, such as 198.18.0.0/15");
    return true;
}

static bool read_bounds(struct reader *reader, const struct node *node,
                        struct gateway_spec *gateway)
{
    const struct node *timeouts = node_get(node, "timeouts"), *limits = node_get(node, "limits");
    gateway->timeouts.connect_ms = 10 * SECOND_MS;
    gateway->timeouts.head_ms = 30 * SECOND_MS;
    gateway->timeouts.idle_ms = 15 * 60 * SECOND_MS;
    gateway->timeouts.drain_ms = 30 * SECOND_MS;
    gateway->limits.connections = 16384;
    gateway->limits.streams = 32768;
    return read_map(reader, timeouts, NAMES("connect", "head", "idle", "drain")) &&
           read_duration(reader, node_get(timeouts, "connect"), &gateway->timeouts.connect_ms) &&
           read_duration(reader, node_get(timeouts, "head"), &gateway->timeouts.head_ms) &&
           read_duration(reader, node_get(timeouts, "idle"), &gateway->timeouts.idle_ms) &&
           read_duration(reader, node_get(timeouts, "drain"), &gateway->timeouts.drain_ms) &&
           read_map(reader, limits, NAMES("connections", "streams")) &&
           read_count(reader, node_get(limits, "connections"), MOST_AT_ONCE,
                      &gateway->limits.connections) &&
           read_count(reader, node_get(limits, "streams"), MOST_AT_ONCE,
                      &gateway->limits.streams) &&
           read_count(reader, node_get(node, "workers"), MOST_WORKERS, &gateway->workers);
}

bool gateway_spec_read(struct reader *reader, const struct node *node, struct secret_specs *secrets,
                       struct policy *policy)
{
    struct gateway_spec *gateway = &policy->gateway;
    const struct node *ca = node_get(node, "ca");
    return read_map(reader, node,
                    NAMES("listen", "identity", "store", "microvm", "state_dir", "timeouts",
                          "limits", "workers", "ca", "audit", "telemetry", "approvals", "dns",
                          "upstream")) &&
           gateway_read_clients(reader, node, secrets, policy) &&
           read_store(reader, node_get(node, "store"), secrets, gateway) &&
           read_private_path(reader, node_get(node, "state_dir"), &gateway->state_dir) &&
           read_bounds(reader, node, gateway) &&
           read_map(reader, ca, NAMES("cert", "key", "also_trust")) &&
           read_key_pair(reader, ca, &gateway->ca.cert, &gateway->ca.key) &&
           read_paths(reader, node_get(ca, "also_trust"), &gateway->ca.also_trust,
                      &gateway->ca.also_trust_count) &&
           read_audit(reader, node_get(node, "audit"), gateway) &&
           read_telemetry(reader, node_get(node, "telemetry"), secrets, &gateway->telemetry) &&
           read_approvals(reader, node_get(node, "approvals"), secrets, &gateway->approvals) &&
           read_dns(reader, node_get(node, "dns"), &gateway->dns) &&
           gateway_read_upstream(reader, node_get(node, "upstream"), secrets, &gateway->upstream);
}
