#include "policy/match/matcher.h"

bool rule_reads_bodies(const struct rule *rule)
{
    return rule->meter || rule->models || rule->git || rule->mcp || rule->block || rule->graphql ||
           rule->json || rule->min_age;
}

bool rule_restricts(const struct rule *rule)
{
    return rule->rate || rule_reads_bodies(rule);
}

bool rule_is_total(const struct compiled_rule *rule)
{
    return rule->whole_host && !rule->method_count && !rule->query.count && !rule->headers.count;
}

struct scope rule_loose_scope(const struct compiled_rule *rule)
{
    struct scope scope = rule->scope;
    if (!rule->names_scheme) {
        scope.schemes = ALL_SCHEMES;
        scope.port = rule->names_port ? scope.port : ANY_PORT;
    }
    return scope;
}

static bool same_scope(const struct scope *a, const struct scope *b)
{
    return a->port == b->port && a->schemes == b->schemes && symbols_equal(a->host, b->host);
}

static struct site *site_for(struct rule_index *index, struct scope scope, struct arena *arena)
{
    /* Rules for one host tend to stand together. */
    if (index->sites && same_scope(&index->sites->scope, &scope))
        return index->sites;
    struct trie_item **list = trie_place(&index->edges, &index->hosts, scope.host, arena);
    if (!list)
        return NULL;
    size_t count = 0;
    for (const struct trie_item *item = *list; item; item = item->next, count++) {
        struct site *site = item->value;
        if (same_scope(&site->scope, &scope))
            return site;
    }
    index->has_too_many_ports = count == HOST_MAX_SITES;
    struct site *site = index->has_too_many_ports ? NULL : ARENA_NEW(arena, struct site, 1);
    if (!site || !trie_list_add(list, site, arena))
        return NULL;
    site->scope = scope;
    site->next = index->sites;
    index->sites = site;
    return site;
}

static bool add_path(struct rule_index *index, struct site *site, const struct compiled_rule *rule,
                     struct symbols path, struct arena *arena)
{
    struct trie_node *root = rule->rule.git ? &site->repositories : &site->paths;
    struct trie_item **list = trie_place(&index->edges, root, path, arena);
    return list && trie_list_add(list, (void *)rule, arena);
}

static bool add_rule(struct rule_index *index, const struct compiled_rule *rule,
                     enum match_mode mode, struct arena *arena)
{
    struct site *site =
        site_for(index, mode == MATCH_STRICT ? rule->scope : rule_loose_scope(rule), arena);
    if (!site)
        return false;
    site->first = rule_earlier(site->first, rule);
    if (rule_is_total(rule))
        site->total = rule_earlier(site->total, rule);
    else
        site->partial = rule_earlier(site->partial, rule);
    if (!rule->whole_host)
        site->with_path = rule_earlier(site->with_path, rule);
    site->record_types |= rule->record_types;
    if (rule->rule.inject)
        site->with_inject = rule_earlier(site->with_inject, rule);
    if (rule->addresses.count && !trie_list_add(&site->with_addresses, (void *)rule, arena))
        return false;
    if (mode == MATCH_LOOSE && !symbols_equal(rule->path, rule->loose_path) &&
        !add_path(index, site, rule, rule->loose_path, arena))
        return false;
    return add_path(index, site, rule, rule->path, arena);
}

bool matcher_add_allow(struct matcher *matcher, const struct compiled_rule *rule,
                       struct arena *arena)
{
    matcher->injects |= rule->rule.inject != NULL;
    return add_rule(&matcher->allows, rule, MATCH_STRICT, arena) &&
           (!rule_restricts(&rule->rule) ||
            add_rule(&matcher->restrictions, rule, MATCH_LOOSE, arena));
}

bool matcher_add_deny(struct matcher *matcher, const struct compiled_rule *rule,
                      struct arena *arena)
{
    struct rule_index *index = &matcher->denies;
    if (rule->scope.host_kind == HOST_ADDRESS) {
        struct site *site = site_for(index, rule_loose_scope(rule), arena);
        bool first_partial = site && !site->partial && !rule_is_total(rule);
        if (!site || (first_partial && !trie_list_add(&index->partial_address_sites, site, arena)))
            return false;
        index->names_addresses = true;
    }
    return add_rule(index, rule, MATCH_LOOSE, arena);
}

bool matcher_has_too_many_ports(const struct matcher *matcher)
{
    return matcher->allows.has_too_many_ports || matcher->denies.has_too_many_ports ||
           matcher->restrictions.has_too_many_ports;
}

void matcher_free(struct matcher *matcher)
{
    table_free(&matcher->allows.edges);
    table_free(&matcher->denies.edges);
    table_free(&matcher->restrictions.edges);
}

struct host_query host_query_of(const struct host *host, uint16_t room[HOST_MAX_SYMBOLS])
{
    struct slice name = host_slice(host);
    return (struct host_query){
        .name = host_symbols(name, room),
        .is_address = host->is_address,
        .is_reserved =
            slice_equal(name, SLICE(LOOPBACK_HOST)) || slice_equal(name, SLICE(SELF_HOST)),
    };
}

struct host_query host_query_of_scope(const struct scope *scope)
{
    uint16_t room[HOST_MAX_SYMBOLS];
    return (struct host_query){
        .name = scope->host,
        .is_address = scope->host_kind == HOST_ADDRESS,
        .is_reserved = symbols_equal(scope->host, host_symbols(SLICE(LOOPBACK_HOST), room)),
    };
}

bool scope_has_host(const struct scope *scope, const struct host_query *host, enum match_mode mode)
{
    if (scope->host_kind == HOST_NAME || scope->host_kind == HOST_ADDRESS)
        return symbols_equal(scope->host, host->name);
    /* An IP address or host.internal is allowed only by a rule that names it. */
    if (mode == MATCH_STRICT && (host->is_address || host->is_reserved))
        return false;
    if (scope->host_kind == HOST_EVERY)
        return true;
    return !host->is_address && glob_matches(scope->host, host->name, MATCH_STRICT);
}

static bool methods_cover(const struct compiled_rule *a, const struct compiled_rule *b)
{
    for (size_t i = 0; i < b->method_count; i++) {
        struct methods one = {.names = {b->methods[i]}, .count = 1};
        if (!methods_among(&one, a->methods, a->method_count, MATCH_STRICT))
            return false;
    }
    return b->method_count || !a->method_count;
}

bool rule_covers(const struct compiled_rule *a, const struct compiled_rule *b, enum match_mode mode)
{
    struct scope scope = mode == MATCH_STRICT ? a->scope : rule_loose_scope(a);
    struct host_query host = host_query_of_scope(&b->scope);
    if (!scope_has_port(&scope, b->scope.port) || (b->scope.schemes & ~scope.schemes) ||
        !scope_has_host(&scope, &host, mode) || a->query.count || a->headers.count ||
        !methods_cover(a, b))
        return false;
    /* A git rule's path is that of a repository, and its requests go beneath that. */
    bool same_kind =
        !a->rule.git == !b->rule.git || (mode == MATCH_LOOSE && b->rule.git && !a->method_count);
    return a->whole_host || (same_kind && glob_matches(a->path, b->path, mode));
}

struct site_search {
    const struct rule_index *index;
    const struct host_query *host;
    enum match_mode mode;
    site_visitor *visit;
    void *context;
};

static void check_site(const void *value, void *context)
{
    const struct site *site = value;
    const struct site_search *search = context;
    if (scope_has_host(&site->scope, search->host, search->mode))
        search->visit(search->index, site, search->context);
}

void rule_index_visit(const struct rule_index *index, const struct host_query *host,
                      enum match_mode mode, site_visitor *visit, void *context)
{
    if (!index->sites)
        return;
    struct site_search search = {index, host, mode, visit, context};
    trie_visit(&index->edges, &index->hosts, host->name, check_site, &search);
}

void matcher_visit_denies(const struct matcher *matcher, const struct host_query *host,
                          site_visitor *visit, void *context)
{
    if (matcher->inherited_denies)
        rule_index_visit(matcher->inherited_denies, host, MATCH_LOOSE, visit, context);
    rule_index_visit(&matcher->denies, host, MATCH_LOOSE, visit, context);
}
