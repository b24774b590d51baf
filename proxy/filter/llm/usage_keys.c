#include "proxy/filter/llm/usage_keys.h"

/* Counts */

static const struct json_watch input_details[] = {
    {SLICE_INIT("cached_tokens"), KEY_CACHED_WITHIN},
    {SLICE_INIT("cache_write_tokens"), KEY_WRITTEN_WITHIN},
    {{0}},
};

static const struct json_watch cache_creation[] = {
    {SLICE_INIT("ephemeral_1h_input_tokens"), KEY_WRITTEN_1H},
    {{0}},
};

static const struct json_watch step_cache_creation[] = {
    {SLICE_INIT("ephemeral_1h_input_tokens"), KEY_STEP_WRITTEN_1H},
    {{0}},
};

static const struct json_watch step[] = {
    {SLICE_INIT("model"), KEY_STEP_MODEL},
    {SLICE_INIT("input_tokens"), KEY_STEP_INPUT},
    {SLICE_INIT("cache_read_input_tokens"), KEY_STEP_CACHED},
    {SLICE_INIT("cache_creation_input_tokens"), KEY_STEP_WRITTEN},
    {SLICE_INIT("cache_creation"), KEY_OTHER, step_cache_creation},
    {SLICE_INIT("output_tokens"), KEY_STEP_OUTPUT},
    {{0}},
};

static const struct json_watch cache_entry[] = {
    {SLICE_INIT("ttl"), KEY_CACHE_TTL},
    {SLICE_INIT("inputTokens"), KEY_CACHE_TOKENS},
    {{0}},
};

static const struct json_watch billed_units[] = {
    {SLICE_INIT("input_tokens"), KEY_BILLED_INPUT},
    {SLICE_INIT("image_tokens"), KEY_BILLED_IMAGE},
    {SLICE_INIT("output_tokens"), KEY_OUTPUT},
    {SLICE_INIT("search_units"), KEY_COMPLETE},
    {{0}},
};

static const struct json_watch counts[] = {
    /* OpenAI, and the servers that imitate it */
    {SLICE_INIT("prompt_tokens"), KEY_PROMPT},
    {SLICE_INIT("completion_tokens"), KEY_OUTPUT},
    {SLICE_INIT("input_tokens"), KEY_INPUT},
    {SLICE_INIT("output_tokens"), KEY_OUTPUT},
    {SLICE_INIT("total_tokens"), KEY_TOTAL},
    {SLICE_INIT("prompt_tokens_details"), KEY_OTHER, input_details},
    {SLICE_INIT("input_tokens_details"), KEY_OTHER, input_details},
    {SLICE_INIT("input_token_details"), KEY_OTHER, input_details}, /* Realtime */
    {SLICE_INIT("prompt_cache_hit_tokens"), KEY_CACHED_WITHIN},    /* DeepSeek */
    {SLICE_INIT("num_cached_tokens"), KEY_CACHED_WITHIN},          /* Mistral */
    {SLICE_INIT("cached_tokens"), KEY_CACHED_WITHIN},              /* Moonshot, Together */
    /* Anthropic */
    {SLICE_INIT("cache_read_input_tokens"), KEY_CACHED_BESIDE},
    {SLICE_INIT("cache_creation_input_tokens"), KEY_WRITTEN_BESIDE},
    {SLICE_INIT("cache_creation"), KEY_OTHER, cache_creation},
    {SLICE_INIT("iterations"), KEY_STEP, step},
    /* Gemini's interactions */
    {SLICE_INIT("total_input_tokens"), KEY_RUNNING_PROMPT},
    {SLICE_INIT("total_cached_tokens"), KEY_CACHED_WITHIN},
    {SLICE_INIT("total_tool_use_tokens"), KEY_TOOL_PROMPT},
    {SLICE_INIT("total_output_tokens"), KEY_OUTPUT},
    {SLICE_INIT("total_thought_tokens"), KEY_THOUGHTS},
    /* Bedrock's converse, and Nova */
    {SLICE_INIT("inputTokens"), KEY_INPUT},
    {SLICE_INIT("outputTokens"), KEY_OUTPUT},
    {SLICE_INIT("cacheReadInputTokens"), KEY_CACHED_BESIDE},
    {SLICE_INIT("cacheWriteInputTokens"), KEY_WRITTEN_BESIDE},
    {SLICE_INIT("cacheReadInputTokenCount"), KEY_CACHED_BESIDE},
    {SLICE_INIT("cacheWriteInputTokenCount"), KEY_WRITTEN_BESIDE},
    {SLICE_INIT("cacheDetails"), KEY_CACHE_ENTRY, cache_entry},
    /* Cohere */
    {SLICE_INIT("billed_units"), KEY_OTHER, billed_units},
    {{0}},
};

static const struct json_watch gemini_counts[] = {
    {SLICE_INIT("promptTokenCount"), KEY_RUNNING_PROMPT},
    {SLICE_INIT("candidatesTokenCount"), KEY_OUTPUT},
    {SLICE_INIT("totalTokenCount"), KEY_TOTAL},
    {SLICE_INIT("toolUsePromptTokenCount"), KEY_TOOL_PROMPT},
    {SLICE_INIT("cachedContentTokenCount"), KEY_CACHED_WITHIN},
    {SLICE_INIT("thoughtsTokenCount"), KEY_THOUGHTS},
    {{0}},
};

static const struct json_watch bedrock_metrics[] = {
    {SLICE_INIT("inputTokenCount"), KEY_INPUT},
    {SLICE_INIT("outputTokenCount"), KEY_OUTPUT},
    {SLICE_INIT("cacheReadInputTokenCount"), KEY_CACHED_BESIDE},
    {SLICE_INIT("cacheWriteInputTokenCount"), KEY_WRITTEN_BESIDE},
    {{0}},
};

static const struct json_watch cohere_meta[] = {
    {SLICE_INIT("billed_units"), KEY_OTHER, billed_units},
    {{0}},
};

/* Vertex's predictions[].embeddings.statistics.token_count. */
static const struct json_watch prediction[] = {
    {SLICE_INIT("embeddings"), KEY_OTHER, prediction},
    {SLICE_INIT("statistics"), KEY_OTHER, prediction},
    {SLICE_INIT("token_count"), KEY_EMBEDDED},
    {{0}},
};

/* Text. Every provider's is some way down a chain of these keys. */

/* clang-format off */
#define TEXT_MEMBERS                                    \
    {SLICE_INIT("text"), KEY_TEXT},                     \
    {SLICE_INIT("content"), KEY_TEXT, text},            \
    {SLICE_INIT("arguments"), KEY_TEXT},                \
    {SLICE_INIT("partial_json"), KEY_TEXT},             \
    {SLICE_INIT("delta"), KEY_OTHER, text},             \
    {SLICE_INIT("message"), KEY_OTHER, text},           \
    {SLICE_INIT("parts"), KEY_OTHER, text},             \
    {SLICE_INIT("tool_calls"), KEY_OTHER, text},        \
    {SLICE_INIT("function"), KEY_OTHER, text},          \
    {SLICE_INIT("finishReason"), KEY_FINISH_REASON}

/* What the document and any object that wraps a reply may hold. */
#define USAGE_MEMBERS                                           \
    {SLICE_INIT("usage"), KEY_USAGE, counts},                   \
    {SLICE_INIT("usageMetadata"), KEY_USAGE, gemini_counts},    \
    {SLICE_INIT("model"), KEY_MODEL},                           \
    {SLICE_INIT("modelVersion"), KEY_MODEL},                    \
    {SLICE_INIT("meta"), KEY_OTHER, cohere_meta}

/* The last three are Ollama's. */
#define DOCUMENT_MEMBERS                                                            \
    USAGE_MEMBERS,                                                                  \
    {SLICE_INIT("interaction"), KEY_INTERACTION, wrapper},                          \
    {SLICE_INIT("x_groq"), KEY_OTHER, wrapper},                                     \
    {SLICE_INIT("predictions"), KEY_OTHER, prediction},                             \
    {SLICE_INIT("amazon-bedrock-invocationMetrics"), KEY_OTHER, bedrock_metrics},   \
    {SLICE_INIT("prompt_eval_count"), KEY_PROMPT},                                  \
    {SLICE_INIT("eval_count"), KEY_OUTPUT},                                         \
    {SLICE_INIT("done_reason"), KEY_COMPLETE}
/* clang-format on */

static const struct json_watch text[] = {TEXT_MEMBERS, {{0}}};
static const struct json_watch wrapper[] = {USAGE_MEMBERS, {{0}}};
static const struct json_watch wrapper_with_text[] = {USAGE_MEMBERS, TEXT_MEMBERS, {{0}}};

static const struct json_watch candidate[] = {
    {SLICE_INIT("finishReason"), KEY_FINISH_REASON},
    {{0}},
};

static const struct json_watch document[] = {
    {SLICE_INIT("choices"), KEY_CHOICES},
    {SLICE_INIT("candidates"), KEY_OTHER, candidate},
    {SLICE_INIT("message"), KEY_MESSAGE, wrapper},
    {SLICE_INIT("response"), KEY_OTHER, wrapper},
    {SLICE_INIT("delta"), KEY_OTHER, wrapper},
    DOCUMENT_MEMBERS,
    {{0}},
};

/* OpenAI's `response` repeats the text that was streamed; Ollama's is the text itself. */
static const struct json_watch document_with_text[] = {
    {SLICE_INIT("choices"), KEY_CHOICES, text},
    {SLICE_INIT("candidates"), KEY_OTHER, text},
    {SLICE_INIT("message"), KEY_MESSAGE, wrapper_with_text},
    {SLICE_INIT("response"), KEY_TEXT, wrapper},
    {SLICE_INIT("delta"), KEY_TEXT, wrapper_with_text},
    {SLICE_INIT("content"), KEY_OTHER, text},
    {SLICE_INIT("output"), KEY_OTHER, text},
    {SLICE_INIT("outputs"), KEY_OTHER, text},
    {SLICE_INIT("steps"), KEY_OTHER, text},
    DOCUMENT_MEMBERS,
    {{0}},
};

const struct json_watch usage_keys = {.id = KEY_DOCUMENT, .members = document};
const struct json_watch usage_and_text_keys = {.id = KEY_DOCUMENT, .members = document_with_text};
