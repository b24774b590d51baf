/* The verdict on one HTTP request. Denies and restrictions are tried on every reading of its path,
 * and allows on the path as it was written. */
#include "policy/match/decision.h"
#include "policy/match/git_path.h"
#include "policy/match/path.h"
#include "policy/spec/content.h"

enum {
    SHORT_PATH_BYTES = 512,
    /* A path whose readings together hold more symbols is treated like one with a dot segment. */
    READINGS_MAX_SYMBOLS = 512 * KIB,
};

struct evaluation;
typedef void match_handler(struct evaluation *, const struct compiled_rule *, unsigned methods);

struct evaluation {
    const struct matcher *matcher;
    struct host_query host;
    const struct policy_query *query;
    struct decision *decision;
    struct methods methods;
    unsigned all_methods;
    struct symbols path;
    unsigned quirks;
    bool ambiguous; /* Where the path leads cannot be told. */
    uint16_t *scratch;

    /* The search under way. */
    enum match_mode mode;
    match_handler *on_match;
    struct symbols text;
    const struct git_request *git; /* Set while `text` is a repository. */

    /* The findings. */
    const struct compiled_rule *deny, *allow, *path_limit;
    unsigned allowed_methods;
    const struct rule *graphql_default; /* An allow with one. It is not yet in `allowed_methods`. */
    unsigned graphql_default_methods;
    bool host_is_allowed, pushes, too_many_limits, block_refuses_websocket;
};

static bool path_matches(const struct evaluation *eval, const struct compiled_rule *rule)
{
    if (rule->whole_host)
        return true;
    if (eval->mode == MATCH_STRICT)
        return !eval->ambiguous && glob_matches(rule->path, eval->text, MATCH_STRICT);
    return glob_matches(rule->path, eval->text, MATCH_LOOSE) ||
           (rule->loose_path.at != rule->path.at &&
            glob_matches(rule->loose_path, eval->text, MATCH_LOOSE));
}

static void try_rule(const void *value, void *context)
{
    const struct compiled_rule *rule = value;
    struct evaluation *eval = context;
    enum match_mode mode = eval->mode;
    unsigned methods = methods_among(&eval->methods, rule->methods, rule->method_count, mode);
    const struct git_request *git = eval->git;
    if (git && mode == MATCH_STRICT) {
        if (git->writes && !rule->may_push)
            return;
        methods &= methods_among(&eval->methods, git->methods, git->method_count, MATCH_STRICT);
    }
    if (methods && path_matches(eval, rule) &&
        query_meets(eval->query->url->query, rule->query, mode) &&
        fields_meet(eval->query, rule->headers, mode))
        eval->on_match(eval, rule, methods);
}

static void try_path(struct evaluation *eval, const struct rule_index *index,
                     const struct site *site, struct symbols path)
{
    eval->text = path;
    trie_visit(&index->edges, &site->paths, path, try_rule, eval);
    if (trie_is_empty(&site->repositories))
        return;
    struct git_request git;
    eval->git = &git;
    for (size_t cursor = 0;
         git_path_next(path, eval->query->url->query, eval->mode, &cursor, &git);) {
        eval->text = git.repository;
        trie_visit(&index->edges, &site->repositories, git.repository, try_rule, eval);
    }
    eval->git = NULL;
}

static bool site_serves(const struct site *site, const struct url *url)
{
    return (site->scope.schemes & SCHEME_BIT(url->scheme)) &&
           scope_has_port(&site->scope, url->port);
}

static void try_every_reading(const struct rule_index *index, const struct site *site,
                              void *context)
{
    struct evaluation *eval = context;
    if (!site_serves(site, eval->query->url))
        return;
    eval->path_limit = rule_earlier(eval->path_limit, site->with_path);
    unsigned reading = site->with_path ? eval->quirks : 0;
    do {
        try_path(eval, index, site,
                 reading ? path_reading(eval->path, reading, eval->scratch) : eval->path);
    } while (path_next_reading(eval->quirks, &reading));
}

static void try_as_written(const struct rule_index *index, const struct site *site, void *context)
{
    struct evaluation *eval = context;
    if (!site_serves(site, eval->query->url))
        return;
    eval->host_is_allowed = true;
    try_path(eval, index, site, eval->path);
}

static void on_deny(struct evaluation *eval, const struct compiled_rule *rule,
                    UNUSED unsigned methods)
{
    eval->deny = rule_earlier(eval->deny, rule);
}

static void on_repository_deny(struct evaluation *eval, const struct compiled_rule *rule,
                               unsigned methods)
{
    if (!rule->method_count)
        on_deny(eval, rule, methods);
}

/* A git rule's URL stands for the requests beneath it, and so does a deny of that URL. */
static void try_denies_on_repository(struct evaluation *eval)
{
    struct evaluation inner = *eval;
    inner.path = eval->git->repository;
    inner.quirks = 0;
    inner.git = NULL;
    inner.on_match = on_repository_deny;
    matcher_visit_denies(eval->matcher, &eval->host, try_every_reading, &inner);
    eval->deny = inner.deny;
}

static void on_address_deny(struct evaluation *eval, const struct compiled_rule *rule,
                            UNUSED unsigned methods)
{
    address_permit_add_partial_deny(&eval->decision->permit, &rule->rule);
}

/* The host may resolve to an address that a deny names, and by then the request is not at hand. */
static void find_partial_address_denies(struct evaluation *eval)
{
    struct evaluation inner = *eval;
    inner.on_match = on_address_deny;
    const struct rule_index *indexes[] = {eval->matcher->inherited_denies, &eval->matcher->denies};
    for (size_t i = 0; i < COUNT_OF(indexes); i++)
        for (const struct trie_item *item = indexes[i] ? indexes[i]->partial_address_sites : NULL;
             item; item = item->next)
            try_every_reading(indexes[i], item->value, &inner);
    /* A path that cannot be judged may lead to what any of them denies. */
    eval->decision->permit.all_partial_denies |= eval->ambiguous;
}

static void keep_first(const struct rule **first, const struct compiled_rule *rule)
{
    if (!*first || rule->order < rule_compiled(*first)->order)
        *first = &rule->rule;
}

static void on_allow(struct evaluation *eval, const struct compiled_rule *rule, unsigned methods)
{
    eval->allow = rule_earlier(eval->allow, rule);
    address_permit_add(&eval->decision->permit, &rule->addresses);
    if (rule->rule.default_graphql) {
        /* One that has a credential is preferred. */
        if (!eval->graphql_default || (rule->rule.inject && !eval->graphql_default->inject))
            eval->graphql_default = &rule->rule;
        else if (rule->rule.inject)
            keep_first(&eval->graphql_default, rule);
        eval->graphql_default_methods |= methods;
        return;
    }
    eval->allowed_methods |= methods;
    /* An override must not borrow a credential that was meant for another method. */
    if (rule->rule.inject && methods == eval->all_methods)
        keep_first(&eval->decision->inject, rule);
}

/* A rule can match in several readings, and the rules of a preset share their specs. */
static void keep_rate(struct evaluation *eval, const struct rule *rule)
{
    struct decision *decision = eval->decision;
    for (size_t i = 0; i < decision->rate_count; i++)
        if (decision->rates[i]->rate == rule->rate)
            return;
    if (decision->rate_count == DECISION_MAX_RULES)
        eval->too_many_limits = true;
    else
        decision->rates[decision->rate_count++] = rule;
}

static void keep_block(struct evaluation *eval, const struct rule *rule)
{
    struct decision *decision = eval->decision;
    eval->block_refuses_websocket |= !rule->websocket;
    for (size_t i = 0; i < decision->block_count; i++)
        if (decision->blocks[i]->block == rule->block)
            return;
    if (decision->block_count == DECISION_MAX_RULES)
        eval->too_many_limits = true;
    else
        decision->blocks[decision->block_count++] = rule;
}

/* Of the registries that a preset has on one host, the one with the longest path is meant. */
static void keep_min_age(struct decision *decision, const struct compiled_rule *rule)
{
    const struct rule *kept = decision->min_age;
    if (!kept || kept->node != rule->rule.node)
        keep_first(&decision->min_age, rule);
    else if (rule->rule.min_age->base_path.len > kept->min_age->base_path.len)
        decision->min_age = &rule->rule;
}

static void on_restriction(struct evaluation *eval, const struct compiled_rule *rule,
                           UNUSED unsigned methods)
{
    struct decision *decision = eval->decision;
    if (rule->rule.rate)
        keep_rate(eval, &rule->rule);
    if (rule->rule.block)
        keep_block(eval, &rule->rule);
    if (rule->rule.meter)
        keep_first(&decision->meter, rule);
    if (rule->rule.models)
        keep_first(&decision->models, rule);
    if (rule->rule.mcp)
        keep_first(&decision->mcp, rule);
    if (rule->rule.graphql)
        keep_first(&decision->graphql, rule);
    if (rule->rule.json)
        keep_first(&decision->json, rule);
    if (rule->rule.min_age)
        keep_min_age(decision, rule);
    const struct git_request *git = eval->git;
    if (git) {
        keep_first(&decision->git, rule);
        try_denies_on_repository(eval);
        /* A path that is read with GET and written with PUT is both kinds of git request. */
        bool same_path_reads = slice_equal(git->methods[0], SLICE("PUT")) &&
                               !methods_among(&eval->methods, git->methods, 1, MATCH_LOOSE);
        eval->pushes |= git->writes && !same_path_reads;
    }
}

static bool relays_websocket(const struct evaluation *eval)
{
    const struct decision *decision = eval->decision;
    const struct rule *readers[] = {decision->meter, decision->models,  decision->git,
                                    decision->mcp,   decision->graphql, decision->json};
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (readers[i] && !readers[i]->websocket)
            return false;
    return !eval->block_refuses_websocket;
}

/* See `default_graphql` in policy.h. */
static void apply_graphql_default(struct evaluation *eval, bool learns)
{
    struct decision *decision = eval->decision;
    const struct rule *rule = eval->graphql_default;
    bool otherwise_allowed = learns || eval->allowed_methods == eval->all_methods;
    bool injects =
        !decision->inject && rule->inject && eval->graphql_default_methods == eval->all_methods;
    if (injects)
        decision->inject = rule;
    if (!decision->graphql && (injects || !otherwise_allowed))
        decision->graphql = rule;
    eval->allowed_methods |= eval->graphql_default_methods;
}

static void decide(struct evaluation *eval, bool learns)
{
    struct decision *decision = eval->decision;
    if (eval->graphql_default)
        apply_graphql_default(eval, learns);
    bool allowed = eval->allowed_methods == eval->all_methods;
    if (!allowed && eval->query->granted) {
        allowed = true;
        eval->allow = rule_compiled(eval->query->granted);
    }
    decision->websocket = relays_websocket(eval);
    if (eval->deny)
        decision_set(decision, FAULT_DENIED, eval->deny);
    else if (eval->ambiguous &&
             (allowed || learns ? eval->path_limit != NULL : eval->host_is_allowed))
        decision_set(decision, FAULT_AMBIGUOUS_PATH, eval->path_limit);
    else if (eval->pushes && !rule_compiled(decision->git)->may_push)
        decision_set(decision, FAULT_GIT_REFUSED, rule_compiled(decision->git));
    else if (!allowed && !learns)
        decision_set(decision, FAULT_NOT_ALLOWED, NULL);
    else if (eval->too_many_limits)
        decision_set(decision, FAULT_NO_RESOURCES, NULL);
    else if (allowed)
        decision_set(decision, FAULT_NONE, eval->allow);
    else
        decision_allow_to_learn(decision);
}

/* `room` holds twice as many symbols as the path has bytes. */
static void judge_request(const struct ruleset *ruleset, const struct policy_query *query,
                          struct decision *decision, uint16_t *room)
{
    const struct url *url = query->url;
    const struct matcher *matcher = ruleset->matcher;
    struct evaluation eval = {.matcher = matcher, .query = query, .decision = decision};
    methods_of(query, &eval.methods);
    if (eval.methods.too_many) {
        decision_set(decision, FAULT_METHOD_REFUSED, NULL);
        return;
    }
    eval.all_methods = (1U << eval.methods.count) - 1;
    eval.path = path_symbols(url->path, room);
    eval.scratch = room + url->path.len;
    eval.quirks = path_quirks(eval.path);
    if (eval.path.len << __builtin_popcount(eval.quirks) > READINGS_MAX_SYMBOLS) {
        eval.quirks = 0;
        eval.ambiguous = true;
    } else {
        eval.ambiguous = path_has_dot_segment(eval.path, eval.quirks, eval.scratch);
    }

    uint16_t host_room[HOST_MAX_SYMBOLS];
    eval.host = host_query_of(&url->host, host_room);
    eval.mode = MATCH_LOOSE;
    eval.on_match = on_deny;
    matcher_visit_denies(matcher, &eval.host, try_every_reading, &eval);
    if (!eval.deny) {
        decision->permit.schemes = SCHEME_BIT(url->scheme);
        if (decision->permit.matcher)
            find_partial_address_denies(&eval);
        eval.on_match = on_restriction;
        rule_index_visit(&matcher->restrictions, &eval.host, MATCH_LOOSE, try_every_reading, &eval);
        eval.mode = MATCH_STRICT;
        eval.on_match = on_allow;
        rule_index_visit(&matcher->allows, &eval.host, MATCH_STRICT, try_as_written, &eval);
    }
    decide(&eval, ruleset_learns(ruleset, &eval.host));
}

/* Apart, so that an ordinary request does not touch this much of the stack. */
__attribute__((noinline)) static void judge_long_request(const struct ruleset *ruleset,
                                                         const struct policy_query *query,
                                                         struct decision *decision)
{
    uint16_t room[2 * JUDGE_MAX_PATH_BYTES];
    judge_request(ruleset, query, decision, room);
}

void judge(const struct ruleset *ruleset, const struct policy_query *query,
           struct decision *decision)
{
    const struct url *url = query->url;
    uint16_t room[2 * SHORT_PATH_BYTES];
    decision_begin(decision, ruleset->matcher);
    if (SCHEME_BIT(url->scheme) & TUNNEL_SCHEMES)
        judge_tunnel(ruleset, url, decision);
    else if (url->path.len <= SHORT_PATH_BYTES)
        judge_request(ruleset, query, decision, room);
    else if (url->path.len <= JUDGE_MAX_PATH_BYTES)
        judge_long_request(ruleset, query, decision);
    else
        decision_set(decision, FAULT_URL_TOO_LONG, NULL);
}
