/* Where each provider puts the token counts, the model's name and the text in its replies. */
#pragma once

#include "proxy/filter/json_scan.h"

enum usage_key {
    /* Counts, which index `usage_fields`. */
    KEY_PROMPT,         /* Input that includes the cache. */
    KEY_RUNNING_PROMPT, /* The same from Gemini, which may report it anew in every event. */
    KEY_INPUT,          /* Input to which the two BESIDE counts must be added. */
    KEY_BILLED_INPUT,   /* Cohere's, in which the cache plays no part. */
    KEY_BILLED_IMAGE,
    KEY_EMBEDDED, /* Vertex's, one for each text. They are added up. */
    KEY_OUTPUT,
    KEY_TOTAL,
    KEY_CACHED_WITHIN, /* Already counted in the input. */
    KEY_WRITTEN_WITHIN,
    KEY_CACHED_BESIDE, /* Not counted in the input. */
    KEY_WRITTEN_BESIDE,
    KEY_WRITTEN_1H,  /* The part of what was written that is kept for an hour. */
    KEY_TOOL_PROMPT, /* Gemini counts these two apart from input and output. */
    KEY_THOUGHTS,
    KEY_COMPLETE, /* No count: it shows that any count which is absent is 0. */
    USAGE_FIELDS,

    /* Anthropic's `iterations`. */
    KEY_STEP = USAGE_FIELDS,
    KEY_STEP_MODEL,
    KEY_STEP_INPUT,
    KEY_STEP_CACHED,
    KEY_STEP_WRITTEN,
    KEY_STEP_WRITTEN_1H,
    KEY_STEP_OUTPUT,

    /* Bedrock's `cacheDetails`. */
    KEY_CACHE_ENTRY,
    KEY_CACHE_TTL,
    KEY_CACHE_TOKENS,

    KEY_DOCUMENT,
    KEY_USAGE,
    KEY_MESSAGE,
    KEY_INTERACTION,
    KEY_MODEL,
    KEY_CHOICES,
    KEY_FINISH_REASON,
    KEY_TEXT,
    KEY_OTHER,
};

extern const struct json_watch usage_keys;
extern const struct json_watch usage_and_text_keys;
