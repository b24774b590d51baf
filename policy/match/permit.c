#include "policy/match/permit.h"

void address_permit_begin(struct address_permit *permit, const struct matcher *matcher)
{
    const struct rule_index *inherited = matcher->inherited_denies;
    bool any = matcher->denies.names_addresses || (inherited && inherited->names_addresses);
    permit->count = permit->partial_deny_count = 0;
    permit->filter = NULL;
    permit->matcher = any ? matcher : NULL;
    permit->schemes = ALL_SCHEMES;
    permit->all_partial_denies = false;
    address_permit_add(permit, &matcher->addresses);
}

void address_permit_add(struct address_permit *permit, const struct address_list *list)
{
    if (!list->count || permit->count == DECISION_MAX_RULES)
        return;
    for (size_t i = 0; i < permit->count; i++)
        if (permit->lists[i]->ranges == list->ranges)
            return;
    permit->lists[permit->count++] = list;
}

void address_permit_add_partial_deny(struct address_permit *permit, const struct rule *deny)
{
    for (size_t i = 0; i < permit->partial_deny_count; i++)
        if (permit->partial_denies[i] == deny)
            return;
    if (permit->partial_deny_count == PERMIT_MAX_PARTIAL_DENIES)
        permit->all_partial_denies = true;
    else
        permit->partial_denies[permit->partial_deny_count++] = deny;
}

bool address_permit_covers(const struct address_permit *permit, const struct address *address)
{
    for (size_t i = 0; i < permit->count; i++)
        for (size_t j = 0; j < permit->lists[i]->count; j++)
            if (address_in_range(address, &permit->lists[i]->ranges[j]))
                return true;
    return false;
}

struct deny_search {
    const struct address_permit *permit;
    uint16_t port;
    bool denied;
};

/* A deny of "**" has been tried on the name already. */
static void try_site(UNUSED const struct rule_index *index, const struct site *site, void *context)
{
    struct deny_search *search = context;
    if (site->scope.host_kind == HOST_ADDRESS && scope_has_port(&site->scope, search->port) &&
        (site->scope.schemes & search->permit->schemes))
        search->denied |= site->total || search->permit->all_partial_denies;
}

bool address_permit_denies(const struct address_permit *permit, const struct endpoint *to)
{
    if (!permit->matcher)
        return false;
    struct host host;
    host_from_address(&to->address, &host);
    for (size_t i = 0; i < permit->partial_deny_count; i++)
        if (slice_equal(rule_compiled(permit->partial_denies[i])->host, host_slice(&host)))
            return true;
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(&host, room);
    struct deny_search search = {permit, to->port};
    matcher_visit_denies(permit->matcher, &query, try_site, &search);
    return search.denied;
}
