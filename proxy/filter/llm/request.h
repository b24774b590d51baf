/* What the body of a request to a model's API asks for. */
#pragma once

#include "policy/spec/govern.h"
#include "proxy/filter/exchange.h"
#include "proxy/filter/llm/token_usage.h"

struct span {
    size_t start, end; /* `end` is 0 if it is absent. */
};

struct llm_request {
    const struct name_list *permitted; /* The caller sets it; NULL permits any model. */
    const struct price_specs *prices;  /* The same. If set, a further model must have a price. */
    struct model_name model;
    struct model_name unlisted; /* The first fallback or tool's model that is not permitted. */
    bool model_is_odd;          /* Present, but no string or too long. */
    bool is_object, streams, asks_for_usage, in_background;
    bool creates_response;               /* It is the WebSocket message that starts a call. */
    uint64_t max_output_tokens, answers; /* Each fits 32 bits, and is 0 if it is not stated. */
    size_t members_start;                /* Just past the opening brace. */
    struct span stream_options;
};

/* Terms for a strict scan that fills in the zeroed members of a request. */
struct json_scan_terms llm_request_terms(struct llm_request *request);

/* Writes the body with `stream_options.include_usage` set and all else as it was. False if
 * `stream_options` is not a small object without a repeated key. */
MUST_USE bool llm_request_ask_for_usage(const struct llm_request *request, struct slice body,
                                        struct buf *out);

struct llm_prompt {
    struct buf *text;
    size_t max_bytes;
};

/* Terms for a scan that keeps the end of the text that a body sends to the model, a line for each
 * string. A string over `max_string_bytes` is left out. */
struct json_scan_terms llm_prompt_terms(struct llm_prompt *prompt, size_t max_string_bytes);
