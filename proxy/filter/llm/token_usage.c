#include "proxy/filter/llm/token_usage.h"

#include "proxy/filter/simd.h"

enum { POSTPONED_EVENT_BYTES = 8 * KIB };

#define MAX_COUNT UINT64_C(1000000000000) /* So that no sum overflows. */

enum place {
    /* Counts, which index `usage_fields`. */
    PROMPT,        /* OpenAI chat and Gemini. */
    INPUT,         /* OpenAI responses and Anthropic. */
    OUTPUT,        /* All. */
    TOTAL,         /* OpenAI and Gemini. */
    CACHED_WITHIN, /* OpenAI and Gemini count their cache in the input. */
    WRITTEN_WITHIN,
    CACHED_BESIDE, /* Anthropic does not. */
    WRITTEN_BESIDE,
    TOOL_PROMPT, /* Gemini counts these two apart. */
    THOUGHTS,
    RUNNING_PROMPT, /* Gemini's prompt, which it may report in every event. */
    STEPS_INPUT,    /* Sums over Anthropic's iterations, not all of which are in its main counts. */
    STEPS_OUTPUT,
    /* Other places. */
    DOCUMENT,
    MESSAGE,
    MODEL,
    CHOICES,
    FINISH_REASON,
    TEXT,
    PASSED_THROUGH,
};
_Static_assert((int)DOCUMENT == (int)USAGE_FIELDS, "the counts come first");

static const struct json_watch input_details[] = {
    {SLICE_INIT("cached_tokens"), CACHED_WITHIN},
    {SLICE_INIT("cache_write_tokens"), WRITTEN_WITHIN},
    {{0}},
};

static const struct json_watch step_counts[] = {
    {SLICE_INIT("input_tokens"), STEPS_INPUT},
    {SLICE_INIT("cache_read_input_tokens"), STEPS_INPUT},
    {SLICE_INIT("cache_creation_input_tokens"), STEPS_INPUT},
    {SLICE_INIT("output_tokens"), STEPS_OUTPUT},
    {{0}},
};

static const struct json_watch counts[] = {
    {SLICE_INIT("prompt_tokens"), PROMPT},
    {SLICE_INIT("input_tokens"), INPUT},
    {SLICE_INIT("completion_tokens"), OUTPUT},
    {SLICE_INIT("output_tokens"), OUTPUT},
    {SLICE_INIT("total_tokens"), TOTAL},
    {SLICE_INIT("prompt_tokens_details"), PASSED_THROUGH, input_details},
    {SLICE_INIT("input_tokens_details"), PASSED_THROUGH, input_details},
    {SLICE_INIT("cache_read_input_tokens"), CACHED_BESIDE},
    {SLICE_INIT("cache_creation_input_tokens"), WRITTEN_BESIDE},
    {SLICE_INIT("iterations"), PASSED_THROUGH, step_counts},
    {{0}},
};

static const struct json_watch gemini_counts[] = {
    {SLICE_INIT("promptTokenCount"), RUNNING_PROMPT},
    {SLICE_INIT("candidatesTokenCount"), OUTPUT},
    {SLICE_INIT("totalTokenCount"), TOTAL},
    {SLICE_INIT("toolUsePromptTokenCount"), TOOL_PROMPT},
    {SLICE_INIT("cachedContentTokenCount"), CACHED_WITHIN},
    {SLICE_INIT("thoughtsTokenCount"), THOUGHTS},
    {{0}},
};

/* What an event wraps its counts in: Anthropic's message, or OpenAI's response. */
static const struct json_watch wrapper[] = {
    {SLICE_INIT("usage"), PASSED_THROUGH, counts},
    {SLICE_INIT("model"), MODEL},
    {{0}},
};

static const struct json_watch candidate[] = {{SLICE_INIT("finishReason"), FINISH_REASON}, {{0}}};

/* Every provider's text is some way down a chain of these keys. */
static const struct json_watch text[] = {
    {SLICE_INIT("text"), TEXT},
    {SLICE_INIT("content"), TEXT, text},
    {SLICE_INIT("arguments"), TEXT},
    {SLICE_INIT("partial_json"), TEXT},
    {SLICE_INIT("delta"), PASSED_THROUGH, text},
    {SLICE_INIT("message"), PASSED_THROUGH, text},
    {SLICE_INIT("parts"), PASSED_THROUGH, text},
    {SLICE_INIT("tool_calls"), PASSED_THROUGH, text},
    {SLICE_INIT("function"), PASSED_THROUGH, text},
    {SLICE_INIT("finishReason"), FINISH_REASON},
    {{0}},
};

#define COUNTING_MEMBERS                                                                           \
    {SLICE_INIT("usage"), PASSED_THROUGH, counts},                                                 \
        {SLICE_INIT("usageMetadata"), PASSED_THROUGH, gemini_counts},                              \
        {SLICE_INIT("message"), MESSAGE, wrapper},                                                 \
        {SLICE_INIT("response"), PASSED_THROUGH, wrapper}, {SLICE_INIT("model"), MODEL},           \
        {SLICE_INIT("modelVersion"), MODEL},

static const struct json_watch counting_members[] = {
    {SLICE_INIT("choices"), CHOICES},
    {SLICE_INIT("candidates"), PASSED_THROUGH, candidate},
    COUNTING_MEMBERS{{0}},
};

static const struct json_watch recording_members[] = {
    {SLICE_INIT("choices"), CHOICES, text},
    {SLICE_INIT("candidates"), PASSED_THROUGH, text},
    {SLICE_INIT("content"), PASSED_THROUGH, text},
    {SLICE_INIT("output"), PASSED_THROUGH, text},
    {SLICE_INIT("delta"), TEXT, text},
    COUNTING_MEMBERS{{0}},
};

static const struct json_watch counting = {.id = DOCUMENT, .members = counting_members};
static const struct json_watch recording = {.id = DOCUMENT, .members = recording_members};

static bool has(const struct usage_fields *fields, enum place count)
{
    return fields->present >> count & 1;
}

static struct token_usage add_up(const struct usage_fields *fields)
{
    const uint64_t *n = fields->counts;
    struct token_usage usage = {
        .cached = GREATER(n[CACHED_WITHIN], n[CACHED_BESIDE]),
        .cache_write = GREATER(n[WRITTEN_WITHIN], n[WRITTEN_BESIDE]),
        .output = n[OUTPUT] + n[THOUGHTS],
    };
    if (has(fields, RUNNING_PROMPT))
        usage.input = n[RUNNING_PROMPT] + n[TOOL_PROMPT];
    else if (has(fields, PROMPT))
        usage.input = n[PROMPT];
    else
        usage.input = n[INPUT] + n[CACHED_BESIDE] + n[WRITTEN_BESIDE];
    usage.input = GREATER(usage.input, n[STEPS_INPUT]);
    usage.output = GREATER(usage.output, n[STEPS_OUTPUT]);
    /* Some servers count reasoning only in the total. */
    if (n[TOTAL] > usage.input + usage.output)
        usage.output = n[TOTAL] - usage.input;
    usage.cached = LESSER(usage.cached, usage.input);
    usage.cache_write = LESSER(usage.cache_write, usage.input - usage.cached);
    return usage;
}

/* Counts are cumulative. Gemini's replace all before them; the others' replace those they name. */
static void end_document(struct usage_reader *reader)
{
    const struct usage_fields *found = &reader->document.fields;
    if (!found->present)
        return;
    bool running = has(found, RUNNING_PROMPT);
    for (unsigned i = 0; i < USAGE_FIELDS; i++)
        if (running || has(found, i))
            reader->fields.counts[i] = has(found, i) ? found->counts[i] : 0;
    reader->fields.present |= found->present;
    reader->usage = add_up(&reader->fields);

    /* Some servers put zeros in each event where others put null. */
    if (reader->form == REPLY_EVENTS && !reader->usage.input && !reader->usage.output)
        reader->certainty = USAGE_UNKNOWN;
    else if (running && !reader->document.finished)
        reader->certainty = USAGE_RUNNING;
    else
        reader->certainty = reader->document.in_message ? USAGE_INPUT_ONLY : USAGE_FINAL;
    const struct model_name *model = &reader->document.model;
    if (model->len) {
        memcpy(reader->model.text, model->text, model->len);
        reader->model.len = model->len;
    }
    reader->event_is_only_usage = reader->document.has_choices && !reader->document.has_choice;
}

static void begin_document(struct usage_reader *reader)
{
    reader->document.fields.present = 0;
    reader->document.model.len = 0;
    reader->document.in_message = reader->document.finished = false;
    reader->document.has_choices = reader->document.has_choice = false;
}

static void note_count(struct usage_fields *fields, const struct json_value *value)
{
    uint64_t count;
    struct slice whole = slice_first(value->text, slice_find_byte(value->text, '.'));
    if (value->kind == SCANNED_NUMBER && slice_to_u64(whole, &count)) {
        bool adds =
            (value->id == STEPS_INPUT || value->id == STEPS_OUTPUT) && has(fields, value->id);
        count = LESSER(count, MAX_COUNT) + (adds ? fields->counts[value->id] : 0);
        fields->counts[value->id] = LESSER(count, MAX_COUNT);
        fields->present |= 1U << value->id;
    }
}

static void on_value(void *owner, const struct json_value *value)
{
    struct usage_reader *reader = owner;
    unsigned place = value->id;
    bool is_string = value->kind == SCANNED_STRING, opens = value->kind == SCANNED_OBJECT;
    if (place < USAGE_FIELDS) {
        note_count(&reader->document.fields, value);
    } else if (place == DOCUMENT && opens) {
        begin_document(reader);
    } else if (place == DOCUMENT && value->kind == SCANNED_OBJECT_END) {
        end_document(reader);
    } else if (place == MESSAGE && opens) {
        reader->document.in_message = reader->form == REPLY_EVENTS;
    } else if (place == MODEL && is_string && value->text.len) {
        reader->document.model.len = LESSER(value->text.len, MODEL_NAME_BYTES);
        memcpy(reader->document.model.text, value->text.at, reader->document.model.len);
    } else if (place == CHOICES) {
        reader->document.has_choices = true;
        reader->document.has_choice |= opens;
    } else if (place == FINISH_REASON && is_string) {
        reader->document.finished = true;
    } else if (place == TEXT && is_string) {
        size_t room = reader->max_completion_bytes - reader->completion.len;
        buf_add(&reader->completion, slice_first(value->text, room));
    }
}

void usage_reader_init(struct usage_reader *reader, size_t max_completion_bytes)
{
    *reader = (struct usage_reader){.max_completion_bytes = max_completion_bytes};
    reader->scan.terms = (struct json_scan_terms){
        .root = max_completion_bytes ? &recording : &counting,
        .on_value = on_value,
        .owner = reader,
        .max_text_bytes = GREATER(max_completion_bytes, MODEL_NAME_BYTES),
    };
}

void usage_reader_free(struct usage_reader *reader)
{
    json_scan_free(&reader->scan);
    buf_free(&reader->completion);
    buf_free(&reader->postponed);
}

/* Whether `wanted` is there, other than as the start of `unless`. It begins with a quote, and this
 * search is several times quicker than parsing. */
static inline bool holds(struct slice data, struct slice wanted, struct slice unless)
{
    if (data.len <= SIMD_BYTES)
        return false;
    for (size_t next = 0; next < data.len - 1; next += SIMD_BYTES) {
        size_t i = LESSER(next, data.len - 1 - SIMD_BYTES); /* The last block overlaps. */
        unsigned starts = simd_mask((simd_load(data, i) == '"') &
                                    (simd_load(data, i + 1) == (unsigned char)wanted.at[1]));
        for (; starts; starts &= starts - 1) {
            struct slice key = slice_after(data, i + simd_first(starts));
            if (slice_starts(key, wanted) && !(unless.len && slice_starts(key, unless)))
                return true;
        }
    }
    return false;
}

void usage_reader_catch_up(struct usage_reader *reader)
{
    if (!reader->postponed.len)
        return;
    json_scan_restart(&reader->scan);
    json_scan_feed(&reader->scan, buf_slice(&reader->postponed));
    json_scan_restart(&reader->scan);
    reader->event_is_only_usage = false;
    buf_truncate(&reader->postponed, 0);
}

/* Each of Gemini's events has counts that replace the last, so until the one that finishes, only
 * the latest is kept, unparsed. */
static bool postpone(struct usage_reader *reader, struct slice event)
{
    if (reader->certainty != USAGE_RUNNING || event.len > POSTPONED_EVENT_BYTES ||
        holds(event, SLICE("\"finishReason\""), SLICE("")) ||
        !holds(event, SLICE("\"promptTokenCount\":"), SLICE("")))
        return false;
    buf_truncate(&reader->postponed, 0);
    buf_add(&reader->postponed, event);
    return !reader->postponed.failed;
}

static bool can_pass_unparsed(struct usage_reader *reader, struct slice event)
{
    return !reader->max_completion_bytes &&
           (postpone(reader, event) || !holds(event, SLICE("\"usage"), SLICE("\"usage\":null")));
}

static bool take_event(struct usage_reader *reader, struct slice *rest)
{
    for (;;) {
        struct slice data;
        enum event_part part = event_stream_next(&reader->stream, rest, &data);
        if (part == EVENT_NOTHING)
            return false;
        if (part == EVENT_END) {
            reader->event_is_only_usage &= reader->in_event;
            reader->in_event = false;
            return true;
        }
        if (!reader->in_event) {
            reader->in_event = true;
            reader->events++;
            reader->event_is_only_usage = false;
            json_scan_restart(&reader->scan);
        }
        if (part == EVENT_WHOLE_DATA && can_pass_unparsed(reader, data))
            continue;
        usage_reader_catch_up(reader);
        json_scan_feed(&reader->scan, data);
    }
}

/* The first byte that is no space and no part of a byte order mark decides, whatever the
 * Content-Type says. */
static void find_form(struct usage_reader *reader, struct slice *rest)
{
    while (rest->len && slice_has_byte(SLICE(" \t\r\n\xef\xbb\xbf"), rest->at[0]))
        *rest = slice_after(*rest, 1);
    if (rest->len)
        reader->form = rest->at[0] == '{' || rest->at[0] == '[' ? REPLY_JSON : REPLY_EVENTS;
}

bool usage_reader_take(struct usage_reader *reader, struct slice *rest)
{
    size_t before = rest->len;
    if (reader->form == REPLY_UNSEEN)
        find_form(reader, rest);
    bool ended = reader->form == REPLY_EVENTS && take_event(reader, rest);
    if (reader->form == REPLY_JSON) {
        json_scan_feed(&reader->scan, *rest);
        *rest = slice_after(*rest, rest->len);
    }
    reader->bytes += before - rest->len;
    return ended;
}

void usage_reader_feed(struct usage_reader *reader, struct slice bytes)
{
    while (bytes.len)
        usage_reader_take(reader, &bytes);
}

void usage_reader_finish(struct usage_reader *reader)
{
    usage_reader_catch_up(reader);
    if (reader->certainty == USAGE_RUNNING)
        reader->certainty = USAGE_FINAL;
}
