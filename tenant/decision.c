/* The policy answers first. An overlay's grants can then allow what no rule of the policy matched,
 * and so can an ask, once it is approved. The overlay's denies and its narrowing can refuse what
 * any of them allowed. */
#include "tenant/decision.h"

#include "tenant/overlay.h"

static void judge_lookup(const struct ruleset *ruleset, const struct host *name,
                         struct decision *decision)
{
    bool allowed = judge_name(ruleset, name, &decision->rule);
    decision->verdict = allowed ? VERDICT_ALLOW : VERDICT_DENY;
    decision->fault = allowed ? FAULT_NONE : decision->rule ? FAULT_DENIED : FAULT_NOT_ALLOWED;
}

static enum conn_mode judge_by(const struct ruleset *ruleset, const struct access *access,
                               struct decision *decision)
{
    switch (access->kind) {
    case ACCESS_NAME:
        judge_lookup(ruleset, access->host, decision);
        break;
    case ACCESS_CONNECTION:
        return judge_connection(ruleset, access->host, access->port, decision);
    case ACCESS_REQUEST:
        judge(ruleset, access->request, decision);
        break;
    }
    return CONN_MODE_NONE;
}

/* One access on its way through the layers. */
struct evaluation {
    const struct ruleset *ruleset;
    const struct overlay *overlay;
    const struct access *access;
    const struct host *host;
    uint16_t port; /* 0 for a name. */
    bool is_http, is_tunnel;
    struct decision *decision;
    enum conn_mode mode;
    const struct rule *ask; /* By which it needs approval. */
};

static bool is_allowed(const struct decision *decision)
{
    return decision->verdict == VERDICT_ALLOW;
}

static void grant_request(struct evaluation *evaluation, const struct decision *grant)
{
    struct decision *decision = evaluation->decision;
    struct policy_query query = *evaluation->access->request;
    query.granted = grant->rule;
    judge(evaluation->ruleset, &query, decision);
    /* A preset meters its calls, and budgets count on that. */
    if (is_allowed(decision) && grant->meter && !decision->meter) {
        decision->meter = grant->meter;
        decision->websocket &= grant->websocket;
    }
    /* The github preset allows its GraphQL endpoint for queries only. */
    if (is_allowed(decision) && grant->graphql && !decision->graphql) {
        decision->graphql = grant->graphql;
        decision->websocket &= grant->websocket;
    }
}

static void apply_grant(struct evaluation *evaluation, const struct decision *grant,
                        enum conn_mode mode)
{
    struct decision *decision = evaluation->decision;
    if (evaluation->is_http) {
        grant_request(evaluation, grant);
        return;
    }
    if (ruleset_total_deny(evaluation->ruleset, evaluation->host, evaluation->port))
        return;
    /* Where the policy must see each request, a granted tunnel is opened and read as HTTP. */
    if ((evaluation->is_tunnel || mode > CONN_MODE_HTTP) &&
        ruleset_bypassed_by_tunnel(evaluation->ruleset, evaluation->host, evaluation->port)) {
        if (evaluation->is_tunnel)
            return;
        mode = CONN_MODE_HTTP;
    }
    if (is_allowed(decision) && mode <= evaluation->mode)
        return;
    decision_grant(decision, evaluation->ruleset, grant->rule);
    evaluation->mode = mode;
}

/* Returns the rule among `grants` that matches, or NULL. */
static const struct rule *apply_grants(struct evaluation *evaluation, const struct ruleset *grants)
{
    struct decision grant = {0};
    enum conn_mode mode = judge_by(grants, evaluation->access, &grant);
    if (!is_allowed(&grant) || !grant.rule || grant.learned)
        return NULL;
    bool may_become_tunnel = evaluation->access->kind == ACCESS_CONNECTION;
    if (!is_allowed(evaluation->decision) || may_become_tunnel)
        apply_grant(evaluation, &grant, mode);
    return grant.rule;
}

/* As a request that is allowed, so that a path which could evade a deny is refused too. Returns the
 * deny that matches, or NULL. */
static const struct rule *match_denies(struct evaluation *evaluation, const struct ruleset *denies)
{
    struct policy_query query = *evaluation->access->request;
    query.granted = is_allowed(evaluation->decision) ? evaluation->decision->rule : NULL;
    struct decision found;
    judge(denies, &query, &found);
    if (found.fault == FAULT_DENIED)
        return found.rule;
    if (query.granted && !is_allowed(&found))
        *evaluation->decision = found;
    return NULL;
}

/* The requests inside a tunnel cannot be asked about, so the whole tunnel is. */
static const struct rule *match_asks(struct evaluation *evaluation, const struct ruleset *matching)
{
    if (evaluation->is_http)
        return match_denies(evaluation, matching);
    const struct rule *total = ruleset_total_deny(matching, evaluation->host, evaluation->port);
    return total || !(evaluation->is_tunnel || evaluation->mode > CONN_MODE_HTTP)
               ? total
               : ruleset_bypassed_by_tunnel(matching, evaluation->host, evaluation->port);
}

static void apply_asks(struct evaluation *evaluation, bool asks_unlisted)
{
    const struct asks *asks = evaluation->ruleset->asks;
    bool was_allowed = is_allowed(evaluation->decision);
    const struct rule *permit = asks ? apply_grants(evaluation, asks->permitting) : NULL;
    if (!permit && !was_allowed && asks_unlisted && !host_is_reserved(evaluation->host)) {
        permit = unlisted_rule();
        apply_grant(evaluation, &(struct decision){VERDICT_ALLOW, .rule = permit}, CONN_MODE_HTTP);
    }
    if (asks && is_allowed(evaluation->decision))
        evaluation->ask = match_asks(evaluation, asks->matching);
    if (!evaluation->ask && !was_allowed)
        evaluation->ask = permit;
}

static void refuse(struct evaluation *evaluation, const struct rule *deny)
{
    if (!deny)
        return;
    decision_deny(evaluation->decision, deny);
    evaluation->decision->by_overlay = true;
    evaluation->mode = CONN_MODE_NONE;
}

static void apply_denies(struct evaluation *evaluation)
{
    const struct ruleset *denies = evaluation->overlay->denies;
    if (evaluation->is_http) {
        refuse(evaluation, match_denies(evaluation, denies));
        return;
    }
    refuse(evaluation, ruleset_total_deny(denies, evaluation->host, evaluation->port));
    if (!is_allowed(evaluation->decision) ||
        !(evaluation->is_tunnel || evaluation->mode > CONN_MODE_HTTP))
        return;
    /* A deny of some requests cannot be enforced inside a tunnel. */
    const struct rule *partial =
        ruleset_bypassed_by_tunnel(denies, evaluation->host, evaluation->port);
    if (evaluation->is_tunnel)
        refuse(evaluation, partial);
    else if (partial)
        evaluation->mode = CONN_MODE_HTTP;
}

static const struct rule *find_host(const struct ruleset *hosts, const struct host *host)
{
    return hosts ? ruleset_total_deny(hosts, host, 0) : NULL;
}

static void apply_narrowing(struct evaluation *evaluation)
{
    static const struct rule unlisted = {.text = SLICE_INIT("all but the allowed destinations")};
    static const struct rule in_range = {.text = SLICE_INIT("the denied address ranges")};
    const struct overlay *overlay = evaluation->overlay;
    const struct address_filter *filter = &overlay->for_other_host;
    const struct rule *deny =
        overlay->internet ? find_host(overlay->narrow_denied, evaluation->host) : &unlisted;
    struct address address;
    bool is_address = address_parse(host_slice(evaluation->host), &address);
    if (find_host(overlay->narrow_allowed, evaluation->host) ||
        (is_address && address_list_has(&filter->allowed, &address))) {
        filter = &overlay->for_allowed_host;
        deny = NULL;
    } else if (is_address && !deny && address_list_has(&filter->denied, &address)) {
        deny = &in_range;
    } else if (!is_address && deny && filter->allowed.count &&
               !evaluation->ruleset->policy->gateway.upstream.proxy) {
        /* The name may resolve into an allowed range. Behind a parent proxy nobody would check. */
        filter = &overlay->for_refused_host;
        deny = NULL;
    }
    refuse(evaluation, deny);
    if (filter->denies || filter->denied.count || filter->denies_others)
        evaluation->decision->permit.filter = filter;
}

/* The policy's own refusal, if it is for another reason than a missing rule, is final. */
static bool is_open_to_change(const struct decision *decision)
{
    return is_allowed(decision) || decision->fault == FAULT_NOT_ALLOWED;
}

static void apply_layers(struct evaluation *evaluation, bool asks_unlisted)
{
    const struct access *access = evaluation->access;
    if (access->kind == ACCESS_REQUEST) {
        const struct url *url = access->request->url;
        evaluation->host = &url->host;
        evaluation->port = url->port;
        evaluation->is_tunnel = url->scheme == SCHEME_TCP || url->scheme == SCHEME_TLS;
        evaluation->is_http = !evaluation->is_tunnel;
    } else {
        evaluation->host = access->host;
        evaluation->port = access->kind == ACCESS_CONNECTION ? access->port : 0;
    }
    /* The gateway's own page or a route. A routed request is decided by where it then goes. */
    if (is_allowed(evaluation->decision) && !evaluation->decision->rule)
        return;
    const struct overlay *overlay = evaluation->overlay;
    const struct rule *grant =
        overlay && overlay->grants ? apply_grants(evaluation, overlay->grants) : NULL;
    /* A grant of some requests leaves the others on that connection to be asked about. */
    bool is_granted =
        grant && (access->kind != ACCESS_CONNECTION || evaluation->mode > CONN_MODE_HTTP);
    if (!is_granted && is_open_to_change(evaluation->decision))
        apply_asks(evaluation, asks_unlisted);
    if (overlay && overlay->denies && is_open_to_change(evaluation->decision))
        apply_denies(evaluation);
    if (overlay && is_open_to_change(evaluation->decision))
        apply_narrowing(evaluation);
}

struct ruling tenant_decide(struct tenant *tenant, const struct ruleset *ruleset,
                            const struct access *access, struct decision *decision)
{
    enum conn_mode mode = judge_by(ruleset, access, decision);
    const struct overlay *overlay = atomic_load_explicit(&tenant->overlay, memory_order_acquire);
    const struct rule *ask = NULL;
    if (overlay || ruleset->asks || tenant->asks_unlisted) {
        struct evaluation evaluation = {ruleset, overlay, access, .decision = decision,
                                        .mode = mode};
        apply_layers(&evaluation, tenant->asks_unlisted);
        mode = evaluation.mode;
        ask = access->approved ? NULL : evaluation.ask;
    }
    decision->overlay = overlay;
    decision->ask = ask;
    return (struct ruling){!is_allowed(decision) ? ANSWER_DENY
                           : ask                 ? ANSWER_ASK
                                                 : ANSWER_ALLOW,
                           mode};
}
