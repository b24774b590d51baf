/* What a call to a model costs, whether or not its reply said. */
#pragma once

#include "policy/spec/govern.h"
#include "proxy/filter/llm/token_usage.h"

enum {
    ESTIMATE_BYTES_A_TOKEN = 4,
    ESTIMATE_MAX_INPUT_TOKENS = 1000000,
    ESTIMATE_OUTPUT_TOKENS = 4096,
    ESTIMATE_OUTPUT_TOKENS_A_SECOND = 200,
};

struct call_facts {
    uint64_t request_bytes;
    uint64_t max_output_tokens; /* 0 if the request states none. */
    bool has_output;
    int64_t duration_ms;
};

/* The reply's own counts as far as they are final, and an estimate for the rest. It errs upward:
 * a model goes on reasoning, unseen, for a client that has stopped listening. */
struct token_usage charge_estimate(const struct usage_reader *reply,
                                   const struct call_facts *facts);

uint64_t charge_nano_usd(const struct token_usage *usage, const struct price *price);

struct call_prices {
    const struct price_specs *all;
    const struct price *main; /* Of the model that was asked for. */
    struct slice main_model;
};

/* Each of the reply's steps at the price of its own model, and the rest of `usage` at the main. */
uint64_t charge_steps_nano_usd(const struct token_usage *usage, const struct usage_reader *reply,
                               const struct call_prices *prices);
