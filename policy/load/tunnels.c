#include "policy/load/loader.h"

struct clash {
    const struct site *tunnel;
    const struct matcher *matcher;
    const struct compiled_rule *rule;
    const char *what;
};

static void note_clash(const struct rule_index *index, const struct site *site, void *context)
{
    struct clash *clash = context;
    if (clash->rule || !scope_has_port(&site->scope, clash->tunnel->scope.port))
        return;
    if (index == &clash->matcher->allows) {
        clash->rule = site->with_inject;
        clash->what = "injection on";
    } else if (index == &clash->matcher->restrictions) {
        clash->rule = site->first;
        clash->what = "restriction on";
    } else {
        clash->rule = site->partial; /* A deny of everything shuts the tunnel instead. */
        clash->what = "deny";
    }
}

static void search(struct clash *clash, const struct rule_index *index, enum rigour rigour)
{
    const struct scope *tunnel = &clash->tunnel->scope;
    if (tunnel->host_kind == HOST_NAME || tunnel->host_kind == HOST_ADDRESS) {
        struct host_query host = host_query_of_scope(tunnel);
        rule_index_visit(index, &host, rigour, note_clash, clash);
        return;
    }
    for (const struct site *site = index->sites; site && !clash->rule; site = site->next) {
        if (!scope_has_port(&site->scope, tunnel->port))
            continue;
        struct host_query host = host_query_of_scope(&site->scope);
        if (!host.is_address && !host.is_reserved &&
            host_patterns_overlap(tunnel->host, site->scope.host))
            note_clash(index, site, clash);
    }
}

bool tunnels_check(struct reader *reader, const struct matcher *matcher)
{
    for (const struct site *site = matcher->allows.sites; site; site = site->next) {
        if (!(site->scope.schemes & TUNNEL_SCHEMES))
            continue;
        struct clash clash = {.tunnel = site, .matcher = matcher};
        if (matcher->inherited_denies)
            search(&clash, matcher->inherited_denies, GENEROUSLY);
        search(&clash, &matcher->denies, GENEROUSLY);
        search(&clash, &matcher->restrictions, GENEROUSLY);
        if (matcher->injects)
            search(&clash, &matcher->allows, STRICTLY);
        if (!clash.rule)
            continue;
        AUTO_BUF struct buf place = {0};
        node_write_place(clash.rule->rule.node, &place);
        bool by_default = !scope_has_port(&clash.rule->scope, site->scope.port);
        return node_error(
            reader, site->first->rule.node,
            "the tunnel '%s' cannot be judged inside, so it would get round the %s "
            "'%s' (%s); %s",
            site->first->rule.text.at, clash.what, clash.rule->rule.text.at, buf_text(&place),
            by_default ? "that rule has no scheme and so covers every port: put "
                         "https:// before it"
                       : "remove one of them, or allow https:// in place of the tunnel");
    }
    return true;
}
