#include "policy/spec/govern.h"

/* Far above any real figure, and low enough that sums cannot overflow. */
#define MAX_AMOUNT 1000000000000000000U
#define MAX_DOLLARS 1e9

static const char *const provider_names[] = {
    "openai",  "anthropic", "gemini",     "azure",  "bedrock", "cohere", "deepseek", "groq",
    "mistral", "ollama",    "openrouter", "vertex", "voyage",  "xai",    NULL};
static const char *const budget_keys[] = {"requests", "upload", "tokens", "usd", "per", NULL};

const char *budget_item_name(enum budget_item item)
{
    return budget_keys[item];
}

const char *provider_name(enum provider provider)
{
    return provider_names[provider];
}

/* Keeps the set of lengths of the name that the pattern so far can match, so that the cost is the
 * product of the two lengths whatever the name. One `*` does not pass `fence`. */
static bool name_pattern_matches(struct slice pattern, struct slice name, int separator)
{
    if (name.len > GOVERNED_NAME_BYTES)
        return false;
    if (!slice_has_byte(pattern, '*'))
        return slice_equal(pattern, name);
    bool reached[GOVERNED_NAME_BYTES + 1] = {true};
    while (pattern.len) {
        bool crosses = slice_take_prefix(&pattern, SLICE("**"));
        if (crosses || slice_take_prefix(&pattern, SLICE("*"))) {
            for (size_t i = 0; i < name.len; i++)
                reached[i + 1] |= reached[i] && (crosses || (unsigned char)name.at[i] != separator);
            continue;
        }
        for (size_t i = name.len; i > 0; i--)
            reached[i] = reached[i - 1] && name.at[i - 1] == pattern.at[0];
        reached[0] = false;
        pattern = slice_after(pattern, 1);
    }
    return reached[name.len];
}

static bool list_matches(const struct name_list *list, struct slice name, int separator)
{
    for (size_t i = 0; i < list->count; i++)
        if (name_pattern_matches(list->patterns[i], name, separator))
            return true;
    return false;
}

bool name_list_has(const struct name_list *list, struct slice name)
{
    return list_matches(list, name, EOF);
}

bool name_list_has_ref(const struct name_list *list, struct slice ref)
{
    return list_matches(list, ref, '/');
}

const struct price *price_find(const struct price_specs *prices, struct slice model)
{
    const struct price *first_match = NULL;
    for (size_t i = 0; prices && i < prices->count; i++) {
        const struct price *price = &prices->prices[i];
        if (slice_equal(price->model, model))
            return price;
        if (!first_match && name_pattern_matches(price->model, model, EOF))
            first_match = price;
    }
    return first_match;
}

bool rate_spec_read(struct reader *reader, const struct node *node, const struct rate_spec **out)
{
    if (!node)
        return true;
    struct rate_spec *rate = READER_NEW(reader, struct rate_spec, 1);
    *out = rate;
    return rate && read_rate(reader, node, &rate->count, &rate->period_ms);
}

static bool read_dollars(struct reader *reader, const struct node *node, double *dollars)
{
    if (!read_decimal(reader, node, dollars))
        return false;
    return *dollars <= MAX_DOLLARS ||
           node_error(reader, node, "this amount is too large; the most is %.0f", MAX_DOLLARS);
}

bool budget_spec_read(struct reader *reader, const struct node *node,
                      const struct budget_spec **out)
{
    if (!node)
        return true;
    struct budget_spec *budget = READER_NEW(reader, struct budget_spec, 1);
    if (!budget || !read_map(reader, node, budget_keys))
        return false;
    uint64_t *limits = budget->limits;
    bool limits_something = false;
    for (size_t item = 0; item < BUDGET_ITEMS; item++) {
        limits[item] = BUDGET_UNLIMITED;
        limits_something |= node_get(node, budget_keys[item]) != NULL;
    }
    double dollars = 0;
    if (!read_number(reader, node_get(node, "requests"), 0, MAX_AMOUNT, &limits[BUDGET_REQUESTS]) ||
        !read_size(reader, node_get(node, "upload"), &limits[BUDGET_UPLOAD]) ||
        !read_number(reader, node_get(node, "tokens"), 0, MAX_AMOUNT, &limits[BUDGET_TOKENS]) ||
        !read_dollars(reader, node_get(node, "usd"), &dollars) ||
        !read_duration(reader, node_get(node, "per"), &budget->period_ms))
        return false;
    if (node_get(node, "usd"))
        limits[BUDGET_USD] = (uint64_t)(dollars * NANO_USD + 0.5);
    if (budget->period_ms && !limits_something)
        return node_error(reader, node,
                          "this budget limits nothing; add requests, upload, tokens or usd");
    if (limits_something)
        *out = budget;
    return true;
}

static bool read_price(struct reader *reader, const struct node *node, struct price *price)
{
    const struct node *input;
    if (!read_map(reader, node,
                  NAMES("input", "cached", "cache_write", "cache_write_1h", "output")) ||
        !read_required(reader, node, "input", &input) ||
        !read_dollars(reader, input, &price->input))
        return false;
    /* What is left out costs as much as input, never nothing. */
    price->cached = price->cache_write = price->output = price->input;
    if (!read_dollars(reader, node_get(node, "cache_write"), &price->cache_write))
        return false;
    price->cache_write_1h = price->cache_write;
    return read_dollars(reader, node_get(node, "cached"), &price->cached) &&
           read_dollars(reader, node_get(node, "cache_write_1h"), &price->cache_write_1h) &&
           read_dollars(reader, node_get(node, "output"), &price->output);
}

bool price_specs_read(struct reader *reader, const struct node *node,
                      const struct price_specs **out)
{
    if (!node)
        return true;
    if (!read_map(reader, node, NULL))
        return false;
    struct price_specs *specs = READER_NEW(reader, struct price_specs, 1);
    struct price *prices = READER_NEW(reader, struct price, node->count + 1);
    if (!specs || !prices)
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!read_text(reader, node_key(node, i), &prices[i].model) ||
            !read_price(reader, node_value(node, i), &prices[i]))
            return false;
    *specs = (struct price_specs){prices, node->count};
    *out = specs;
    return true;
}

bool meter_spec_read(struct reader *reader, const struct node *node, const struct meter_spec **out)
{
    if (!node)
        return true;
    struct meter_spec *meter = READER_NEW(reader, struct meter_spec, 1);
    if (!meter)
        return false;
    const struct node *name = node;
    if (node->kind == NODE_MAP && !(read_map(reader, node, NAMES("provider", "prompts")) &&
                                    read_required(reader, node, "provider", &name) &&
                                    read_bool(reader, node_get(node, "prompts"), &meter->prompts)))
        return false;
    unsigned provider = 0;
    if (!read_choice(reader, name, provider_names, &provider))
        return false;
    meter->provider = (enum provider)provider;
    *out = meter;
    return !meter->prompts || block_spec_ready_made(reader, node, &meter->masked);
}

static bool read_names(struct reader *reader, const struct node *node, struct name_list *list)
{
    return read_texts(reader, node, &list->patterns, &list->count);
}

bool models_spec_read(struct reader *reader, const struct node *node,
                      const struct models_spec **out)
{
    if (!node)
        return true;
    struct models_spec *models = READER_NEW(reader, struct models_spec, 1);
    *out = models;
    return models && read_names(reader, node, &models->models);
}

static bool read_refs(struct reader *reader, const struct node *node, struct name_list *list)
{
    if (!read_names(reader, node, list))
        return false;
    for (size_t i = 0; i < list->count; i++) {
        struct slice ref = list->patterns[i];
        if (!slice_starts(ref, SLICE("refs/")) && !slice_starts(ref, SLICE("**")))
            return node_error(reader, node_list_item(node, i),
                              "'%s' is not a full ref; for a branch, write refs/heads/%s", ref.at,
                              ref.at);
    }
    return true;
}

bool git_spec_read(struct reader *reader, const struct node *node, const struct git_spec **out)
{
    if (!node)
        return true;
    struct git_spec *git = READER_NEW(reader, struct git_spec, 1);
    *out = git;
    if (!git)
        return false;
    if (node->kind == NODE_TEXT)
        return slice_equal_nocase(node->text, SLICE("read")) ||
               slice_equal_nocase(node->text, SLICE("true")) ||
               node_error(reader, node,
                          "write `git: read` for clone and fetch, or `git: {push: [REF, ...]}`");
    return read_map(reader, node, NAMES("push", "delete")) &&
           read_refs(reader, node_get(node, "push"), &git->push) &&
           read_refs(reader, node_get(node, "delete"), &git->delete);
}

bool mcp_spec_read(struct reader *reader, const struct node *node, const struct mcp_spec **out)
{
    if (!node)
        return true;
    struct mcp_spec *mcp = READER_NEW(reader, struct mcp_spec, 1);
    *out = mcp;
    if (!mcp || !read_map(reader, node, NAMES("tools")))
        return false;
    if (!node_find_key(node, "tools"))
        return node_error(reader, node,
                          "`mcp` needs `tools`: list those that may be called, or \"*\" for all");
    return read_names(reader, node_get(node, "tools"), &mcp->tools);
}
