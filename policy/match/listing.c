#include "policy/match/matcher.h"
#include "policy/node.h"

void ruleset_hosts(const struct ruleset *ruleset,
                   void (*visit)(void *context, struct slice pattern), void *context)
{
    const struct matcher *matcher = ruleset->matcher;
    for (const struct site *site = matcher->allows.sites; site; site = site->next)
        if (site->scope.host_kind != HOST_ADDRESS)
            visit(context, site->first->host);
    for (size_t i = 0; i < matcher->route_count; i++)
        if (!matcher->routes[i].from.host.is_address)
            visit(context, host_slice(&matcher->routes[i].from.host));
}

void ruleset_routes(const struct ruleset *ruleset,
                    void (*visit)(void *context, struct slice from, struct slice to), void *context)
{
    for (size_t i = 0; i < ruleset->matcher->route_count; i++) {
        const struct node *route = ruleset->matcher->routes[i].node;
        visit(context, slice_trim(node_get(route, "from")->text),
              slice_trim(node_get(route, "to")->text));
    }
}
