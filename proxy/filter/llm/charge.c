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
                        (double)usage->cache_write * price->cache_write +
                        (double)usage->output * price->output;
    return (uint64_t)LESSER(millionths * (NANO_USD / 1e6) + 0.5, MAX_CHARGE_NANO_USD);
}
