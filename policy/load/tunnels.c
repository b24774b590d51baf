/* A host's name is looked up among the other side's rules, whichever side has one. Only two
 * wildcards have to be compared as a pair. */
#include "policy/load/loader.h"

/* The rules of one index that a tunnel could bypass. */
struct search {
    const struct matcher *matcher;
    const struct rule_index *index;
    const struct site *subject; /* Whose host is being looked up. */
    const struct site *tunnel;  /* With `rule`, the first clash. */
    const struct compiled_rule *rule;
};

static bool is_tunnel(const struct site *site)
{
    return site->scope.schemes & TUNNEL_SCHEMES;
}

static bool is_one_host(const struct site *site)
{
    return site->scope.host_kind == HOST_NAME || site->scope.host_kind == HOST_ADDRESS;
}

static const struct compiled_rule *bypassable_rule(const struct search *search,
                                                   const struct site *site)
{
    if (search->index == &search->matcher->allows)
        return site->with_inject;
    /* A deny of the whole host refuses the tunnel, so it cannot be bypassed. */
    return search->index == &search->matcher->restrictions ? site->first : site->partial;
}

/* The two have a host in common. */
static void compare(struct search *search, const struct site *tunnel, const struct site *other)
{
    if (search->rule || !is_tunnel(tunnel) || !scope_has_port(&other->scope, tunnel->scope.port))
        return;
    search->tunnel = tunnel;
    search->rule = bypassable_rule(search, other);
}

static void found_other(UNUSED const struct rule_index *index, const struct site *site,
                        void *context)
{
    struct search *search = context;
    compare(search, search->subject, site);
}

static void found_tunnel(UNUSED const struct rule_index *index, const struct site *site,
                         void *context)
{
    struct search *search = context;
    compare(search, site, search->subject);
}

static void look_up(struct search *search, const struct site *subject,
                    const struct rule_index *index, site_visitor *visit)
{
    struct host_query host = host_query_of_scope(&subject->scope);
    search->subject = subject;
    rule_index_visit(index, &host, index == &search->matcher->allows ? MATCH_STRICT : MATCH_LOOSE,
                     visit, search);
}

static void search_index(struct search *search, const struct trie_item *tunnels)
{
    bool has_wildcards = false;
    for (const struct trie_item *item = tunnels; item && !search->rule; item = item->next) {
        if (is_one_host(item->value))
            look_up(search, item->value, search->index, found_other);
        else
            has_wildcards = true;
    }
    for (const struct site *site = search->index->sites; has_wildcards && site && !search->rule;
         site = site->next) {
        if (!bypassable_rule(search, site))
            continue;
        if (is_one_host(site)) {
            look_up(search, site, &search->matcher->allows, found_tunnel);
            continue;
        }
        for (const struct trie_item *item = tunnels; item; item = item->next) {
            const struct site *tunnel = item->value;
            if (!is_one_host(tunnel) && globs_may_overlap(tunnel->scope.host, site->scope.host))
                compare(search, tunnel, site);
        }
    }
}

static bool report(struct reader *reader, const struct search *search)
{
    const struct rule *tunnel = &search->tunnel->first->rule, *other = &search->rule->rule;
    const char *what = "deny";
    if (search->index == &search->matcher->allows)
        what = "injection on";
    else if (search->index == &search->matcher->restrictions)
        what = "restriction on";
    AUTO_BUF struct buf place = {0};
    node_write_place(other->node, &place);
    bool by_default = !scope_has_port(&search->rule->scope, search->tunnel->scope.port);
    return node_error(reader, tunnel->node,
                      "the tunnel '%s' cannot be judged inside, so it would get round the %s "
                      "'%s' (%s); %s",
                      tunnel->text.at, what, other->text.at, buf_text(&place),
                      by_default ? "that rule has no scheme and so covers every port: put "
                                   "https:// before it"
                                 : "remove one of them, or allow https:// in place of the tunnel");
}

bool tunnels_check(struct reader *reader, const struct matcher *matcher)
{
    struct trie_item *tunnels = NULL;
    for (struct site *site = matcher->allows.sites; site; site = site->next)
        if (is_tunnel(site) && !trie_list_add(&tunnels, site, reader->arena))
            return reader_out_of_memory(reader);
    const struct rule_index *indexes[] = {matcher->inherited_denies, &matcher->denies,
                                          &matcher->restrictions,
                                          matcher->injects ? &matcher->allows : NULL};
    for (size_t i = 0; i < COUNT_OF(indexes); i++) {
        struct search search = {.matcher = matcher, .index = indexes[i]};
        if (search.index)
            search_index(&search, tunnels);
        if (search.rule)
            return report(reader, &search);
    }
    return true;
}
