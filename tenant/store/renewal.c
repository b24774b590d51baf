#include "tenant/store/renewal.h"

#include "base/clock.h"

/* A sandbox that ends when idle has its end put off by every use. The store is told once the end
 * has moved by this share of `idle`, or when the end that it knows is this near. */
enum { IDLE_SHARE = 8, NEAR_END_MS = 30 * 1000 };

int64_t tenant_life_left_ms(const struct tenant *tenant)
{
    int64_t expires_wall_ms = tenant->expires_wall_ms;
    if (tenant->in_fleet)
        return FLEET_BUDGET_DAYS * INT64_C(24 * 60 * 60 * 1000);
    return expires_wall_ms ? GREATER(expires_wall_ms - clock_wall_ms(), 1) : tenant->idle_ms;
}

/* On the wall clock for a token, and on the steady clock for the others. */
static int64_t end_of(const struct tenant *tenant, int64_t now_ms)
{
    if (tenant->expires_wall_ms)
        return tenant->expires_wall_ms;
    /* One that is in use may stay so until the next sweep, which may be late. */
    return tenant->idle_ms +
           (tenant->references > 1 ? now_ms + 2 * (int64_t)RENEWAL_SWEEP_MS : tenant->used_ms);
}

static bool is_due(const struct renewal *renewal, const struct tenant *tenant, int64_t end_ms,
                   int64_t now_ms)
{
    int64_t known_ms = tenant->store_renewal.end_ms;
    if (tenant->store_renewal.epoch != renewal->epoch)
        return true;
    return end_ms > known_ms &&
           (end_ms - known_ms >= tenant->idle_ms / IDLE_SHARE || known_ms - now_ms < NEAR_END_MS);
}

static void on_renewed(struct script_call *call, UNUSED const struct script_answer *answer)
{
    free(call);
}

/* It takes no reference to the tenant, since releasing one counts as a use. */
static void renew_if_due(void *context, struct tenant *tenant)
{
    struct renewal *renewal = context;
    if (!ledger_store_for(tenant) || (!tenant->expires_wall_ms && !tenant->idle_ms) ||
        renewal->sent == RENEWALS_A_SWEEP)
        return;
    int64_t now_ms = clock_ms(), end_ms = end_of(tenant, now_ms);
    if (!is_due(renewal, tenant, end_ms, now_ms))
        return;
    const struct ruleset *ruleset = policy_ruleset(renewal->policy, slice_of(tenant->ruleset));
    if (ruleset && ruleset->budget && !ruleset->budget->period_ms) {
        struct script_arguments arguments = {&(struct claim){tenant, .budget = ruleset->budget},
                                             .life_ms = tenant->expires_wall_ms
                                                            ? tenant_life_left_ms(tenant)
                                                            : GREATER(end_ms - now_ms, 1)};
        struct script_call *call = malloc(sizeof *call);
        if (call)
            call->done = on_renewed;
        if (!call || !claim_script_call(renewal->script, call, &arguments)) {
            free(call);
            renewal->sent = RENEWALS_A_SWEEP;
            return;
        }
        renewal->sent++;
    }
    tenant->store_renewal.end_ms = end_ms;
    tenant->store_renewal.epoch = renewal->epoch;
}

static void sweep(void *owner)
{
    struct renewal *renewal = owner;
    renewal->sent = 0;
    tenants_each(renewal->tenants, renew_if_due, renewal);
    timer_start(&renewal->timer, RENEWAL_SWEEP_MS);
}

void renewal_repeat_all(struct renewal *renewal)
{
    /* Tenants outlive a store that a reload removes, so no number is used twice. */
    static atomic_uint_fast64_t last_epoch;
    renewal->epoch = ++last_epoch;
}

void renewal_start(struct renewal *renewal, struct loop *loop, struct claim_script *script,
                   struct tenants *tenants, const struct policy *policy)
{
    if (!renewal->script) {
        timer_init(&renewal->timer, loop, sweep, renewal);
        timer_start(&renewal->timer, RENEWAL_SWEEP_MS);
    }
    renewal->script = script;
    renewal->tenants = tenants;
    renewal->policy = policy;
    renewal_repeat_all(renewal);
}

void renewal_stop(struct renewal *renewal)
{
    if (renewal->script)
        timer_stop(&renewal->timer);
    renewal->script = NULL;
}
