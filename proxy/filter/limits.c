/* `rate` and `budget`: claims a request's share before it is sent, and counts its upload. Tokens
 * and money are charged by the llm filter. */
#include "base/clock.h"
#include "proxy/filter/filters.h"
#include "proxy/filter/llm/route.h"
#include "proxy/filter/request.h"
#include "tenant/ledger.h"

#include <inttypes.h>

enum claim_phase {
    CLAIM_UNASKED,
    CLAIM_AT_STORE, /* `store` holds the claim. */
    CLAIM_ANSWERED,
};

struct limits {
    struct exchange *x;
    struct claim claim;
    struct budget_spec budget; /* The claim's: a copy, since the policy may be freed first. */
    struct ledger_store *store;
    enum claim_phase phase;
    bool granted;
};

static void on_answer(struct claim *claim)
{
    struct limits *limits = CONTAINER_OF(claim, struct limits, claim);
    limits->phase = CLAIM_ANSWERED;
    exchange_continue(limits->x);
}

static void *limits_open(struct exchange *x)
{
    const struct budget_spec *budget = x->ruleset->budget;
    struct limits *limits =
        budget || x->decision.rate_count ? ARENA_NEW(&x->arena, struct limits, 1) : NULL;
    if (!limits)
        return NULL;
    limits->x = x;
    if (budget)
        limits->budget = *budget;
    limits->claim = (struct claim){
        .tenant = x->tenant,
        .rates = x->decision.rates,
        .rate_count = x->decision.rate_count,
        .budget = budget ? &limits->budget : NULL,
        .upload = x->request && x->request->body == BODY_SIZED ? x->request->length : 0,
        .may_upload = !x->request || request_has_body(x->request),
        .spends_tokens = x->request && x->decision.meter && budget_limits_tokens(budget) &&
                         llm_route_spends(llm_route(x->request, &x->url, &x->arena)),
        .answered = on_answer,
    };
    return limits;
}

static enum fault refuse_rate(struct exchange *x, const struct claim *claim)
{
    const struct rate_spec *rate = claim->rate->rate;
    exchange_refuse(x, FAULT_RATE, "the rule '%s' permits %" PRIu64 " requests in %g s",
                    claim->rate->text.at, rate->count, (double)rate->period_ms / 1000);
    return exchange_hint(x, "try again in %" PRIu64 " s, or raise the rule's `rate`",
                         x->reply.retry_after_s);
}

static enum fault refuse_budget(struct exchange *x, const struct claim *claim)
{
    const char *item = budget_item_name(claim->item);
    uint64_t limit = claim->budget->limits[claim->item];
    if (claim->item == BUDGET_USD)
        exchange_refuse(x, FAULT_BUDGET, "this sandbox has spent its budget of %.9g usd",
                        (double)limit / NANO_USD);
    else if (claim->item == BUDGET_UPLOAD)
        exchange_refuse(x, FAULT_BUDGET,
                        "this would pass the sandbox's upload budget of %" PRIu64 " bytes", limit);
    else
        exchange_refuse(x, FAULT_BUDGET, "this sandbox has spent its budget of %" PRIu64 " %s",
                        limit, item);
    if (x->reply.retry_after_s)
        return exchange_hint(x, "the budget starts afresh in %" PRIu64 " s; or raise `budget.%s`",
                             x->reply.retry_after_s, item);
    return exchange_hint(x, "waiting will not help; raise `budget.%s` in the policy", item);
}

enum fault limits_refuse(struct exchange *x, const struct claim *claim)
{
    enum { SDK_LONGEST_WAIT_S = 60 };
    x->reply.retry_after_s = (uint64_t)(claim->retry_ms + 999) / 1000;
    /* Otherwise the OpenAI and Anthropic SDKs retry a 429 soon, whatever Retry-After says. */
    if (fault_status(claim->fault) == 429 &&
        (!x->reply.retry_after_s || x->reply.retry_after_s > SDK_LONGEST_WAIT_S))
        http_field_add(&x->reply.fields, &x->arena, SLICE("x-should-retry"), SLICE("false"));
    if (claim->fault == FAULT_RATE)
        return refuse_rate(x, claim);
    if (claim->fault == FAULT_BUDGET)
        return refuse_budget(x, claim);
    if (claim->fault != FAULT_STORE)
        return exchange_out_of_memory(x);
    exchange_refuse(x, FAULT_STORE, "the store that counts rates and budgets is out of reach");
    return exchange_hint(x, "try again shortly; `store.on_error: allow` would let it pass");
}

static enum step limits_admit(void *state, struct exchange *x)
{
    struct limits *limits = state;
    if (limits->phase == CLAIM_UNASKED) {
        struct ledger_store *store = limits->store = ledger_store_for(x->tenant);
        limits->phase = CLAIM_ANSWERED;
        if (!store)
            ledger_claim(&limits->claim, clock_ms());
        else if (!store->claim(store, &limits->claim))
            limits->phase = CLAIM_AT_STORE;
    }
    if (limits->phase == CLAIM_AT_STORE)
        return STEP_WAIT;
    limits->granted = limits->claim.fault == FAULT_NONE;
    if (limits->granted)
        return STEP_NEXT;
    limits_refuse(x, &limits->claim);
    return STEP_STOP;
}

static enum fault limits_upload(void *state, struct exchange *x, size_t count)
{
    struct claim *claim = &((struct limits *)state)->claim;
    if (!count || !claim->budget || ledger_take_upload(claim, count, clock_ms()))
        return FAULT_NONE;
    return limits_refuse(x, claim);
}

static enum fault limits_request_data(void *state, struct exchange *x, struct slice *bytes,
                                      UNUSED bool last)
{
    return limits_upload(state, x, bytes->len);
}

/* A request that the policy goes on to refuse costs none of the budget, unless searching or
 * decompressing its body was what it took to find that out. */
static bool is_refunded(const struct exchange *x)
{
    enum fault fault = x->reply.fault;
    return !x->sent && fault != FAULT_NONE && fault_status(fault) == 403 &&
           fault != FAULT_BLOCKED && !(x->request && request_is_compressed(x->request));
}

static void limits_close(void *state, struct exchange *x)
{
    struct limits *limits = state;
    if (limits->phase == CLAIM_AT_STORE)
        limits->store->cancel(limits->store, &limits->claim);
    if (limits->granted && limits->claim.budget && is_refunded(x))
        ledger_charge(x->tenant, limits->claim.budget,
                      (int64_t[BUDGET_ITEMS]){[BUDGET_REQUESTS] = -1}, clock_ms());
}

const struct filter limits_filter = {
    .open = limits_open,
    .admit = limits_admit,
    .request_data = limits_request_data,
    .tunnel_upload = limits_upload,
    .close = limits_close,
    .survives_reload = true,
    .policy_replaced = filter_keeps_no_policy,
};
