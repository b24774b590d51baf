#include "proxy/exchange/checks.h"

#include "audit/write/log.h"
#include "proxy/exchange/reply.h"
#include "tenant/decision.h"
#include "upstream/guard.h"

enum fault check_not_revoked(struct exchange *x, const struct ruleset *ruleset)
{
    if (ruleset && !atomic_load(&x->tenant->ended))
        return FAULT_NONE;
    return exchange_refuse(x, FAULT_REVOKED, REASON_REVOKED);
}

struct policy_query policy_query_of(const struct exchange *x)
{
    const struct http_head *request = x->request;
    if (!request)
        return (struct policy_query){.url = &x->url};
    return (struct policy_query){&x->url, request->method, request->fields.at,
                                 request->fields.count};
}

static enum fault check_upgrade(struct exchange *x, const struct decision *decision)
{
    enum { SHOWN_BYTES = 64 };
    if (!slice_equal(x->request->upgrade, SLICE("websocket"))) {
        exchange_refuse(x, FAULT_UPGRADE_REFUSED,
                        "the client asks to upgrade to %.*s, and only a WebSocket can be relayed",
                        SLICE_ARG(slice_first(x->request->upgrade, SHOWN_BYTES)));
        x->reply.hint =
            hint_for_tunnel(&x->arena, &x->url.host, x->url.port, x->url.scheme == SCHEME_HTTPS);
        return x->reply.fault;
    }
    if (decision->websocket)
        return FAULT_NONE;
    exchange_refuse(x, FAULT_UPGRADE_REFUSED,
                    "a rule reads the bodies of these requests, and cannot read a WebSocket");
    x->reply.status = 426; /* On this status, Codex falls back to HTTP without retrying. */
    return exchange_hint(x, "add `websocket: true` to that rule");
}

/* Nobody is asked about what the guard would refuse anyway. For a name that shows only later. */
static enum fault check_literal_address(struct exchange *x, const struct decision *decision)
{
    struct endpoint to = {.port = x->url.port};
    bool is_host = slice_equal(host_slice(&x->url.host), SLICE(LOOPBACK_HOST));
    if (!address_parse(is_host ? SLICE("127.0.0.1") : host_slice(&x->url.host), &to.address) ||
        guard_judge(&(struct guard){&decision->permit}, &to).permitted)
        return FAULT_NONE;
    exchange_refuse(x, FAULT_ADDRESS_REFUSED,
                    "the address guard refuses this, and no approval lifts it");
    return exchange_hint(x, "name the address in a rule under `allow:`");
}

enum answer check_rules(struct exchange *x, const struct ruleset *ruleset,
                        struct decision *decision)
{
    if (check_not_revoked(x, ruleset) != FAULT_NONE)
        return ANSWER_DENY;
    struct policy_query query = policy_query_of(x);
    struct access access = {ACCESS_REQUEST, .request = &query, .approved = x->approved};
    enum answer answer = tenant_decide(x->tenant, ruleset, &access, decision).answer;
    if (answer == ANSWER_DENY)
        reply_explain(&x->reply, &x->arena, decision, &query);
    else if (answer == ANSWER_ASK && check_literal_address(x, decision) != FAULT_NONE)
        answer = ANSWER_DENY;
    else if (x->request && x->request->upgrade.len && check_upgrade(x, decision) != FAULT_NONE)
        return ANSWER_DENY;
    return answer;
}

enum fault check_still_allowed(struct exchange *x, enum answer answer)
{
    if (answer != ANSWER_ASK)
        return answer == ANSWER_ALLOW ? FAULT_NONE : x->reply.fault;
    exchange_refuse(x, FAULT_DENIED, "a new rule requires approval for this, which was under way");
    return exchange_hint(x, "send it again");
}

enum fault check_capacity(struct exchange *x)
{
    const struct gateway_spec *gateway = &x->policy->gateway;
    if (gateway->audit.on_error == ON_ERROR_DENY && !audit_healthy(x->worker->audit)) {
        exchange_refuse(x, FAULT_AUDIT, "the audit log cannot be written, so nothing is let out");
        return exchange_hint(x, "make room for the audit file; service returns by itself");
    }
    if (x->counted)
        return FAULT_NONE;
    x->counted = true;
    if (atomic_fetch_add(&x->tenant->streams, 1) < gateway->limits.streams)
        return FAULT_NONE;
    exchange_refuse(x, FAULT_TOO_MANY, "this sandbox already has %u requests open",
                    gateway->limits.streams);
    x->reply.retry_after_s = 1;
    return exchange_hint(x, "let some finish, or raise gateway.limits.streams");
}

static bool reads_more_of_body(const struct decision *now, const struct decision *before)
{
    return now->block_count > before->block_count || (now->git && !before->git) ||
           (now->models && !before->models) || (now->mcp && !before->mcp) ||
           (now->graphql && !before->graphql) || (now->json && !before->json);
}

enum fault check_again(struct exchange *x)
{
    const struct ruleset *ruleset = policy_ruleset(x->worker->policy, slice_of(x->tenant->ruleset));
    struct decision decision = {0};
    TRY(check_still_allowed(x, check_rules(x, ruleset, &decision)));
    if (x->stage > STAGE_HOLD && x->uploading && reads_more_of_body(&decision, &x->decision)) {
        exchange_refuse(x, FAULT_DENIED, "a new rule must read this body, which was under way");
        return exchange_hint(x, "send the request again");
    }
    if (x->stage != STAGE_RELAYING ||
        upstream_still_permits(x->worker->upstream, &x->url, &decision.permit, &x->address))
        return FAULT_NONE;
    exchange_refuse(x, FAULT_ADDRESS_REFUSED, "the policy no longer permits this address");
    return exchange_hint(x, "list it under `addresses:` on the rule again");
}
