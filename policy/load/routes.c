#include "policy/load/loader.h"

static bool read_end(struct reader *reader, const struct node *node, struct url *url,
                     bool *is_prefix)
{
    struct slice text = {0};
    if (!read_text(reader, node, &text))
        return false;
    if (text.len > RULE_MAX_BYTES || !url_parse(text, url) ||
        !(SCHEME_BIT(url->scheme) & WEB_SCHEMES) || url->query.len)
        return node_error(reader, node,
                          "expected an http:// or https:// URL with one host, and no "
                          "login or query; it may end in /**");
    bool has_no_path = url->path.len == 1 && !slice_ends(text, SLICE("/"));
    *is_prefix = has_no_path || slice_ends(url->path, SLICE("/**"));
    if (*is_prefix)
        url->path.len -= has_no_path ? 1 : 3;
    if (slice_has_byte(url->path, '*'))
        return node_error(reader, node, "a route's only wildcard is a final /**; remove the other");
    return true;
}

static bool read_route(struct reader *reader, const struct node *node, struct route *route)
{
    const struct node *from, *to;
    route->node = node;
    if (!read_map(reader, node, NAMES("from", "to")) ||
        !read_required(reader, node, "from", &from) || !read_required(reader, node, "to", &to) ||
        !read_end(reader, from, &route->from, &route->from_is_prefix) ||
        !read_end(reader, to, &route->to, &route->to_is_prefix))
        return false;
    if (slice_equal(host_slice(&route->from.host), SLICE(SELF_HOST)))
        return node_error(reader, from,
                          SELF_HOST " is the gateway's own page; choose another name");
    if (route->from_is_prefix && !route->to_is_prefix)
        node_warning(reader, to,
                     "every path of the route leads to this one URL; to keep the rest "
                     "of the path, end it in /**");
    return true;
}

bool routes_read(struct reader *reader, const struct node *node, struct matcher *matcher)
{
    size_t count = node_list_count(node);
    if (!count)
        return true;
    if (count > RULESET_MAX_ROUTES)
        return node_error(reader, node, "more than %d routes; join some with /**",
                          RULESET_MAX_ROUTES);
    struct route *routes = READER_NEW(reader, struct route, count);
    if (!routes)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_route(reader, node_list_item(node, i), &routes[i]))
            return false;
    matcher->routes = routes;
    matcher->route_count = count;
    return true;
}
