#include "proxy/filter/llm/reservation.h"

#include "base/clock.h"
#include "proxy/filter/filters.h"
#include "tenant/ledger.h"

/* Of one call, so that a sandbox's sum cannot overflow. In billionths of a dollar it is $17,000. */
#define MAX_RESERVED (UINT64_C(1) << 44)

static void refuse(struct exchange *x, const struct claim *claim)
{
    /* It was counted as a request when it was admitted, and is never sent. */
    ledger_charge(x->tenant, claim->budget, (int64_t[BUDGET_ITEMS]){[BUDGET_REQUESTS] = -1},
                  clock_ms());
    if (claim->fault != FAULT_NONE) {
        limits_refuse(x, claim);
        return;
    }
    exchange_refuse(x, FAULT_BUDGET, "calls in flight may spend the rest of this sandbox's budget");
    exchange_hint(x, "try again when they have ended, or state a lower maximum of output tokens");
    x->reply.retry_after_s = 1;
}

enum step reservation_retry(struct reservation *reservation, struct exchange *x)
{
    struct claim claim = {x->tenant, .budget = x->ruleset->budget};
    int64_t now_ms = clock_ms(), waited_ms = now_ms - reservation->since_ms;
    timer_stop(&reservation->poll);
    if (ledger_reserve(&claim, reservation->amounts, now_ms)) {
        reservation->phase = RESERVATION_HELD;
        return STEP_NEXT;
    }
    if (claim.fault != FAULT_NONE || waited_ms >= RESERVATION_WAIT_MS) {
        refuse(x, &claim);
        return STEP_STOP;
    }
    timer_start(&reservation->poll,
                LESSER(RESERVATION_FIRST_POLL_MS + waited_ms / 4, RESERVATION_LAST_POLL_MS));
    return STEP_WAIT;
}

static void on_poll(void *x)
{
    exchange_continue(x);
}

enum step reservation_take(struct reservation *reservation, struct exchange *x,
                           const struct call_facts *facts, const struct price *price)
{
    /* No token of text is shorter than a byte. */
    uint64_t input = facts->request_bytes ? facts->request_bytes : ESTIMATE_MAX_INPUT_TOKENS;
    uint64_t output = !facts->has_output         ? 0
                      : facts->max_output_tokens ? LESSER(facts->max_output_tokens, MAX_RESERVED)
                                                 : RESERVED_OUTPUT_TOKENS;
    *reservation = (struct reservation){RESERVATION_WAITING,
                                        {[BUDGET_TOKENS] = LESSER(input + output, MAX_RESERVED)},
                                        .since_ms = clock_ms()};
    if (price) {
        struct price highest = {
            .output = price->output,
            .input = GREATER(price->input, GREATER(price->cache_write, price->cache_write_1h))};
        struct token_usage usage = {.input = input, .output = output};
        reservation->amounts[BUDGET_USD] = LESSER(charge_nano_usd(&usage, &highest), MAX_RESERVED);
    }
    timer_init(&reservation->poll, x->worker->loop, on_poll, x);
    return reservation_retry(reservation, x);
}

void reservation_release(struct reservation *reservation, struct exchange *x)
{
    if (reservation->phase == RESERVATION_HELD)
        ledger_release(x->tenant, reservation->amounts);
    else if (reservation->phase == RESERVATION_WAITING)
        timer_stop(&reservation->poll);
    reservation->phase = RESERVATION_NONE;
}
