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
struct inquiry {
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

static void grant_request(struct inquiry *inquiry, const struct decision *grant)
{
    struct decision *decision = inquiry->decision;
    struct policy_query query = *inquiry->access->request;
    query.granted = grant->rule;
    judge(inquiry->ruleset, &query, decision);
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

static void apply_grant(struct inquiry *inquiry, const struct decision *grant, enum conn_mode mode)
{
    struct decision *decision = inquiry->decision;
    if (inquiry->is_http) {
        grant_request(inquiry, grant);
        return;
    }
    if (ruleset_total_deny(inquiry->ruleset, inquiry->host, inquiry->port))
        return;
    /* Where the policy must see each request, a granted tunnel is opened and read as HTTP. */
    if ((inquiry->is_tunnel || mode > CONN_MODE_HTTP) &&
        ruleset_bypassed_by_tunnel(inquiry->ruleset, inquiry->host, inquiry->port)) {
        if (inquiry->is_tunnel)
            return;
        mode = CONN_MODE_HTTP;
    }
    if (is_allowed(decision) && mode <= inquiry->mode)
        return;
    decision_grant(decision, inquiry->ruleset, grant->rule);
    inquiry->mode = mode;
}

/* Returns the rule among `grants` that matches, or NULL. */
static const struct rule *apply_grants(struct inquiry *inquiry, const struct ruleset *grants)
{
    struct decision grant = {0};
    enum conn_mode mode = judge_by(grants, inquiry->access, &grant);
    if (!is_allowed(&grant) || !grant.rule || grant.learned)
        return NULL;
    bool may_become_tunnel = inquiry->access->kind == ACCESS_CONNECTION;
    if (!is_allowed(inquiry->decision) || may_become_tunnel)
        apply_grant(inquiry, &grant, mode);
    return grant.rule;
}

/* As a request that is allowed, so that a path which could evade a deny is refused too. Returns the
 * deny that matches, or NULL. */
static const struct rule *match_denies(struct inquiry *inquiry, const struct ruleset *denies)
{
    struct policy_query query = *inquiry->access->request;
    query.granted = is_allowed(inquiry->decision) ? inquiry->decision->rule : NULL;
    struct decision found;
    judge(denies, &query, &found);
    if (found.fault == FAULT_DENIED)
        return found.rule;
    if (query.granted && !is_allowed(&found))
        *inquiry->decision = found;
    return NULL;
}

/* The requests inside a tunnel cannot be asked about, so the whole tunnel is. */
static const struct rule *match_asks(struct inquiry *inquiry, const struct ruleset *matching)
{
    if (inquiry->is_http)
        return match_denies(inquiry, matching);
    const struct rule *total = ruleset_total_deny(matching, inquiry->host, inquiry->port);
    return total || !(inquiry->is_tunnel || inquiry->mode > CONN_MODE_HTTP)
               ? total
               : ruleset_bypassed_by_tunnel(matching, inquiry->host, inquiry->port);
}

static void apply_asks(struct inquiry *inquiry, bool asks_unlisted)
{
    const struct asks *asks = inquiry->ruleset->asks;
    bool was_allowed = is_allowed(inquiry->decision);
    const struct rule *permit = asks ? apply_grants(inquiry, asks->permitting) : NULL;
    if (!permit && !was_allowed && asks_unlisted && !host_is_reserved(inquiry->host)) {
        permit = unlisted_rule();
        apply_grant(inquiry, &(struct decision){VERDICT_ALLOW, .rule = permit}, CONN_MODE_HTTP);
    }
    if (asks && is_allowed(inquiry->decision))
        inquiry->ask = match_asks(inquiry, asks->matching);
    if (!inquiry->ask && !was_allowed)
        inquiry->ask = permit;
}

static void refuse(struct inquiry *inquiry, const struct rule *deny)
{
    if (!deny)
        return;
    decision_deny(inquiry->decision, deny);
    inquiry->decision->by_overlay = true;
    inquiry->mode = CONN_MODE_NONE;
}

static void apply_denies(struct inquiry *inquiry)
{
    const struct ruleset *denies = inquiry->overlay->denies;
    if (inquiry->is_http) {
        refuse(inquiry, match_denies(inquiry, denies));
        return;
    }
    refuse(inquiry, ruleset_total_deny(denies, inquiry->host, inquiry->port));
    if (!is_allowed(inquiry->decision) || !(inquiry->is_tunnel || inquiry->mode > CONN_MODE_HTTP))
        return;
    /* A deny of some requests cannot be enforced inside a tunnel. */
    const struct rule *partial = ruleset_bypassed_by_tunnel(denies, inquiry->host, inquiry->port);
    if (inquiry->is_tunnel)
        refuse(inquiry, partial);
    else if (partial)
        inquiry->mode = CONN_MODE_HTTP;
}

static const struct rule *find_host(const struct ruleset *hosts, const struct host *host)
{
    return hosts ? ruleset_total_deny(hosts, host, 0) : NULL;
}

static void apply_narrowing(struct inquiry *inquiry)
{
    static const struct rule unlisted = {.text = SLICE_INIT("all but the allowed destinations")};
    static const struct rule in_range = {.text = SLICE_INIT("the denied address ranges")};
    const struct overlay *overlay = inquiry->overlay;
    const struct address_filter *filter = &overlay->for_other_host;
    const struct rule *deny =
        overlay->internet ? find_host(overlay->narrow_denied, inquiry->host) : &unlisted;
    struct address address;
    bool is_address = address_parse(host_slice(inquiry->host), &address);
    if (find_host(overlay->narrow_allowed, inquiry->host) ||
        (is_address && address_list_has(&filter->allowed, &address))) {
        filter = &overlay->for_allowed_host;
        deny = NULL;
    } else if (is_address && !deny && address_list_has(&filter->denied, &address)) {
        deny = &in_range;
    } else if (!is_address && deny && filter->allowed.count &&
               !inquiry->ruleset->policy->gateway.upstream.proxy) {
        /* The name may resolve into an allowed range. Behind a parent proxy nobody would check. */
        filter = &overlay->for_refused_host;
        deny = NULL;
    }
    refuse(inquiry, deny);
    if (filter->denies || filter->denied.count || filter->denies_others)
        inquiry->decision->permit.filter = filter;
}

/* The policy's own refusal, if it is for another reason than a missing rule, is final. */
static bool is_open_to_change(const struct decision *decision)
{
    return is_allowed(decision) || decision->fault == FAULT_NOT_ALLOWED;
}

static void apply_layers(struct inquiry *inquiry, bool asks_unlisted)
{
    const struct access *access = inquiry->access;
    if (access->kind == ACCESS_REQUEST) {
        const struct url *url = access->request->url;
        inquiry->host = &url->host;
        inquiry->port = url->port;
        inquiry->is_tunnel = url->scheme == SCHEME_TCP || url->scheme == SCHEME_TLS;
        inquiry->is_http = !inquiry->is_tunnel;
    } else {
        inquiry->host = access->host;
        inquiry->port = access->kind == ACCESS_CONNECTION ? access->port : 0;
    }
    /* The gateway's own page or a route. A routed request is decided by where it then goes. */
    if (is_allowed(inquiry->decision) && !inquiry->decision->rule)
        return;
    const struct overlay *overlay = inquiry->overlay;
    const struct rule *grant =
        overlay && overlay->grants ? apply_grants(inquiry, overlay->grants) : NULL;
    /* A grant of some requests leaves the others on that connection to be asked about. */
    bool is_granted =
        grant && (access->kind != ACCESS_CONNECTION || inquiry->mode > CONN_MODE_HTTP);
    if (!is_granted && is_open_to_change(inquiry->decision))
        apply_asks(inquiry, asks_unlisted);
    if (overlay && overlay->denies && is_open_to_change(inquiry->decision))
        apply_denies(inquiry);
    if (overlay && is_open_to_change(inquiry->decision))
        apply_narrowing(inquiry);
}

struct ruling tenant_decide(struct tenant *tenant, const struct ruleset *ruleset,
                            const struct access *access, struct decision *decision)
{
    enum conn_mode mode = judge_by(ruleset, access, decision);
    const struct overlay *overlay = atomic_load_explicit(&tenant->overlay, memory_order_acquire);
    const struct rule *ask = NULL;
    if (overlay || ruleset->asks || tenant->asks_unlisted) {
        struct inquiry inquiry = {ruleset, overlay, access, .decision = decision, .mode = mode};
        apply_layers(&inquiry, tenant->asks_unlisted);
        mode = inquiry.mode;
        ask = access->approved ? NULL : inquiry.ask;
    }
    decision->overlay = overlay;
    decision->ask = ask;
    return (struct ruling){!is_allowed(decision) ? ANSWER_DENY
                           : ask                 ? ANSWER_ASK
                                                 : ANSWER_ALLOW,
                           mode};
}
