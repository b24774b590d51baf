#include "policy/load/gateway.h"

#include "policy/load/target.h"
#include "policy/spec/secret.h"

enum { DNS_PORT = 53 };

static bool read_bypass(struct reader *reader, const struct node *list,
                        struct parent_proxy_spec *proxy)
{
    size_t count = node_list_count(list);
    struct slice *names = READER_NEW(reader, struct slice, count);
    struct address_range *ranges = READER_NEW(reader, struct address_range, count);
    if (!names || !ranges)
        return false;
    proxy->bypass_names = names;
    proxy->bypass_ranges = ranges;
    for (size_t i = 0; i < count; i++) {
        const struct node *item = node_list_item(list, i);
        struct slice text = slice_trim(item->text);
        enum host_kind kind;
        if (address_range_parse(text, &ranges[proxy->bypass_range_count]))
            proxy->bypass_range_count++;
        else if (!host_pattern_read(reader, item, text, &names[proxy->bypass_name_count++], &kind))
            return false;
    }
    return true;
}

static bool read_parent(struct reader *reader, const struct node *node,
                        struct secret_specs *secrets, struct upstream_spec *upstream)
{
    if (!node)
        return true;
    struct parent_proxy_spec *proxy = READER_NEW(reader, struct parent_proxy_spec, 1);
    const struct node *url = node;
    if (!proxy)
        return false;
    upstream->proxy = proxy;
    if (node->kind != NODE_TEXT &&
        !(read_map(reader, node, NAMES("url", "user", "password", "bypass")) &&
          read_required(reader, node, "url", &url) &&
          read_string(reader, node_get(node, "user"), &proxy->user) &&
          secret_source_read(reader, node_get(node, "password"), secrets, &proxy->password) &&
          read_bypass(reader, node_get(node, "bypass"), proxy)))
        return false;
    if (slice_has_byte(url->text, '@'))
        return node_error(reader, url,
                          "this URL takes no login; use 'user' and 'password: {env: NAME}'");
    if (!url_parse(slice_trim(url->text), &proxy->url) || proxy->url.path.len != 1 ||
        proxy->url.query.len)
        return node_error(reader, url, "expected http://HOST:PORT or https://HOST:PORT");
    return !proxy->password || proxy->user ||
           node_error(reader, node, "a 'password' needs a 'user'; add it");
}

static bool read_resolvers(struct reader *reader, const struct node *list,
                           struct upstream_spec *upstream)
{
    size_t count = node_list_count(list);
    struct endpoint *items = READER_NEW(reader, struct endpoint, count);
    upstream->resolvers = items;
    upstream->resolver_count = count;
    for (size_t i = 0; items && i < count; i++) {
        struct slice text = slice_trim(node_list_item(list, i)->text);
        if (address_parse(text, &items[i].address))
            items[i].port = DNS_PORT;
        else if (!endpoint_parse(text, &items[i]) || !items[i].port)
            return node_error(reader, node_list_item(list, i),
                              "expected an IP address, with a port if it is not 53");
    }
    return items != NULL;
}

static bool read_hosts(struct reader *reader, const struct node *map,
                       struct upstream_spec *upstream)
{
    if (!read_map(reader, map, NULL))
        return false;
    size_t count = map ? map->count : 0;
    struct static_host *items = READER_NEW(reader, struct static_host, count);
    upstream->hosts = items;
    upstream->host_count = count;
    for (size_t i = 0; items && i < count; i++) {
        const struct node *name = node_key(map, i);
        if (!host_parse(slice_trim(name->text), &items[i].name) || items[i].name.is_address)
            return node_error(reader, name,
                              "expected one host's name in ASCII, with no wildcard or port");
        if (!read_addresses(reader, node_value(map, i), &items[i].addresses,
                            &items[i].address_count))
            return false;
        if (!items[i].address_count)
            return node_error(reader, name, "this host has no address; add one");
    }
    return items != NULL;
}

static bool read_client_certificates(struct reader *reader, const struct node *list,
                                     struct upstream_spec *upstream)
{
    size_t count = node_list_count(list);
    struct client_certificate_spec *items =
        READER_NEW(reader, struct client_certificate_spec, count);
    upstream->client_certificates = items;
    upstream->client_certificate_count = count;
    for (size_t i = 0; items && i < count; i++) {
        const struct node *entry = node_list_item(list, i), *host, *cert;
        enum host_kind kind;
        if (!read_map(reader, entry, NAMES("host", "cert", "key")) ||
            !read_required(reader, entry, "host", &host) ||
            !host_pattern_read(reader, host, slice_trim(host->text), &items[i].host, &kind) ||
            !read_required(reader, entry, "cert", &cert) ||
            !read_key_pair(reader, entry, &items[i].cert, &items[i].key))
            return false;
    }
    return items != NULL;
}

bool gateway_read_upstream(struct reader *reader, const struct node *node,
                           struct secret_specs *secrets, struct upstream_spec *upstream)
{
    return read_map(reader, node,
                    NAMES("ca_files", "proxy", "resolvers", "hosts", "addresses",
                          "client_certificates")) &&
           read_paths(reader, node_get(node, "ca_files"), &upstream->ca_files,
                      &upstream->ca_file_count) &&
           read_parent(reader, node_get(node, "proxy"), secrets, upstream) &&
           read_resolvers(reader, node_get(node, "resolvers"), upstream) &&
           read_hosts(reader, node_get(node, "hosts"), upstream) &&
           read_ranges(reader, node_get(node, "addresses"), &upstream->addresses,
                       &upstream->address_count) &&
           read_client_certificates(reader, node_get(node, "client_certificates"), upstream);
}
