#include "policy/review.h"

#include "policy/match/matcher.h"
#include "policy/node.h"

/* Rules that the index cannot tell apart are compared in pairs. Past this, shadows go unreported.
 */
enum { REVIEW_MAX_COMPARISONS = 20 * 1000 * 1000 };

struct review {
    struct reader reader;
    const struct matcher *matcher;
    size_t comparisons;
};

/* A search for the first rule that covers `subject`. With `wanted`, it must also come earlier. */
struct cover_search {
    struct review *review;
    const struct compiled_rule *subject;
    bool (*wanted)(const struct rule *cover, const struct rule *subject); /* May be NULL. */
    enum match_mode mode;
    const struct compiled_rule *found;
};

static void try_cover(const void *value, void *context)
{
    const struct compiled_rule *rule = value;
    struct cover_search *search = context;
    search->review->comparisons++;
    if (rule_earlier(search->found, rule) != rule)
        return;
    if (search->wanted && (rule->order >= search->subject->order ||
                           !search->wanted(&rule->rule, &search->subject->rule)))
        return;
    if (rule_covers(rule, search->subject, search->mode))
        search->found = rule;
}

static void try_site(const struct rule_index *index, const struct site *site, void *context)
{
    const struct cover_search *search = context;
    if (search->wanted && site->first->order >= search->subject->order)
        return;
    trie_visit(&index->edges, &site->paths, search->subject->path, try_cover, context);
    trie_visit(&index->edges, &site->repositories, search->subject->path, try_cover, context);
}

static const struct rule *covering_deny(struct review *review, const struct compiled_rule *rule)
{
    struct cover_search search = {review, .subject = rule, .mode = MATCH_LOOSE};
    struct host_query host = host_query_of_scope(&rule->scope);
    matcher_visit_denies(review->matcher, &host, try_site, &search);
    return search.found ? &search.found->rule : NULL;
}

static const struct rule *earlier_allow(struct review *review, const struct compiled_rule *rule,
                                        bool (*wanted)(const struct rule *, const struct rule *))
{
    struct cover_search search = {review, .subject = rule, .wanted = wanted, .mode = MATCH_STRICT};
    struct host_query host = host_query_of_scope(&rule->scope);
    rule_index_visit(&review->matcher->allows, &host, MATCH_STRICT, try_site, &search);
    return search.found ? &search.found->rule : NULL;
}

static bool makes_needless(const struct rule *cover, const struct rule *subject)
{
    return !subject->inject && !rule_restricts(subject) && !cover->git && !cover->default_graphql &&
           !rule_compiled(subject)->addresses.count && !rule_compiled(subject)->record_types &&
           !subject->preset.len;
}

static bool takes_inject(const struct rule *cover, const struct rule *subject)
{
    return cover->inject && subject->inject && !cover->default_graphql &&
           cover->node != subject->node;
}

static bool takes_restriction(const struct rule *cover, const struct rule *subject)
{
    return cover->node != subject->node &&
           ((cover->meter && subject->meter && !subject->preset.len) ||
            (cover->models && subject->models) || (cover->git && subject->git) ||
            (cover->mcp && subject->mcp) || (cover->graphql && subject->graphql) ||
            (cover->json && subject->json) || (cover->min_age && subject->min_age));
}

static void warn_of(struct reader *reader, const struct rule *rule, const char *what,
                    const struct rule *other, const char *fix)
{
    AUTO_BUF struct buf place = {0};
    node_write_place(other->node, &place);
    node_warning(reader, rule->node, "'%s' is shadowed: %s '%s' (%s); %s", rule->text.at, what,
                 other->text.at, buf_text(&place), fix);
}

static void review_shadows(struct review *review, const struct compiled_rule *compiled)
{
    struct reader *reader = &review->reader;
    const struct rule *rule = &compiled->rule, *other;
    /* Denying part of a preset is a fair way to narrow it. */
    if (!rule->preset.len && (other = covering_deny(review, compiled)))
        warn_of(reader, rule, "all of it is refused by the deny", other, "remove one of them");
    else if (rule->inject && (other = earlier_allow(review, compiled, takes_inject)))
        warn_of(reader, rule, "its credential is never sent, since the first comes from", other,
                "put the narrower rule first");
    else if (rule_reads_bodies(rule) &&
             (other = earlier_allow(review, compiled, takes_restriction)))
        warn_of(reader, rule,
                "only the first meter, models, git, mcp, graphql, json or min_age applies, which "
                "is that of",
                other, "put the narrower rule first");
    else if ((other = earlier_allow(review, compiled, makes_needless)))
        warn_of(reader, rule, "all of it is already allowed by", other,
                "it restricts nothing, so narrow that rule or remove this one");
}

/* Hosts on which anyone can have a bucket, a page or a tunnel of their own. */
static bool covers_shared_hosting(const struct compiled_rule *rule)
{
    static const char *const hosts[] = {
        "storage.googleapis.com",
        "s3.amazonaws.com",
        "any.s3.amazonaws.com",
        "any.storage.googleapis.com",
        "any.blob.core.windows.net",
        "any.amazonaws.com",
        "any.cloudfront.net",
        "any.github.io",
        "any.workers.dev",
        "any.herokuapp.com",
        "any.vercel.app",
        "any.ngrok.io",
    };
    for (size_t i = 0; rule->whole_host && i < COUNT_OF(hosts); i++) {
        uint16_t room[HOST_MAX_SYMBOLS];
        struct slice name = slice_of(hosts[i]);
        if (rule->scope.host_kind == HOST_NAME && name.len != rule->host.len)
            continue;
        struct host_query host = {.name = host_symbols(name, room)};
        if (scope_has_host(&rule->scope, &host, MATCH_STRICT))
            return true;
    }
    return false;
}

static bool covers_top_level_domain(const struct scope *scope)
{
    struct symbols rest = scope->host, label;
    size_t names = 0;
    while (symbols_take_segment(&rest, &label))
        names += label.at[0] < SYMBOL_SEPARATOR;
    return scope->host_kind == HOST_WILDCARD && names < 2;
}

static bool permits_all_private(struct address_list list)
{
    for (size_t i = 0; i < list.count; i++)
        if (list.ranges[i].bits < (address_is_v4(&list.ranges[i].first) ? 96 + 8 : 7))
            return true;
    return false;
}

/* SSH, plain HTTP, MySQL, PostgreSQL and Redis. */
static bool is_port_of_other_protocol(uint16_t port)
{
    return port == 22 || port == 80 || port == 3306 || port == 5432 || port == 6379;
}

static const char *danger_of(const struct compiled_rule *compiled)
{
    const struct rule *rule = &compiled->rule;
    const struct scope *scope = &compiled->scope;
    if (permits_all_private(compiled->addresses))
        return "may resolve to any private address; narrow its 'addresses'";
    if (scope->host_kind == HOST_EVERY) /* The policy's own warnings have it. */
        return NULL;
    if (rule->inject && scope->host_kind == HOST_WILDCARD)
        return "sends its secret to every host that matches; name the host";
    if (rule->inject && (scope->schemes & SCHEME_BIT(SCHEME_HTTP)) &&
        !host_query_of_scope(scope).is_reserved)
        return "sends its secret without TLS; write https:// if the origin has it";
    if (covers_top_level_domain(scope))
        return "allows a whole top-level domain; narrow it";
    if (!rule->preset.len && covers_shared_hosting(compiled))
        return "allows a service where anyone can receive data; name your own host or path";
    if (!compiled->names_scheme && scope->schemes != WEB_SCHEMES &&
        is_port_of_other_protocol(scope->port))
        return "has no scheme, so it allows only HTTPS on that port; put tcp:// or http:// before "
               "it";
    return NULL;
}

/* A deny of *.example.com is often meant for every name beneath it, but `*` is one label. */
static void review_deny_depth(struct review *review, const struct compiled_rule *deny)
{
    if (!slice_starts(deny->host, SLICE("*.")) || deny->host.len + 3 > HOST_MAX_BYTES)
        return;
    char text[HOST_MAX_BYTES + 1];
    snprintf(text, sizeof text, "**.%.*s", SLICE_ARG(deny->host));
    uint16_t room[HOST_MAX_SYMBOLS];
    struct compiled_rule deeper = *deny;
    deeper.scope.host = host_symbols(slice_of(text), room);
    if (covering_deny(review, &deeper))
        return;
    struct scope scope = rule_loose_scope(deny);
    for (const struct site *site = review->matcher->allows.sites;
         site && review->comparisons++ < REVIEW_MAX_COMPARISONS; site = site->next) {
        if (!slice_starts(site->first->host, SLICE("**")) ||
            !(site->scope.schemes & scope.schemes) || !scope_has_port(&scope, site->scope.port) ||
            !globs_may_overlap(site->scope.host, deeper.scope.host))
            continue;
        node_warning(&review->reader, deny->rule.node,
                     "the * in the deny '%s' is one label, so '%s' still allows deeper names; to "
                     "deny them all, write *%.*s",
                     deny->rule.text.at, site->first->rule.text.at, SLICE_ARG(deny->host));
        return;
    }
}

static void review_denies(struct review *review, const struct ruleset *owner)
{
    for (size_t i = 0; i < owner->deny_count; i++)
        review_deny_depth(review, rule_compiled(owner->denies[i]));
}

static void review_route(struct reader *reader, const struct ruleset *ruleset,
                         const struct route *route)
{
    struct decision decision;
    if (judge_connection(ruleset, &route->to.host, route->to.port, &decision) == CONN_MODE_NONE)
        node_warning(reader, route->node, "no rule allows %s, where this route leads; allow it",
                     route->to.host.text);
}

static void review_ruleset(struct review *review, const struct ruleset *ruleset)
{
    struct reader *reader = &review->reader;
    review->matcher = ruleset->matcher;
    for (size_t i = 0; i < ruleset->allow_count && !reader_warnings_full(reader); i++) {
        const struct compiled_rule *rule = rule_compiled(ruleset->allows[i]);
        if (review->comparisons < REVIEW_MAX_COMPARISONS) {
            review_shadows(review, rule);
            if (review->comparisons >= REVIEW_MAX_COMPARISONS)
                node_warning(reader, rule->rule.node,
                             "too many rules are alike, which also slows requests; those after "
                             "this one were not checked for shadows");
        }
        const char *danger = danger_of(rule);
        if (danger)
            node_warning(reader, rule->rule.node, "'%s' %s", rule->rule.text.at, danger);
    }
    review_denies(review, ruleset);
    if (ruleset != ruleset->policy->top)
        review_denies(review, ruleset->policy->top);
    for (size_t i = 0; i < ruleset->matcher->route_count; i++)
        review_route(reader, ruleset, &ruleset->matcher->routes[i]);
}

void policy_review(const struct policy *policy, struct buf *out)
{
    struct review review = {0};
    review_ruleset(&review, policy->top);
    for (size_t i = 0; i < policy->named_count; i++)
        review_ruleset(&review, policy->named[i]);
    buf_add(out, buf_slice(&review.reader.warnings));
    reader_release(&review.reader);
}
