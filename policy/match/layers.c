#include "policy/layers.h"

#include "policy/match/decision.h"
#include "policy/node.h"

struct port_search {
    uint16_t port;
    const struct compiled_rule *found;
};

static void keep(struct port_search *search, const struct site *site,
                 const struct compiled_rule *rule)
{
    if (scope_has_port(&site->scope, search->port))
        search->found = rule_earlier(search->found, rule);
}

static void keep_total(UNUSED const struct rule_index *index, const struct site *site, void *search)
{
    keep(search, site, site->total);
}

static void keep_partial(UNUSED const struct rule_index *index, const struct site *site,
                         void *search)
{
    keep(search, site, site->partial);
}

static void keep_first(UNUSED const struct rule_index *index, const struct site *site, void *search)
{
    keep(search, site, site->first);
}

static void keep_injecting(UNUSED const struct rule_index *index, const struct site *site,
                           void *search)
{
    keep(search, site, site->with_inject);
}

const struct rule *ruleset_total_deny(const struct ruleset *ruleset, const struct host *host,
                                      uint16_t port)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(host, room);
    struct port_search search = {port};
    matcher_visit_denies(ruleset->matcher, &query, keep_total, &search);
    return search.found ? &search.found->rule : NULL;
}

static const struct rule *find_bypassed(const struct matcher *matcher,
                                        const struct host_query *host, uint16_t port)
{
    struct port_search search = {port};
    matcher_visit_denies(matcher, host, keep_partial, &search);
    rule_index_visit(&matcher->restrictions, host, MATCH_LOOSE, keep_first, &search);
    rule_index_visit(&matcher->allows, host, MATCH_STRICT, keep_injecting, &search);
    return search.found ? &search.found->rule : NULL;
}

const struct rule *ruleset_bypassed_by_tunnel(const struct ruleset *ruleset,
                                              const struct host *host, uint16_t port)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(host, room);
    return find_bypassed(ruleset->matcher, &query, port);
}

const struct rule *ruleset_bypassed_by_rule(const struct ruleset *ruleset, const struct rule *allow)
{
    const struct scope *scope = &rule_compiled(allow)->scope;
    struct host_query query = host_query_of_scope(scope);
    return scope->schemes & TUNNEL_SCHEMES ? find_bypassed(ruleset->matcher, &query, scope->port)
                                           : NULL;
}

static const struct rule *own_deny_covering(const struct ruleset *ruleset, const struct rule *allow)
{
    for (size_t i = 0; i < ruleset->deny_count; i++)
        if (rule_covers(rule_compiled(ruleset->denies[i]), rule_compiled(allow), MATCH_LOOSE))
            return ruleset->denies[i];
    return NULL;
}

const struct rule *ruleset_deny_covering(const struct ruleset *ruleset, const struct rule *allow)
{
    const struct ruleset *top = ruleset->policy->top;
    const struct rule *inherited = ruleset == top ? NULL : own_deny_covering(top, allow);
    return inherited ? inherited : own_deny_covering(ruleset, allow);
}

static bool hosts_overlap(const struct scope *ask, const struct scope *allow)
{
    struct host_query asked = host_query_of_scope(ask), allowed = host_query_of_scope(allow);
    return scope_has_host(ask, &allowed, MATCH_LOOSE) ||
           scope_has_host(allow, &asked, MATCH_STRICT) ||
           (ask->host_kind == HOST_WILDCARD && allow->host_kind == HOST_WILDCARD &&
            globs_may_overlap(ask->host, allow->host));
}

static bool methods_overlap(const struct compiled_rule *a, const struct compiled_rule *b)
{
    for (size_t i = 0; i < a->method_count; i++)
        if (methods_among(&(struct methods){{a->methods[i]}, 1}, b->methods, b->method_count,
                          MATCH_LOOSE))
            return true;
    return !a->method_count;
}

bool rule_lifts_ask(const struct rule *allow, const struct rule *ask)
{
    const struct compiled_rule *allowed = rule_compiled(allow), *asked = rule_compiled(ask);
    struct scope scope = rule_loose_scope(asked);
    /* A git rule's requests go beneath its path. */
    bool any_path = allowed->whole_host || asked->whole_host || allow->git;
    return (scope.schemes & allowed->scope.schemes) &&
           (allowed->scope.port == ANY_PORT || scope_has_port(&scope, allowed->scope.port)) &&
           hosts_overlap(&scope, &allowed->scope) && methods_overlap(allowed, asked) &&
           (any_path || globs_may_overlap(allowed->loose_path, asked->loose_path));
}

const struct address_list *rule_addresses(const struct rule *allow)
{
    return &rule_compiled(allow)->addresses;
}

const struct rule *unlisted_rule(void)
{
    static const struct node place = {.origin = "--ask"};
    static const struct compiled_rule rule = {
        .rule = {.text = SLICE_INIT("--ask"), .node = &place}};
    return &rule.rule;
}

bool host_is_reserved(const struct host *host)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    return host_query_of(host, room).is_reserved;
}

void decision_grant(struct decision *decision, const struct ruleset *ruleset,
                    const struct rule *allow)
{
    decision_begin(decision, ruleset->matcher);
    decision_set(decision, FAULT_NONE, rule_compiled(allow));
    decision->permit.all_partial_denies = true;
}

void decision_deny(struct decision *decision, const struct rule *deny)
{
    decision_set(decision, FAULT_DENIED, NULL);
    decision->rule = deny;
}

bool address_list_has(const struct address_list *list, const struct address *address)
{
    for (size_t i = 0; i < list->count; i++)
        if (address_in_range(address, &list->ranges[i]))
            return true;
    return false;
}

bool address_filter_passes(const struct address_filter *filter, const struct endpoint *to)
{
    char text[ADDRESS_TEXT_BYTES];
    struct host host;
    if (filter->denies && (!host_parse(slice_of(address_format(&to->address, text)), &host) ||
                           ruleset_total_deny(filter->denies, &host, to->port)))
        return false;
    return address_list_has(&filter->allowed, &to->address) ||
           !(filter->denies_others || address_list_has(&filter->denied, &to->address));
}
