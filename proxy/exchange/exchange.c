/* The steps are in the order in which an exchange takes them. What can interrupt it at any step, a
 * change of rules or a timeout, is at the end. */
#include "proxy/exchange/exchange.h"

#include "base/clock.h"
#include "policy/spec/govern.h"
#include "proxy/exchange/approval.h"
#include "proxy/exchange/chain.h"
#include "proxy/exchange/checks.h"
#include "proxy/exchange/record.h"
#include "tenant/overlay.h"

enum {
    RECORD_OPEN_AFTER_US = 1000 * 1000,
    REFUSAL_WAIT_MS = 300, /* For more of a refused body, before the refusal is sent anyway. */
};

static void restart_under_new_policy(struct exchange *x);
static void abort_as_forbidden(struct exchange *x);

void exchange_init(struct exchange *x, const struct exchange_ops *ops, struct exchanges *all,
                   struct tenant *tenant, const struct address *peer)
{
    x->ops = ops;
    x->all = all;
    x->id = exchanges_next_id(all);
    x->peer = *peer;
    x->worker = all->worker;
    x->tenant = tenant_hold(tenant);
    x->policy = policy_hold(x->worker->policy);
    x->ruleset = tenant ? policy_ruleset(x->policy, slice_of(tenant->ruleset)) : NULL;
    x->started_us = x->active_us = clock_us();
    exchanges_add(all, x);
}

/* Decide */

/* The decision may point into the sandbox's own rules, so the exchange holds them. */
static enum answer decide(struct exchange *x)
{
    const struct overlay *before = x->decision.overlay;
    enum answer answer = check_rules(x, x->ruleset, &x->decision);
    if (x->decision.overlay != before) {
        overlay_hold(x->decision.overlay);
        overlay_release(before);
    }
    return answer;
}

void exchange_start(struct exchange *x)
{
    enum answer answer = decide(x);
    if (x->ticket && answer != ANSWER_ASK)
        approval_end(x, answer == ANSWER_ALLOW ? "allowed" : "denied");
    if (answer == ANSWER_DENY || check_capacity(x) != FAULT_NONE ||
        (answer == ANSWER_ASK && approval_ask(x) != FAULT_NONE)) {
        exchange_deny(x);
        return;
    }
    if (answer == ANSWER_ASK)
        return; /* It stays in STAGE_DECIDE, and exchange_rejudge starts it again. */
    x->stage = STAGE_ADMIT;
    if (chain_open(x) != FAULT_NONE) {
        exchange_deny(x);
        return;
    }
    x->verdict = VERDICT_ALLOW;
    exchange_advance(x);
}

/* Admit and inspect */

static bool predates_reload(const struct exchange *x)
{
    return x->policy != x->worker->policy;
}

void exchange_advance(struct exchange *x)
{
    enum step step = x->stage == STAGE_ADMIT ? chain_admit(x) : STEP_NEXT;
    /* A reload may have come while a filter waited. */
    if (step == STEP_NEXT && x->uploading && predates_reload(x)) {
        restart_under_new_policy(x);
        return;
    }
    if (step == STEP_NEXT) {
        x->stage = STAGE_INSPECT;
        step = chain_inspect(x);
    }
    switch (step) {
    case STEP_STOP:
        exchange_deny(x);
        break;
    case STEP_WAIT:
        break;
    case STEP_MORE:
    case STEP_PREFIX:
        INVARIANT(x->stage == STAGE_INSPECT);
        x->stage = STAGE_HOLD;
        x->ops->want_body(x, step == STEP_MORE);
        break;
    case STEP_NEXT:
        task_cancel(&x->task);
        x->ops->connect(x);
        break;
    }
}

static void advance_task(void *exchange)
{
    exchange_advance(exchange);
}

void exchange_continue(struct exchange *x)
{
    if (x->stage == STAGE_ADMIT || x->stage == STAGE_INSPECT)
        task_schedule(x->worker->loop, &x->task, advance_task, x);
}

/* Connect, and hand over to the ops to relay */

static void dial_failed(struct exchange *x, const struct upstream_result *result)
{
    exchange_refuse(x, result->fault, "%s", result->reason ? result->reason : "");
    exchange_hint(x, "%s", result->hint ? result->hint : "");
    if (result->fault == FAULT_ADDRESS_REFUSED)
        exchange_deny(x);
    else
        exchange_fail(x);
}

static void dialled(void *exchange, const struct upstream_result *result)
{
    struct exchange *x = exchange;
    if (result->fault != FAULT_NONE) {
        dial_failed(x, result);
        return;
    }
    x->stage = STAGE_RELAYING;
    x->address = result->address;
    x->active = true;
    /* The guard used the permit of the rules under which the exchange began. */
    if (!(x->rejudged || predates_reload(x)) || check_again(x) == FAULT_NONE) {
        x->ops->connected(x, result);
        return;
    }
    if (result->stream)
        http_stream_release(result->stream);
    stream_close(result->tunnel, CLOSE_NOW);
    abort_as_forbidden(x);
}

void exchange_dial(struct exchange *x, struct upstream_request *how, bool may_be_now)
{
    struct upstream_result result;
    how->url = &x->url;
    how->pool = how->pool ? how->pool : x->tenant->serial;
    how->quota = x->tenant->quota;
    how->permit = &x->decision.permit;
    x->stage = STAGE_CONNECTING;
    x->dial_begun = true;
    if (may_be_now && upstream_reuse(x->worker->upstream, how, &result))
        dialled(x, &result);
    else
        upstream_open(x->worker->upstream, &x->dial, how, dialled, x);
}

/* End and record */

void exchange_deny(struct exchange *x)
{
    x->verdict = VERDICT_DENY;
    exchange_fail(x);
}

void exchange_fail(struct exchange *x)
{
    INVARIANT(x->reply.fault != FAULT_NONE && x->stage != STAGE_OVER);
    approval_end(x, "withdrawn");
    upstream_cancel(&x->dial);
    task_cancel(&x->task);
    if (!x->ops->delay_reply || !x->ops->delay_reply(x))
        exchange_abort(x);
}

void exchange_abort(struct exchange *x)
{
    INVARIANT(x->stage != STAGE_OVER);
    x->ops->send_reply(x);
    exchange_finish(x);
}

static void destroy(void *exchange)
{
    struct exchange *x = exchange;
    tenant_release(x->tenant);
    policy_release(x->policy);
    if (x->decision.overlay)
        overlay_release(x->decision.overlay);
    arena_free(&x->arena);
    free(x);
}

void exchange_finish(struct exchange *x)
{
    if (x->stage == STAGE_OVER)
        return;
    x->stage = STAGE_OVER;
    if (x->ticket && x->reply.fault == FAULT_CLIENT_GONE)
        exchange_hint(x, "it waited for approval until the client hung up; answer sooner in "
                         "`yett watch`, or allow it");
    approval_end(x, "withdrawn");
    upstream_cancel(&x->dial);
    list_remove(&x->link);
    chain_close(x);
    record_end(x);
    x->ops->release(x);
    if (x->counted)
        atomic_fetch_sub(&x->tenant->streams, 1);
    task_schedule(x->worker->loop, &x->task, destroy, x);
}

/* A change of rules */

static void adopt_current_policy(struct exchange *x)
{
    if (!x->owns_url && x->request) {
        x->url.path = arena_copy(&x->arena, x->url.path);
        x->request->target = arena_copy(&x->arena, x->request->target);
        x->request->authority = arena_copy(&x->arena, x->request->authority);
    }
    x->owns_url = true;
    policy_release(x->policy);
    x->policy = policy_hold(x->worker->policy);
    x->ruleset = policy_ruleset(x->policy, slice_of(x->tenant->ruleset));
}

/* A client can make its body last as long as it likes, so a request that is being held must not
 * keep the filters and the secret of an old policy. It goes on from the loop. */
static void restart_under_new_policy(struct exchange *x)
{
    chain_suspend(x);
    adopt_current_policy(x);
    x->stage = STAGE_ADMIT;
    if (check_still_allowed(x, decide(x)) == FAULT_NONE && chain_reopen(x) == FAULT_NONE)
        exchange_continue(x);
    else
        exchange_deny(x);
}

static bool has_same_kinds_of_rule(const struct decision *a, const struct decision *b)
{
    if (a->meter && b->meter &&
        (a->meter->meter->provider != b->meter->meter->provider ||
         a->meter->meter->prompts != b->meter->meter->prompts))
        return false;
    return !a->inject == !b->inject && !a->meter == !b->meter && !a->models == !b->models &&
           !a->git == !b->git && !a->mcp == !b->mcp && !a->graphql == !b->graphql &&
           !a->json == !b->json && !a->min_age == !b->min_age && a->block_count == b->block_count;
}

/* Its event names the rule that allowed it and the secrets that it was given. */
static const struct rule *copy_what_is_recorded(struct exchange *x)
{
    struct rule *rule = ARENA_NEW(&x->arena, struct rule, 1);
    if (rule)
        rule->text = arena_copy(&x->arena, x->decision.rule->text);
    for (size_t i = 0; i < x->secret_count; i++)
        x->secret_names[i] = arena_copy(&x->arena, slice_of(x->secret_names[i])).at;
    return rule;
}

/* Otherwise a sandbox could keep a whole policy in memory with each stream that it leaves open. A
 * request that is young enough to be sent again is left for the next reload. */
static void release_old_policy(struct exchange *x)
{
    const struct ruleset *ruleset = policy_ruleset(x->worker->policy, slice_of(x->tenant->ruleset));
    struct decision now;
    if (!(x->status || x->open_recorded) || !chain_can_replace_policy(x) ||
        check_rules(x, ruleset, &now) != ANSWER_ALLOW ||
        !has_same_kinds_of_rule(&x->decision, &now))
        return;
    now.rule = x->outlived_policy ? x->decision.rule : copy_what_is_recorded(x);
    now.learned = x->decision.learned;
    overlay_hold(now.overlay);
    overlay_release(x->decision.overlay);
    x->decision = now;
    x->outlived_policy = true;
    const struct policy *old = policy_hold(x->policy);
    adopt_current_policy(x);
    chain_policy_replaced(x);
    policy_release(old);
}

/* What an origin has already seen stays on record as allowed. */
static void abort_as_forbidden(struct exchange *x)
{
    if (!x->sent)
        x->verdict = VERDICT_DENY;
    exchange_abort(x);
}

/* Ends one that waits for approval if its client has closed, and says whether it did. A close
 * cannot be told from a half-close, and nobody should approve a client that has left. */
static bool withdraw_if_closed(struct exchange *x)
{
    if (x->stage != STAGE_DECIDE || !x->ops->client_closed(x))
        return false;
    exchange_refuse(x, FAULT_CLIENT_GONE,
                    "the client closed its connection while this waited for approval");
    exchange_abort(x);
    return true;
}

void exchange_rejudge(struct exchange *x)
{
    if (x->stage == STAGE_DISCARDING || withdraw_if_closed(x))
        return;
    x->rejudged = true;
    if (x->stage == STAGE_DECIDE) {
        adopt_current_policy(x);
        exchange_start(x);
    } else if (check_again(x) != FAULT_NONE) {
        abort_as_forbidden(x);
    } else if (x->stage == STAGE_HOLD && predates_reload(x)) {
        restart_under_new_policy(x);
    } else if (x->stage == STAGE_RELAYING && predates_reload(x)) {
        release_old_policy(x);
    }
}

/* Timeouts */

static void refuse_as_idle(struct exchange *x, double idle_s)
{
    if (x->stage == STAGE_DECIDE) {
        approval_end(x, "timeout");
        exchange_refuse(x, FAULT_NOT_APPROVED,
                        "this needs approval, and nobody answered in %g seconds", idle_s);
        exchange_hint(x, "answer in `yett watch`, or raise gateway.approvals.timeout");
        return;
    }
    exchange_refuse(x, x->stage == STAGE_HOLD ? FAULT_CLIENT_TIMEOUT : FAULT_ORIGIN_TIMEOUT,
                    "nothing moved for %.1f seconds", idle_s);
    exchange_hint(x, "raise gateway.timeouts.idle if so long a silence is normal");
}

void exchange_check_age(struct exchange *x, int64_t now_us)
{
    int64_t idle_ms = x->worker->policy->gateway.timeouts.idle_ms;
    if (withdraw_if_closed(x))
        return;
    if (x->active)
        x->active_us = now_us;
    x->active = false;
    /* A slow body must not earn a refusal a line of its own, outside the flood allowance. */
    if (!x->open_recorded && x->stage != STAGE_DISCARDING && x->stage != STAGE_DECIDE &&
        now_us - x->started_us >= RECORD_OPEN_AFTER_US) {
        x->open_recorded = true;
        record_open(x);
    }
    if (x->stage == STAGE_DISCARDING && !x->reply.after_upload)
        idle_ms = REFUSAL_WAIT_MS;
    if (x->stage == STAGE_DECIDE) {
        idle_ms = x->worker->policy->gateway.approvals.timeout_ms;
        x->active_us = x->started_us;
    }
    /* A dial has a timeout of its own. */
    if (x->stage == STAGE_CONNECTING || (now_us - x->active_us) / 1000 < idle_ms)
        return;
    if (x->stage != STAGE_DISCARDING)
        refuse_as_idle(x, (double)idle_ms / 1000);
    exchange_abort(x);
}
