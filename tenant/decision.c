/* The policy answers first. An overlay's grants can then allow what no rule of the policy matched,
 * and its denies and its narrowing can refuse what either of them allowed. */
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

static void apply_grants(struct inquiry *inquiry)
{
    struct decision *decision = inquiry->decision, grant;
    bool may_become_tunnel = inquiry->access->kind == ACCESS_CONNECTION;
    if (is_allowed(decision) && !may_become_tunnel)
        return;
    enum conn_mode mode = judge_by(inquiry->overlay->grants, inquiry->access, &grant);
    if (!is_allowed(&grant) || !grant.rule)
        return;
    if (inquiry->is_http) {
        grant_request(inquiry, &grant);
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
    decision_grant(decision, inquiry->ruleset, grant.rule);
    inquiry->mode = mode;
}

static void refuse(struct inquiry *inquiry, const struct rule *deny)
{
    if (!deny)
        return;
    decision_deny(inquiry->decision, deny);
    inquiry->decision->by_overlay = true;
    inquiry->mode = CONN_MODE_NONE;
}

static void deny_request(struct inquiry *inquiry)
{
    /* As a request that is allowed, so that a path which could evade a deny is refused too. */
    struct policy_query query = *inquiry->access->request;
    query.granted = is_allowed(inquiry->decision) ? inquiry->decision->rule : NULL;
    struct decision found;
    judge(inquiry->overlay->denies, &query, &found);
    if (found.fault == FAULT_DENIED)
        refuse(inquiry, found.rule);
    else if (query.granted && !is_allowed(&found))
        *inquiry->decision = found;
}

static void apply_denies(struct inquiry *inquiry)
{
    const struct ruleset *denies = inquiry->overlay->denies;
    if (inquiry->is_http) {
        deny_request(inquiry);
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

static enum conn_mode apply_overlay(struct inquiry inquiry)
{
    const struct access *access = inquiry.access;
    if (access->kind == ACCESS_REQUEST) {
        const struct url *url = access->request->url;
        inquiry.host = &url->host;
        inquiry.port = url->port;
        inquiry.is_tunnel = url->scheme == SCHEME_TCP || url->scheme == SCHEME_TLS;
        inquiry.is_http = !inquiry.is_tunnel;
    } else {
        inquiry.host = access->host;
        inquiry.port = access->kind == ACCESS_CONNECTION ? access->port : 0;
    }
    /* The gateway's own page or a route. A routed request is decided by where it then goes. */
    if (is_allowed(inquiry.decision) && !inquiry.decision->rule)
        return inquiry.mode;
    if (inquiry.overlay->grants)
        apply_grants(&inquiry);
    if (inquiry.overlay->denies && is_open_to_change(inquiry.decision))
        apply_denies(&inquiry);
    if (is_open_to_change(inquiry.decision))
        apply_narrowing(&inquiry);
    return inquiry.mode;
}

struct ruling tenant_decide(struct tenant *tenant, const struct ruleset *ruleset,
                            const struct access *access, struct decision *decision)
{
    enum conn_mode mode = judge_by(ruleset, access, decision);
    const struct overlay *overlay = atomic_load_explicit(&tenant->overlay, memory_order_acquire);
    if (overlay)
        mode = apply_overlay(
            (struct inquiry){ruleset, overlay, access, .decision = decision, .mode = mode});
    decision->overlay = overlay;
    return (struct ruling){is_allowed(decision) ? ANSWER_ALLOW : ANSWER_DENY, mode};
}
