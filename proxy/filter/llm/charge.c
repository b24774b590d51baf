#include "proxy/filter/llm/charge.h"

#define MAX_CHARGE_NANO_USD 1e18

static uint64_t tokens_in(uint64_t bytes)
{
    return (bytes + ESTIMATE_BYTES_A_TOKEN - 1) / ESTIMATE_BYTES_A_TOKEN;
}

struct token_usage charge_estimate(const struct usage_reader *reply, const struct call_facts *facts)
{
    struct token_usage usage = reply->usage;
    if (reply->certainty == USAGE_FINAL)
        return usage;
    if (reply->certainty == USAGE_UNKNOWN)
        usage.input = LESSER(tokens_in(facts->request_bytes), ESTIMATE_MAX_INPUT_TOKENS);
    if (!facts->has_output)
        return usage;
    uint64_t seconds = (uint64_t)facts->duration_ms / 1000;
    uint64_t likely = ESTIMATE_OUTPUT_TOKENS + ESTIMATE_OUTPUT_TOKENS_A_SECOND * seconds;
    if (facts->max_output_tokens)
        likely = LESSER(likely, facts->max_output_tokens);
    usage.output = GREATER(usage.output, GREATER(likely, reply->events));
    return usage;
}

uint64_t charge_nano_usd(const struct token_usage *usage, const struct price *price)
{
    uint64_t fresh = usage->input - usage->cached - usage->cache_write;
    double millionths = (double)fresh * price->input + (double)usage->cached * price->cached +
                        (double)(usage->cache_write - usage->cache_write_1h) * price->cache_write +
                        (double)usage->cache_write_1h * price->cache_write_1h +
                        (double)usage->output * price->output;
    return (uint64_t)LESSER(millionths * (NANO_USD / 1e6) + 0.5, MAX_CHARGE_NANO_USD);
}

/* Without a final -YYYYMMDD, which names a snapshot of the model. */
static struct slice without_date(struct slice model)
{
    enum { DATE_BYTES = 9 };
    struct slice name = slice_first(model, model.len - LESSER(model.len, DATE_BYTES));
    struct slice date = slice_after(model, name.len);
    uint64_t number;
    return slice_take_prefix(&date, SLICE("-")) && slice_to_u64(date, &number) ? name : model;
}

static const struct price *step_price(const struct call_prices *prices, struct slice model)
{
    if (!model.len || slice_equal(without_date(model), prices->main_model))
        return prices->main;
    const struct price *price = price_find(prices->all, model);
    price = price ? price : price_find(prices->all, without_date(model));
    return price ? price : prices->main;
}

static void subtract(uint64_t *from, uint64_t count)
{
    *from -= LESSER(*from, count);
}

uint64_t charge_steps_nano_usd(const struct token_usage *usage, const struct usage_reader *reply,
                               const struct call_prices *prices)
{
    struct token_usage rest = *usage;
    uint64_t sum = 0;
    for (size_t i = 0; i < reply->step_count; i++) {
        const struct price *price = step_price(prices, model_name_slice(&reply->steps[i].model));
        struct token_usage step = reply->steps[i].usage;
        token_usage_clamp(&step);
        sum += charge_nano_usd(&step, price);
        subtract(&rest.input, step.input);
        subtract(&rest.cached, step.cached);
        subtract(&rest.cache_write, step.cache_write);
        subtract(&rest.cache_write_1h, step.cache_write_1h);
        subtract(&rest.output, step.output);
    }
    token_usage_clamp(&rest);
    sum += charge_nano_usd(&rest, prices->main);
    return LESSER(sum, (uint64_t)MAX_CHARGE_NANO_USD);
}
