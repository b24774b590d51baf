/* The parts of a policy that limit what an allowed request may do: `rate`, `budget`, `prices`,
 * `meter`, `models`, `git`, `mcp` and `block`. Each reader leaves its output alone for a NULL node.
 * What it makes lives as long as the policy, and never changes. */
#pragma once

#include "policy/node.h"

#define BUDGET_UNLIMITED UINT64_MAX

enum {
    NANO_USD = 1000000000,      /* Money is counted in billionths of a dollar. */
    GOVERNED_NAME_BYTES = 1024, /* Of a model, a tool or a ref. No list has a longer one. */
};

struct rate_spec {
    uint64_t count;
    int64_t period_ms;
};

enum budget_item { BUDGET_REQUESTS, BUDGET_UPLOAD, BUDGET_TOKENS, BUDGET_USD, BUDGET_ITEMS };

struct budget_spec {
    uint64_t limits[BUDGET_ITEMS]; /* Requests, bytes, tokens and NANO_USD; or BUDGET_UNLIMITED. */
    int64_t period_ms;             /* 0 for the sandbox's whole life. */
};

/* Dollars for a million tokens. */
struct price {
    struct slice model; /* May hold `*`. */
    double input, cached, cache_write, cache_write_1h, output;
};

struct price_specs {
    const struct price *prices;
    size_t count;
};

enum provider {
    PROVIDER_OPENAI,
    PROVIDER_ANTHROPIC,
    PROVIDER_GEMINI,
    PROVIDER_AZURE,
    PROVIDER_BEDROCK,
    PROVIDER_COHERE,
    PROVIDER_DEEPSEEK,
    PROVIDER_GROQ,
    PROVIDER_MISTRAL,
    PROVIDER_OLLAMA,
    PROVIDER_OPENROUTER,
    PROVIDER_VERTEX,
    PROVIDER_VOYAGE,
    PROVIDER_XAI,
};

struct meter_spec {
    enum provider provider;
    bool prompts;                    /* Events hold the prompt and the completion. */
    const struct block_spec *masked; /* With `prompts`: what is left out of them. */
};

/* Patterns in which `*` is any run of characters. */
struct name_list {
    const struct slice *patterns;
    size_t count;
};

struct models_spec {
    struct name_list models;
};

/* In a ref, `*` stays between two slashes and `**` crosses them. */
struct git_spec {
    struct name_list push, delete;
};

struct mcp_spec {
    struct name_list tools;
};

struct block_pattern {
    struct slice name; /* Safe to record: never text that the pattern would match. */
    const struct pcre2_real_code_8 *code;
};

struct block_spec {
    const struct block_pattern *patterns;
    size_t count;
};

MUST_USE bool rate_spec_read(struct reader *, const struct node *, const struct rate_spec **);
MUST_USE bool budget_spec_read(struct reader *, const struct node *, const struct budget_spec **);
MUST_USE bool price_specs_read(struct reader *, const struct node *, const struct price_specs **);
MUST_USE bool meter_spec_read(struct reader *, const struct node *, const struct meter_spec **);
MUST_USE bool models_spec_read(struct reader *, const struct node *, const struct models_spec **);
MUST_USE bool git_spec_read(struct reader *, const struct node *, const struct git_spec **);
MUST_USE bool mcp_spec_read(struct reader *, const struct node *, const struct mcp_spec **);
MUST_USE bool block_spec_read(struct reader *, const struct node *, const struct block_spec **);
/* All the ready-made patterns. `at` is for an error. */
MUST_USE bool block_spec_ready_made(struct reader *, const struct node *at,
                                    const struct block_spec **);

const char *budget_item_name(enum budget_item item); /* Its key in a policy. */
const char *provider_name(enum provider provider);

/* The entry of exactly that name, else the first whose pattern matches. `prices` may be NULL. */
const struct price *price_find(const struct price_specs *prices, struct slice model);
bool name_list_has(const struct name_list *list, struct slice name);
bool name_list_has_ref(const struct name_list *list, struct slice ref);

/* Whether any ref may be pushed or deleted. */
static inline bool git_spec_writes(const struct git_spec *git)
{
    return git->push.count || git->delete.count;
}

/* Whether it limits tokens or money. `budget` may be NULL. */
static inline bool budget_limits_tokens(const struct budget_spec *budget)
{
    return budget && (budget->limits[BUDGET_TOKENS] != BUDGET_UNLIMITED ||
                      budget->limits[BUDGET_USD] != BUDGET_UNLIMITED);
}
