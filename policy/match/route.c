#include "policy/match/matcher.h"

static bool route_matches(const struct route *route, const struct url *url, struct slice *rest)
{
    const struct url *from = &route->from;
    *rest = url->path;
    if (from->port != url->port || from->scheme != url->scheme ||
        !slice_equal(host_slice(&from->host), host_slice(&url->host)) ||
        !slice_take_prefix(rest, from->path))
        return false;
    return !rest->len || (route->from_is_prefix && rest->at[0] == '/');
}

static struct slice join(struct slice prefix, struct slice rest, struct arena *arena)
{
    if (!prefix.len && !rest.len)
        return SLICE("/");
    if (!rest.len)
        return prefix;
    char *path = arena_alloc(arena, prefix.len + rest.len);
    if (!path)
        return SLICE("/");
    memcpy(path, prefix.at, prefix.len);
    memcpy(path + prefix.len, rest.at, rest.len);
    return (struct slice){path, prefix.len + rest.len};
}

bool route_rewrite(const struct ruleset *ruleset, struct url *url, struct arena *arena)
{
    const struct matcher *matcher = ruleset->matcher;
    for (size_t i = 0; i < matcher->route_count; i++) {
        const struct route *route = &matcher->routes[i];
        struct slice rest;
        if (!route_matches(route, url, &rest))
            continue;
        struct slice query = url->query;
        *url = route->to;
        url->path = join(route->to.path, route->to_is_prefix ? rest : SLICE(""), arena);
        url->query = query;
        return true;
    }
    return false;
}
