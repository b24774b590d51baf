/* The verdict on one HTTP request. Denies and restrictions are tried on every reading of its path,
 * and allows on the path as it was written. */
#include "policy/match/decision.h"
#include "policy/match/git_path.h"
#include "policy/match/path.h"

enum {
    SHORT_PATH_BYTES = 512,
    /* A path whose readings together hold more symbols is treated like one with a dot segment. */
    READINGS_MAX_SYMBOLS = 512 * KIB,
};

struct trial;
typedef void match_handler(struct trial *, const struct compiled_rule *, unsigned methods);

struct trial {
    const struct matcher *matcher;
    struct host_query host;
    const struct policy_query *query;
    struct decision *decision;
    struct methods methods;
    unsigned all_methods;
    struct symbols path;
    unsigned liberties;
    bool ambiguous; /* Where the path leads cannot be told. */
    uint16_t *scratch;

    /* The search under way. */
    enum rigour rigour;
    match_handler *on_match;
    struct symbols text;
    const struct git_request *git; /* Set while `text` is a repository. */

    /* The findings. */
    const struct compiled_rule *deny, *allow, *path_limit;
    unsigned allowed_methods;
    bool host_is_allowed, pushes, too_many_limits, blind_to_websocket;
};

static bool path_matches(const struct trial *trial, const struct compiled_rule *rule)
{
    if (rule->whole_host)
        return true;
    if (trial->rigour == STRICTLY)
        return !trial->ambiguous && glob_matches(rule->path, trial->text, STRICTLY);
    return glob_matches(rule->path, trial->text, GENEROUSLY) ||
           (rule->loose_path.at != rule->path.at &&
            glob_matches(rule->loose_path, trial->text, GENEROUSLY));
}

static void try_rule(const void *value, void *context)
{
    const struct compiled_rule *rule = value;
    struct trial *trial = context;
    enum rigour rigour = trial->rigour;
    unsigned methods = methods_among(&trial->methods, rule->methods, rule->method_count, rigour);
    const struct git_request *git = trial->git;
    if (git && rigour == STRICTLY) {
        if (git->writes && !rule->may_push)
            return;
        methods &= methods_among(&trial->methods, git->methods, git->method_count, STRICTLY);
    }
    if (methods && path_matches(trial, rule) &&
        query_meets(trial->query->url->query, rule->query, rigour) &&
        fields_meet(trial->query, rule->headers, rigour))
        trial->on_match(trial, rule, methods);
}

static void try_path(struct trial *trial, const struct rule_index *index, const struct site *site,
                     struct symbols path)
{
    trial->text = path;
    trie_visit(&index->edges, &site->paths, path, try_rule, trial);
    if (trie_is_empty(&site->repositories))
        return;
    struct git_request git;
    trial->git = &git;
    for (size_t cursor = 0;
         git_path_next(path, trial->query->url->query, trial->rigour, &cursor, &git);) {
        trial->text = git.repository;
        trie_visit(&index->edges, &site->repositories, git.repository, try_rule, trial);
    }
    trial->git = NULL;
}

static bool site_serves(const struct site *site, const struct url *url)
{
    return (site->scope.schemes & SCHEME_BIT(url->scheme)) &&
           scope_has_port(&site->scope, url->port);
}

static void try_every_reading(const struct rule_index *index, const struct site *site,
                              void *context)
{
    struct trial *trial = context;
    if (!site_serves(site, trial->query->url))
        return;
    trial->path_limit = rule_earlier(trial->path_limit, site->with_path);
    unsigned reading = site->with_path ? trial->liberties : 0;
    do {
        try_path(trial, index, site,
                 reading ? path_reading(trial->path, reading, trial->scratch) : trial->path);
    } while (path_next_reading(trial->liberties, &reading));
}

static void try_as_written(const struct rule_index *index, const struct site *site, void *context)
{
    struct trial *trial = context;
    if (!site_serves(site, trial->query->url))
        return;
    trial->host_is_allowed = true;
    try_path(trial, index, site, trial->path);
}

static void on_deny(struct trial *trial, const struct compiled_rule *rule, UNUSED unsigned methods)
{
    trial->deny = rule_earlier(trial->deny, rule);
}

static void on_repository_deny(struct trial *trial, const struct compiled_rule *rule,
                               unsigned methods)
{
    if (!rule->method_count)
        on_deny(trial, rule, methods);
}

/* A git rule's URL stands for the requests beneath it, and so does a deny of that URL. */
static void try_denies_on_repository(struct trial *trial)
{
    struct trial inner = *trial;
    inner.path = trial->git->repository;
    inner.liberties = 0;
    inner.git = NULL;
    inner.on_match = on_repository_deny;
    matcher_visit_denies(trial->matcher, &trial->host, try_every_reading, &inner);
    trial->deny = inner.deny;
}

static void keep_first(const struct rule **first, const struct compiled_rule *rule)
{
    if (!*first || rule->order < rule_compiled(*first)->order)
        *first = &rule->rule;
}

static void on_allow(struct trial *trial, const struct compiled_rule *rule, unsigned methods)
{
    trial->allow = rule_earlier(trial->allow, rule);
    trial->allowed_methods |= methods;
    address_permit_add(&trial->decision->permit, &rule->addresses);
    /* An override must not borrow a credential that was meant for another method. */
    if (rule->rule.inject && methods == trial->all_methods)
        keep_first(&trial->decision->inject, rule);
}

/* A rule can match in several readings, and the rules of a preset share their specs. */
static void keep_rate(struct trial *trial, const struct rule *rule)
{
    struct decision *decision = trial->decision;
    for (size_t i = 0; i < decision->rate_count; i++)
        if (decision->rates[i]->rate == rule->rate)
            return;
    if (decision->rate_count == DECISION_MAX_RULES)
        trial->too_many_limits = true;
    else
        decision->rates[decision->rate_count++] = rule;
}

static void keep_block(struct trial *trial, const struct rule *rule)
{
    struct decision *decision = trial->decision;
    trial->blind_to_websocket |= !rule->websocket;
    for (size_t i = 0; i < decision->block_count; i++)
        if (decision->blocks[i]->block == rule->block)
            return;
    if (decision->block_count == DECISION_MAX_RULES)
        trial->too_many_limits = true;
    else
        decision->blocks[decision->block_count++] = rule;
}

static void on_restriction(struct trial *trial, const struct compiled_rule *rule,
                           UNUSED unsigned methods)
{
    struct decision *decision = trial->decision;
    if (rule->rule.rate)
        keep_rate(trial, &rule->rule);
    if (rule->rule.block)
        keep_block(trial, &rule->rule);
    if (rule->rule.meter)
        keep_first(&decision->meter, rule);
    if (rule->rule.models)
        keep_first(&decision->models, rule);
    if (rule->rule.mcp)
        keep_first(&decision->mcp, rule);
    const struct git_request *git = trial->git;
    if (git) {
        keep_first(&decision->git, rule);
        try_denies_on_repository(trial);
        /* A path that is read with GET and written with PUT is both kinds of git request. */
        bool same_path_reads = slice_equal(git->methods[0], SLICE("PUT")) &&
                               !methods_among(&trial->methods, git->methods, 1, GENEROUSLY);
        trial->pushes |= git->writes && !same_path_reads;
    }
}

static bool relays_websocket(const struct trial *trial)
{
    const struct decision *decision = trial->decision;
    const struct rule *readers[] = {decision->meter, decision->models, decision->git,
                                    decision->mcp};
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (readers[i] && !readers[i]->websocket)
            return false;
    return !trial->blind_to_websocket;
}

static void settle(struct trial *trial, bool learns)
{
    struct decision *decision = trial->decision;
    bool allowed = trial->allowed_methods == trial->all_methods;
    decision->websocket = relays_websocket(trial);
    if (trial->deny)
        decision_settle(decision, FAULT_DENIED, trial->deny);
    else if (trial->ambiguous &&
             (allowed || learns ? trial->path_limit != NULL : trial->host_is_allowed))
        decision_settle(decision, FAULT_AMBIGUOUS_PATH, trial->path_limit);
    else if (trial->pushes && !rule_compiled(decision->git)->may_push)
        decision_settle(decision, FAULT_GIT_REFUSED, rule_compiled(decision->git));
    else if (!allowed && !learns)
        decision_settle(decision, FAULT_NOT_ALLOWED, NULL);
    else if (trial->too_many_limits)
        decision_settle(decision, FAULT_NO_RESOURCES, NULL);
    else if (allowed)
        decision_settle(decision, FAULT_NONE, trial->allow);
    else
        decision_allow_to_learn(decision);
}

/* `room` holds twice as many symbols as the path has bytes. */
static void judge_request(const struct ruleset *ruleset, const struct policy_query *query,
                          struct decision *decision, uint16_t *room)
{
    const struct url *url = query->url;
    const struct matcher *matcher = ruleset->matcher;
    struct trial trial = {.matcher = matcher, .query = query, .decision = decision};
    methods_of(query, &trial.methods);
    if (trial.methods.too_many) {
        decision_settle(decision, FAULT_METHOD_REFUSED, NULL);
        return;
    }
    trial.all_methods = (1U << trial.methods.count) - 1;
    trial.path = path_symbols(url->path, room);
    trial.scratch = room + url->path.len;
    trial.liberties = path_liberties(trial.path);
    if (trial.path.len << __builtin_popcount(trial.liberties) > READINGS_MAX_SYMBOLS) {
        trial.liberties = 0;
        trial.ambiguous = true;
    } else {
        trial.ambiguous = path_has_dot_segment(trial.path, trial.liberties, trial.scratch);
    }

    uint16_t host_room[HOST_MAX_SYMBOLS];
    trial.host = host_query_of(&url->host, host_room);
    trial.rigour = GENEROUSLY;
    trial.on_match = on_deny;
    matcher_visit_denies(matcher, &trial.host, try_every_reading, &trial);
    if (!trial.deny) {
        trial.on_match = on_restriction;
        rule_index_visit(&matcher->restrictions, &trial.host, GENEROUSLY, try_every_reading,
                         &trial);
        trial.rigour = STRICTLY;
        trial.on_match = on_allow;
        rule_index_visit(&matcher->allows, &trial.host, STRICTLY, try_as_written, &trial);
    }
    settle(&trial, ruleset_learns(ruleset, &trial.host));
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
        decision_settle(decision, FAULT_URL_TOO_LONG, NULL);
}
