#include "proxy/exchange/transit.h"

#include "audit/write/log.h"
#include "base/clock.h"
#include "proxy/exchange/record.h"
#include "tenant/decision.h"

enum {
    ANNOUNCE_AFTER_US = 1000 * 1000,
    REFUSAL_WAIT_MS = 300, /* For more of a refused body, before the refusal is sent anyway. */
};

static struct transit *transit_of(struct exchange *x)
{
    return CONTAINER_OF(x, struct transit, x);
}

PRINTF_LIKE(2, 0)
static struct slice format_text(struct exchange *x, const char *format, va_list arguments)
{
    AUTO_BUF struct buf text = {0};
    buf_vprintf(&text, format, arguments);
    return arena_copy(&x->arena, buf_slice(&text));
}

enum fault exchange_refuse(struct exchange *x, enum fault fault, const char *reason_format, ...)
{
    va_list arguments;
    va_start(arguments, reason_format);
    x->reply.fault = fault;
    x->reply.reason = format_text(x, reason_format, arguments);
    x->reply.hint = SLICE("");
    va_end(arguments);
    return fault;
}

enum fault exchange_hint(struct exchange *x, const char *hint_format, ...)
{
    va_list arguments;
    va_start(arguments, hint_format);
    x->reply.hint = format_text(x, hint_format, arguments);
    va_end(arguments);
    return x->reply.fault;
}

enum fault exchange_out_of_memory(struct exchange *x)
{
    x->reply = (struct reply){.fault = FAULT_NO_RESOURCES};
    return FAULT_NO_RESOURCES;
}

void exchange_note_secret(struct exchange *x, const char *name)
{
    for (size_t i = 0; i < x->secret_count; i++)
        if (strcmp(x->secret_names[i], name) == 0)
            return;
    if (x->secret_count < EXCHANGE_MAX_SECRETS)
        x->secret_names[x->secret_count++] = name;
}

static void advance_task(void *transit)
{
    transit_advance(transit);
}

void exchange_continue(struct exchange *x)
{
    struct transit *t = transit_of(x);
    if (t->stage <= STAGE_INSPECT)
        task_schedule(x->worker->loop, &t->task, advance_task, t);
}

void transit_init(struct transit *t, const struct carrier *carrier, struct pipeline *pipeline,
                  struct tenant *tenant, const struct address *peer)
{
    t->carrier = carrier;
    t->pipeline = pipeline;
    t->peer = *peer;
    t->x.worker = pipeline->worker;
    t->x.tenant = tenant_hold(tenant);
    t->x.policy = policy_hold(pipeline->worker->policy);
    t->x.ruleset = tenant ? policy_ruleset(t->x.policy, slice_of(tenant->ruleset)) : NULL;
    t->x.started_us = t->moved_us = clock_us();
    list_append(&pipeline->transits, &t->link);
    pipeline_watch_transits(pipeline);
}

static struct policy_query policy_query_of(const struct transit *t)
{
    const struct http_head *request = t->x.request;
    if (!request)
        return (struct policy_query){.url = &t->x.url};
    return (struct policy_query){&t->x.url, request->method, request->fields.at,
                                 request->fields.count};
}

static void explain(struct exchange *x, const struct decision *decision,
                    const struct policy_query *query)
{
    AUTO_BUF struct buf reason = {0};
    AUTO_BUF struct buf hint = {0};
    decision_write_reason(decision, query, &reason);
    decision_write_hint(decision, query, &hint);
    exchange_refuse(x, decision->fault, "%s", buf_text(&reason));
    exchange_hint(x, "%s", buf_text(&hint));
}

/* A proxy's client is refused before it has shown what it would speak, and to which name. */
static void widen_hint(struct exchange *x, bool by_socks)
{
    if (by_socks && x->url.host.is_address)
        exchange_hint(x,
                      "%.*s; or, if the client resolved an allowed name itself, have it send "
                      "the name (socks5h://, not socks5://)",
                      SLICE_ARG(x->reply.hint));
    else if (x->request && x->url.port != scheme_port(SCHEME_HTTP) &&
             x->url.port != scheme_port(SCHEME_HTTPS))
        exchange_hint(x,
                      "%.*s; for another protocol than HTTPS, such as SSH, begin the rule with "
                      "tcp://",
                      SLICE_ARG(x->reply.hint));
}

void transit_deny_connection(struct transit *t, const struct decision *decision, bool by_socks)
{
    /* The hint names a rule for the web where the port suggests it, since that is the narrower. */
    struct url url = t->x.url;
    if (url.port == scheme_port(SCHEME_HTTP))
        url.scheme = SCHEME_HTTP;
    else if (url.port == scheme_port(SCHEME_HTTPS) || url.scheme == SCHEME_TLS)
        url.scheme = SCHEME_HTTPS;
    t->x.decision = *decision;
    explain(&t->x, decision, &(struct policy_query){.url = &url});
    if (decision->fault == FAULT_NOT_ALLOWED)
        widen_hint(&t->x, by_socks);
    transit_deny(t);
}

static enum fault check_not_revoked(struct exchange *x, const struct ruleset *ruleset)
{
    if (ruleset && !atomic_load(&x->tenant->ended))
        return FAULT_NONE;
    return exchange_refuse(x, FAULT_REVOKED, "this sandbox has ended, or its access was withdrawn");
}

enum fault transit_check_not_revoked(struct transit *t)
{
    return check_not_revoked(&t->x, t->x.ruleset);
}

static enum fault check_rules(struct exchange *x, const struct ruleset *ruleset,
                              const struct policy_query *query, struct decision *decision)
{
    struct access access = {ACCESS_REQUEST, .request = query};
    if (tenant_decide(x->tenant, ruleset, &access, decision).answer != ANSWER_ALLOW) {
        explain(x, decision, query);
        return x->reply.fault;
    }
    if (!x->request || !x->request->upgrade.len || decision->websocket)
        return FAULT_NONE;
    exchange_refuse(x, FAULT_UPGRADE_REFUSED,
                    "a rule reads the bodies of these requests, and cannot read a WebSocket");
    return exchange_hint(x, "add `websocket: true` to that rule");
}

static enum fault check_capacity(struct transit *t)
{
    struct exchange *x = &t->x;
    const struct gateway_spec *gateway = &x->policy->gateway;
    if (gateway->audit.on_error == ON_ERROR_DENY && !audit_healthy(x->worker->audit)) {
        exchange_refuse(x, FAULT_AUDIT, "the audit log cannot be written, so nothing is let out");
        return exchange_hint(x, "make room for the audit file; service returns by itself");
    }
    t->counted = true;
    if (atomic_fetch_add(&x->tenant->streams, 1) < gateway->limits.streams)
        return FAULT_NONE;
    exchange_refuse(x, FAULT_TOO_MANY, "this sandbox already has %u requests open",
                    gateway->limits.streams);
    x->reply.retry_after_s = 1;
    return exchange_hint(x, "let some finish, or raise gateway.limits.streams");
}

static enum fault check_all(struct transit *t)
{
    struct exchange *x = &t->x;
    struct policy_query query = policy_query_of(t);
    TRY(transit_check_not_revoked(t));
    TRY(check_rules(x, x->ruleset, &query, &x->decision));
    TRY(check_capacity(t));
    return chain_open(&t->chain, x);
}

void transit_judge(struct transit *t)
{
    if (check_all(t) != FAULT_NONE) {
        transit_deny(t);
        return;
    }
    t->verdict = VERDICT_ALLOW;
    transit_advance(t);
}

static bool predates_reload(const struct transit *t)
{
    return t->x.policy != t->x.worker->policy;
}

static const struct ruleset *current_ruleset(const struct transit *t)
{
    return policy_ruleset(t->x.worker->policy, slice_of(t->x.tenant->ruleset));
}

static bool reads_more_of_body(const struct decision *now, const struct decision *before)
{
    return now->block_count > before->block_count || (now->git && !before->git) ||
           (now->models && !before->models) || (now->mcp && !before->mcp);
}

static enum fault check_again(struct transit *t)
{
    struct exchange *x = &t->x;
    const struct ruleset *ruleset = current_ruleset(t);
    struct policy_query query = policy_query_of(t);
    struct decision decision;
    TRY(check_not_revoked(x, ruleset));
    if (!predates_reload(t))
        return FAULT_NONE;
    TRY(check_rules(x, ruleset, &query, &decision));
    if (t->stage > STAGE_HOLD && t->uploading && reads_more_of_body(&decision, &x->decision)) {
        exchange_refuse(x, FAULT_DENIED, "a new rule must read this body, which was under way");
        return exchange_hint(x, "send the request again");
    }
    if (t->stage != STAGE_RELAYING ||
        upstream_still_permits(x->worker->upstream, &x->url, &decision.permit, &t->address))
        return FAULT_NONE;
    exchange_refuse(x, FAULT_ADDRESS_REFUSED, "the policy no longer permits this address");
    return exchange_hint(x, "list it under `addresses:` on the rule again");
}

/* After check_again has failed. What an origin has seen stays on record as allowed. */
static void withdraw(struct transit *t)
{
    if (!t->x.sent)
        t->verdict = VERDICT_DENY;
    transit_abort(t);
}

/* A client can make its body last as long as it likes, so a request that is being held does not get
 * to keep the filters and the secret of an old policy. It goes on from the loop. */
static void restart_under_new_policy(struct transit *t)
{
    struct exchange *x = &t->x;
    struct policy_query query = policy_query_of(t);
    chain_shed(&t->chain, x);
    if (t->first_policy)
        policy_release(x->policy);
    else
        t->first_policy = x->policy;
    x->policy = policy_hold(x->worker->policy);
    x->ruleset = current_ruleset(t);
    t->stage = STAGE_ADMIT;
    if (check_rules(x, x->ruleset, &query, &x->decision) == FAULT_NONE &&
        chain_reopen(&t->chain, x) == FAULT_NONE)
        exchange_continue(x);
    else
        transit_deny(t);
}

void transit_rejudge(struct transit *t)
{
    if (t->stage == STAGE_REFUSING)
        return;
    if (check_again(t) != FAULT_NONE)
        withdraw(t);
    else if (t->stage == STAGE_HOLD && predates_reload(t))
        restart_under_new_policy(t);
}

void transit_advance(struct transit *t)
{
    enum step step = t->stage == STAGE_ADMIT ? chain_admit(&t->chain, &t->x) : STEP_NEXT;
    if (step == STEP_NEXT && t->uploading &&
        predates_reload(t)) { /* It came while a filter waited. */
        restart_under_new_policy(t);
        return;
    }
    if (step == STEP_NEXT) {
        t->stage = STAGE_INSPECT;
        step = chain_inspect(&t->chain, &t->x);
    }
    switch (step) {
    case STEP_STOP:
        transit_deny(t);
        break;
    case STEP_WAIT:
        break;
    case STEP_MORE:
        INVARIANT(t->stage == STAGE_INSPECT);
        t->stage = STAGE_HOLD;
        t->carrier->want_body(t);
        break;
    case STEP_NEXT:
        task_cancel(&t->task);
        t->carrier->connect(t);
        break;
    }
}

static void dialled(void *transit, const struct upstream_result *result)
{
    struct transit *t = transit;
    if (result->fault == FAULT_NONE) {
        t->stage = STAGE_RELAYING;
        t->address = result->address;
        t->moved = true;
        /* The dial went by the permit of the policy that began it. */
        if (!predates_reload(t) || check_again(t) == FAULT_NONE) {
            t->carrier->connected(t, result);
            return;
        }
        if (result->stream)
            http_stream_release(result->stream);
        stream_close(result->tunnel, CLOSE_NOW);
        withdraw(t);
        return;
    }
    exchange_refuse(&t->x, result->fault, "%s", result->reason ? result->reason : "");
    exchange_hint(&t->x, "%s", result->hint ? result->hint : "");
    if (result->fault == FAULT_ADDRESS_REFUSED)
        transit_deny(t);
    else
        transit_fail(t);
}

void transit_connect(struct transit *t, struct upstream_request how, bool may_be_now)
{
    struct upstream_result result;
    how.url = &t->x.url;
    how.pool = t->x.tenant->serial;
    how.permit = &t->x.decision.permit;
    t->stage = STAGE_CONNECTING;
    t->dial_begun = true;
    if (may_be_now && upstream_reuse(t->x.worker->upstream, &how, &result))
        dialled(t, &result);
    else
        upstream_open(t->x.worker->upstream, &t->dial, &how, dialled, t);
}

void transit_deny(struct transit *t)
{
    t->verdict = VERDICT_DENY;
    transit_fail(t);
}

void transit_fail(struct transit *t)
{
    INVARIANT(t->x.reply.fault != FAULT_NONE && t->stage != STAGE_OVER);
    upstream_cancel(&t->dial);
    task_cancel(&t->task);
    t->carrier->fail(t);
}

void transit_abort(struct transit *t)
{
    while (t->stage != STAGE_OVER)
        transit_fail(t);
}

static void destroy(void *transit)
{
    struct transit *t = transit;
    tenant_release(t->x.tenant);
    policy_release(t->x.policy);
    policy_release(t->first_policy);
    arena_free(&t->x.arena);
    free(t);
}

void transit_finish(struct transit *t)
{
    if (t->stage == STAGE_OVER)
        return;
    t->stage = STAGE_OVER;
    upstream_cancel(&t->dial);
    list_remove(&t->link);
    chain_close(&t->chain, &t->x);
    record_end(t);
    t->carrier->release(t);
    if (t->counted)
        atomic_fetch_sub(&t->x.tenant->streams, 1);
    task_schedule(t->x.worker->loop, &t->task, destroy, t);
}

void transit_check_age(struct transit *t, int64_t now_us)
{
    int64_t idle_ms = t->x.worker->policy->gateway.timeouts.idle_ms;
    if (t->moved)
        t->moved_us = now_us;
    t->moved = false;
    if (!t->announced && now_us - t->x.started_us >= ANNOUNCE_AFTER_US) {
        t->announced = true;
        record_open(t);
    }
    if (t->stage == STAGE_REFUSING && !t->x.reply.after_upload)
        idle_ms = REFUSAL_WAIT_MS;
    if (t->stage == STAGE_CONNECTING || (now_us - t->moved_us) / 1000 < idle_ms)
        return;
    if (t->stage == STAGE_REFUSING) {
        transit_fail(t);
        return;
    }
    exchange_refuse(&t->x, t->stage == STAGE_HOLD ? FAULT_CLIENT_TIMEOUT : FAULT_ORIGIN_TIMEOUT,
                    "nothing moved for %.1f seconds", (double)idle_ms / 1000);
    exchange_hint(&t->x, "raise gateway.timeouts.idle if so long a silence is normal");
    transit_abort(t);
}
