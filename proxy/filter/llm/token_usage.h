/* Finds the token counts in a model's reply as it passes, whether that is JSON, lines of JSON or an
 * event stream. It knows the forms of all the providers, since many serve another's API too. */
#pragma once

#include "http/message.h"
#include "proxy/filter/event_stream.h"
#include "proxy/filter/llm/aws_events.h"
#include "proxy/filter/llm/usage_keys.h"

enum { MODEL_NAME_BYTES = 256, USAGE_MAX_STEP_MODELS = 8 };

struct token_usage {
    uint64_t input;          /* With `cached` and `cache_write`. */
    uint64_t cached;         /* Read from the provider's cache. */
    uint64_t cache_write;    /* Written to it. */
    uint64_t cache_write_1h; /* The part of that which is kept for an hour. */
    uint64_t output;         /* With reasoning. */
};

/* Reduces each part to what the count that includes it has room for. */
void token_usage_clamp(struct token_usage *usage);

enum usage_certainty {
    USAGE_UNKNOWN,
    USAGE_RUNNING,    /* Counts so far, which may change either way. */
    USAGE_INPUT_ONLY, /* The input is final, and the output has only begun. */
    USAGE_FINAL,
};

enum reply_form { REPLY_UNSEEN, REPLY_JSON, REPLY_EVENTS, REPLY_AWS_EVENTS, REPLY_MESSAGES };

struct usage_fields {
    uint64_t counts[USAGE_FIELDS];
    unsigned present; /* A bit for each. */
};

struct model_name {
    size_t len;
    char text[MODEL_NAME_BYTES];
};

static inline struct slice model_name_slice(const struct model_name *name)
{
    return (struct slice){name->text, name->len};
}

void model_name_set(struct model_name *name, struct slice text); /* Cuts what does not fit. */

/* The sum of the steps of a call that one model ran. Steps may name no model. */
struct usage_step {
    struct model_name model;
    struct token_usage usage;
};

struct usage_reader {
    /* The results so far. */
    struct token_usage usage;
    enum usage_certainty certainty;
    struct model_name model; /* Named beside the counts; may be empty. */
    enum reply_form form;
    uint64_t bytes, events;
    bool event_is_only_usage; /* The latest had counts and an empty `choices`. */
    struct buf completion;
    struct usage_step *steps; /* Already in `usage`. Room for USAGE_MAX_STEP_MODELS, or NULL. */
    size_t step_count;

    size_t max_completion_bytes;
    struct event_stream stream;
    struct aws_events aws;
    struct json_scan scan;
    struct usage_fields fields;
    struct buf postponed; /* An event of running counts that is not parsed yet. */
    bool in_event;
    struct {
        struct usage_fields fields;
        struct model_name model;
        struct usage_step step;
        uint64_t cache_tokens;
        bool cache_is_1h;
        bool has_usage, in_message, finished, has_choices, has_choice;
    } document;
};

/* Keeps that much of the completion's text; with 0, events that hold no counts are not parsed. The
 * reader must not be moved afterwards. */
void usage_reader_init(struct usage_reader *reader, size_t max_completion_bytes);
void usage_reader_free(struct usage_reader *reader);

/* Takes input up to the end of an event and returns true, or takes it all. */
bool usage_reader_take(struct usage_reader *reader, struct slice *rest);
void usage_reader_feed(struct usage_reader *reader, struct slice bytes);
/* Bedrock states the counts of `invoke` in header fields. Counts in the body replace them. */
void usage_reader_take_fields(struct usage_reader *reader, const struct http_fields *fields);
/* For a reply that comes as WebSocket messages, in place of usage_reader_feed. */
void usage_reader_feed_message(struct usage_reader *reader, struct slice bytes);
void usage_reader_end_message(struct usage_reader *reader);
/* Running counts may lag behind the input until this is called, as for a reply that is cut. */
void usage_reader_catch_up(struct usage_reader *reader);
void usage_reader_finish(struct usage_reader *reader); /* Only for a reply that is whole. */
