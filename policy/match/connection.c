/* Verdicts that know only a host, or a host and a port: tunnels, CONNECT, capture and DNS. */
#include "policy/match/decision.h"

/* What the rules on one host say of one port. */
struct port_rules {
    uint16_t port;
    const struct compiled_rule *deny, *tcp, *tls, *web;
    unsigned denied_schemes;
    struct address_permit *permit; /* Gains the tunnels' addresses. May be NULL. */
};

static void collect_deny(UNUSED const struct rule_index *index, const struct site *site,
                         void *context)
{
    struct port_rules *rules = context;
    if (!site->total || !scope_has_port(&site->scope, rules->port))
        return;
    rules->deny = rule_earlier(rules->deny, site->total);
    rules->denied_schemes |= site->scope.schemes;
}

static void add_addresses(struct address_permit *permit, const struct site *site)
{
    for (const struct trie_item *item = site->with_addresses;
         item && permit->count < DECISION_MAX_RULES; item = item->next)
        address_permit_add(permit, &((const struct compiled_rule *)item->value)->addresses);
}

static void collect_allow(UNUSED const struct rule_index *index, const struct site *site,
                          void *context)
{
    struct port_rules *rules = context;
    unsigned schemes = site->scope.schemes;
    if (site->scope.port != rules->port)
        return;
    if (!(schemes & TUNNEL_SCHEMES)) {
        if (schemes & ~rules->denied_schemes)
            rules->web = rule_earlier(rules->web, site->first);
        return;
    }
    if (rules->deny) /* A tunnel could carry what is denied, whatever its scheme. */
        return;
    const struct compiled_rule **first =
        schemes & SCHEME_BIT(SCHEME_TCP) ? &rules->tcp : &rules->tls;
    *first = rule_earlier(*first, site->first);
    if (rules->permit)
        add_addresses(rules->permit, site);
}

static struct port_rules rules_on_port(const struct matcher *matcher, const struct host_query *host,
                                       uint16_t port, struct address_permit *permit)
{
    struct port_rules rules = {.port = port, .permit = permit};
    matcher_visit_denies(matcher, host, collect_deny, &rules);
    rule_index_visit(&matcher->allows, host, MATCH_STRICT, collect_allow, &rules);
    return rules;
}

static void decide(struct decision *decision, const struct port_rules *rules,
                   const struct compiled_rule *allow)
{
    if (allow)
        decision_set(decision, FAULT_NONE, allow);
    else
        decision_set(decision, rules->deny ? FAULT_DENIED : FAULT_NOT_ALLOWED, rules->deny);
}

void judge_tunnel(const struct ruleset *ruleset, const struct url *url, struct decision *decision)
{
    if (ruleset->policy->forwards && url->scheme == SCHEME_TCP) {
        decision_allow_to_forward(decision);
        return;
    }
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query host = host_query_of(&url->host, room);
    struct port_rules rules = rules_on_port(ruleset->matcher, &host, url->port, &decision->permit);
    decision->permit.all_partial_denies = true;
    decide(decision, &rules, rules.tcp || url->scheme == SCHEME_TCP ? rules.tcp : rules.tls);
}

/* The gateway answers for these itself, whatever the rules say. */
static bool is_served(const struct matcher *matcher, const struct host *host, uint16_t port)
{
    for (size_t i = 0; i < matcher->route_count; i++) {
        const struct url *from = &matcher->routes[i].from;
        if ((port == ANY_PORT || port == from->port) &&
            slice_equal(host_slice(&from->host), host_slice(host)))
            return true;
    }
    return slice_equal(host_slice(host), SLICE(SELF_HOST));
}

enum conn_mode judge_connection(const struct ruleset *ruleset, const struct host *host,
                                uint16_t port, struct decision *decision)
{
    decision_begin(decision, ruleset->matcher);
    if (ruleset->policy->forwards) {
        decision_allow_to_forward(decision);
        return CONN_MODE_TCP;
    }
    if (is_served(ruleset->matcher, host, port)) {
        decision_set(decision, FAULT_NONE, NULL);
        return CONN_MODE_HTTP;
    }
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(host, room);
    struct port_rules rules = rules_on_port(ruleset->matcher, &query, port, &decision->permit);
    if (rules.tcp || rules.tls) {
        decision->permit.all_partial_denies = true;
        decide(decision, &rules, rules.tcp ? rules.tcp : rules.tls);
        return rules.tcp ? CONN_MODE_TCP : CONN_MODE_TLS;
    }
    if (!rules.web && ruleset_learns(ruleset, &query) && !rules.deny)
        decision_allow_to_learn(decision);
    else
        decide(decision, &rules, rules.web);
    return decision->verdict == VERDICT_ALLOW ? CONN_MODE_HTTP : CONN_MODE_NONE;
}

struct name_search {
    const struct matcher *matcher;
    const struct host_query *host;
    const struct compiled_rule *allow, *deny;
};

static void try_site(UNUSED const struct rule_index *index, const struct site *site, void *context)
{
    struct name_search *search = context;
    if (rule_earlier(search->allow, site->first) == search->allow)
        return;
    struct port_rules rules = {.port = site->scope.port};
    matcher_visit_denies(search->matcher, search->host, collect_deny, &rules);
    collect_allow(index, site, &rules);
    if (rules.web || rules.tcp || rules.tls)
        search->allow = site->first;
    search->deny = rule_earlier(search->deny, rules.deny);
}

bool judge_name(const struct ruleset *ruleset, const struct host *host, const struct rule **rule)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(host, room);
    struct name_search search = {.matcher = ruleset->matcher, .host = &query};
    rule_index_visit(&ruleset->matcher->allows, &query, MATCH_STRICT, try_site, &search);

    struct decision decision;
    decision_begin(&decision, ruleset->matcher);
    if (search.allow || is_served(ruleset->matcher, host, ANY_PORT)) {
        decision_set(&decision, FAULT_NONE, search.allow);
    } else {
        /* Only a deny that names no port has this one. */
        struct port_rules everywhere = {.port = ANY_PORT};
        matcher_visit_denies(ruleset->matcher, &query, collect_deny, &everywhere);
        if (ruleset_learns(ruleset, &query) && !everywhere.deny)
            decision_allow_to_learn(&decision);
        else
            decision_set(&decision, FAULT_NOT_ALLOWED, rule_earlier(search.deny, everywhere.deny));
    }
    if (rule)
        *rule = decision.rule;
    return decision.verdict == VERDICT_ALLOW;
}

static void collect_addresses(UNUSED const struct rule_index *index, const struct site *site,
                              void *permit)
{
    add_addresses(permit, site);
}

void name_permit(const struct ruleset *ruleset, const struct host *host,
                 struct address_permit *permit)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(host, room);
    address_permit_begin(permit, ruleset->matcher);
    rule_index_visit(&ruleset->matcher->allows, &query, MATCH_STRICT, collect_addresses, permit);
}

static void collect_record_types(UNUSED const struct rule_index *index, const struct site *site,
                                 void *types)
{
    *(unsigned *)types |= site->record_types;
}

bool name_has_record_type(const struct ruleset *ruleset, const struct host *host,
                          enum record_type type)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    struct host_query query = host_query_of(host, room);
    unsigned types = 0;
    rule_index_visit(&ruleset->matcher->allows, &query, MATCH_STRICT, collect_record_types, &types);
    return types & type;
}
