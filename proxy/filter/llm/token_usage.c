#include "proxy/filter/llm/token_usage.h"

#include "proxy/filter/simd.h"

enum { POSTPONED_EVENT_BYTES = 8 * KIB };

#define MAX_COUNT UINT64_C(1000000000000) /* So that no sum overflows. */

void model_name_set(struct model_name *name, struct slice text)
{
    name->len = LESSER(text.len, MODEL_NAME_BYTES);
    if (name->len)
        memcpy(name->text, text.at, name->len);
}

/* Adding up */

static bool has(const struct usage_fields *fields, enum usage_key count)
{
    return fields->present >> count & 1;
}

static void set_count(struct usage_fields *fields, unsigned key, uint64_t count)
{
    fields->counts[key] = LESSER(count, MAX_COUNT);
    fields->present |= 1U << key;
}

static void add_to_count(struct usage_fields *fields, enum usage_key key, uint64_t count)
{
    set_count(fields, key, count + (has(fields, key) ? fields->counts[key] : 0));
}

static void add_usage(struct token_usage *sum, const struct token_usage *part)
{
    sum->input = LESSER(sum->input + part->input, MAX_COUNT);
    sum->cached = LESSER(sum->cached + part->cached, MAX_COUNT);
    sum->cache_write = LESSER(sum->cache_write + part->cache_write, MAX_COUNT);
    sum->cache_write_1h = LESSER(sum->cache_write_1h + part->cache_write_1h, MAX_COUNT);
    sum->output = LESSER(sum->output + part->output, MAX_COUNT);
}

void token_usage_clamp(struct token_usage *usage)
{
    usage->cached = LESSER(usage->cached, usage->input);
    usage->cache_write = LESSER(usage->cache_write, usage->input - usage->cached);
    usage->cache_write_1h = LESSER(usage->cache_write_1h, usage->cache_write);
}

static uint64_t input_of(const struct usage_fields *fields)
{
    const uint64_t *n = fields->counts;
    if (has(fields, KEY_RUNNING_PROMPT))
        return n[KEY_RUNNING_PROMPT] + n[KEY_TOOL_PROMPT];
    if (has(fields, KEY_PROMPT))
        return n[KEY_PROMPT];
    if (has(fields, KEY_INPUT))
        return n[KEY_INPUT] + n[KEY_CACHED_BESIDE] + n[KEY_WRITTEN_BESIDE];
    /* Embeddings from Voyage and Jina have only a total. */
    if (has(fields, KEY_TOTAL) && !has(fields, KEY_OUTPUT))
        return n[KEY_TOTAL];
    return n[KEY_BILLED_INPUT] + n[KEY_BILLED_IMAGE] + n[KEY_EMBEDDED];
}

static struct token_usage add_up(const struct usage_reader *reader)
{
    const uint64_t *n = reader->fields.counts;
    /* The main counts leave out some steps, such as a compaction, so the greater figure counts. */
    struct token_usage steps = {0};
    for (size_t i = 0; i < reader->step_count; i++)
        add_usage(&steps, &reader->steps[i].usage);
    uint64_t cached = GREATER(n[KEY_CACHED_WITHIN], n[KEY_CACHED_BESIDE]);
    uint64_t written = GREATER(n[KEY_WRITTEN_WITHIN], n[KEY_WRITTEN_BESIDE]);
    uint64_t input = input_of(&reader->fields);
    struct token_usage usage = {
        .input = GREATER(input, steps.input),
        .cached = has(&reader->fields, KEY_BILLED_INPUT) ? 0 : GREATER(cached, steps.cached),
        .cache_write = GREATER(written, steps.cache_write),
        .cache_write_1h = GREATER(n[KEY_WRITTEN_1H], steps.cache_write_1h),
        .output = GREATER(n[KEY_OUTPUT] + n[KEY_THOUGHTS], steps.output),
    };
    /* Some servers, xAI's among them, count reasoning only in the total. */
    if (n[KEY_TOTAL] > usage.input + usage.output)
        usage.output = n[KEY_TOTAL] - usage.input;
    token_usage_clamp(&usage);
    return usage;
}

/* Counts are cumulative. Gemini's replace all before them; the others' replace those they name. */
static void end_document(struct usage_reader *reader)
{
    const struct usage_fields *found = &reader->document.fields;
    /* An event with no usage key is usually not parsed, and must count the same when it is. */
    if (!found->present || (reader->form == REPLY_EVENTS && !reader->document.has_usage))
        return;
    bool running = has(found, KEY_RUNNING_PROMPT);
    for (unsigned i = 0; i < USAGE_FIELDS; i++)
        if (running || has(found, i))
            reader->fields.counts[i] = has(found, i) ? found->counts[i] : 0;
    reader->fields.present |= found->present;
    reader->usage = add_up(reader);

    /* Some servers put zeros in each event where others put null. */
    bool streamed = reader->form == REPLY_EVENTS || reader->form == REPLY_AWS_EVENTS;
    if (streamed && !reader->usage.input && !reader->usage.output)
        reader->certainty = USAGE_UNKNOWN;
    else if (running && !reader->document.finished)
        reader->certainty = USAGE_RUNNING;
    else
        reader->certainty = reader->document.in_message ? USAGE_INPUT_ONLY : USAGE_FINAL;
    if (reader->document.model.len)
        model_name_set(&reader->model, model_name_slice(&reader->document.model));
    reader->event_is_only_usage = reader->document.has_choices && !reader->document.has_choice;
}

static void begin_document(struct usage_reader *reader)
{
    reader->document.fields.present = 0;
    reader->document.model.len = 0;
    reader->document.has_usage = reader->document.in_message = reader->document.finished = false;
    reader->document.has_choices = reader->document.has_choice = false;
}

/* Values */

/* Cohere and Vertex write their counts as 12.0. */
static bool read_count(const struct json_value *value, uint64_t *count)
{
    struct slice whole = slice_first(value->text, slice_find_byte(value->text, '.'));
    if (value->kind != SCANNED_NUMBER || !slice_to_u64(whole, count))
        return false;
    *count = LESSER(*count, MAX_COUNT);
    return true;
}

static void note_count(struct usage_fields *fields, const struct json_value *value)
{
    uint64_t count;
    if (value->id == KEY_COMPLETE && value->kind != SCANNED_NULL)
        set_count(fields, KEY_COMPLETE, 0);
    else if (value->id == KEY_EMBEDDED && read_count(value, &count))
        add_to_count(fields, KEY_EMBEDDED, count);
    else if (read_count(value, &count))
        set_count(fields, value->id, count);
}

/* Past the bound, a step is counted with the last model. */
static void end_step(struct usage_reader *reader)
{
    struct usage_step *step = &reader->document.step;
    if (!reader->steps)
        reader->steps = calloc(USAGE_MAX_STEP_MODELS, sizeof *reader->steps);
    if (!reader->steps)
        return;
    step->usage.input += step->usage.cached + step->usage.cache_write;
    size_t i = 0;
    while (i < reader->step_count && i < USAGE_MAX_STEP_MODELS - 1 &&
           !slice_equal(model_name_slice(&reader->steps[i].model), model_name_slice(&step->model)))
        i++;
    if (i == reader->step_count)
        reader->steps[reader->step_count++] = (struct usage_step){.model = step->model};
    add_usage(&reader->steps[i].usage, &step->usage);
    set_count(&reader->document.fields, KEY_COMPLETE, 0);
}

static void note_step(struct usage_reader *reader, const struct json_value *value)
{
    struct usage_step *step = &reader->document.step;
    uint64_t *const counts[] = {&step->usage.input, &step->usage.cached, &step->usage.cache_write,
                                &step->usage.cache_write_1h, &step->usage.output};
    uint64_t count;
    if (value->id >= KEY_STEP_INPUT && read_count(value, &count))
        *counts[value->id - KEY_STEP_INPUT] = count;
    else if (value->id == KEY_STEP_MODEL && value->kind == SCANNED_STRING)
        model_name_set(&step->model, value->text);
    else if (value->id == KEY_STEP && value->kind == SCANNED_ARRAY)
        reader->step_count = 0;
    else if (value->id == KEY_STEP && value->kind == SCANNED_OBJECT)
        *step = (struct usage_step){0};
    else if (value->id == KEY_STEP && value->kind == SCANNED_OBJECT_END)
        end_step(reader);
}

static void note_cache_entry(struct usage_reader *reader, const struct json_value *value)
{
    uint64_t count;
    if (value->id == KEY_CACHE_TTL) {
        reader->document.cache_is_1h = slice_equal(value->text, SLICE("1h"));
    } else if (value->id == KEY_CACHE_TOKENS && read_count(value, &count)) {
        reader->document.cache_tokens = count;
    } else if (value->id == KEY_CACHE_ENTRY) {
        if (value->kind == SCANNED_OBJECT_END && reader->document.cache_is_1h)
            add_to_count(&reader->document.fields, KEY_WRITTEN_1H, reader->document.cache_tokens);
        reader->document.cache_is_1h = false;
        reader->document.cache_tokens = 0;
    }
}

static void on_value(void *owner, const struct json_value *value)
{
    struct usage_reader *reader = owner;
    unsigned key = value->id;
    bool is_string = value->kind == SCANNED_STRING, opens = value->kind == SCANNED_OBJECT;
    if (key < USAGE_FIELDS) {
        note_count(&reader->document.fields, value);
    } else if (key <= KEY_STEP_OUTPUT) {
        note_step(reader, value);
    } else if (key <= KEY_CACHE_TOKENS) {
        note_cache_entry(reader, value);
    } else if (key == KEY_DOCUMENT && opens) {
        begin_document(reader);
    } else if (key == KEY_DOCUMENT && value->kind == SCANNED_OBJECT_END) {
        end_document(reader);
    } else if (key == KEY_USAGE && opens) {
        reader->document.has_usage = true;
    } else if (key == KEY_MESSAGE && opens) {
        reader->document.in_message = reader->form != REPLY_JSON;
    } else if (key == KEY_MODEL && is_string && value->text.len) {
        model_name_set(&reader->document.model, value->text);
    } else if (key == KEY_CHOICES) {
        reader->document.has_choices = true;
        reader->document.has_choice |= opens;
    } else if ((key == KEY_FINISH_REASON && is_string) || (key == KEY_INTERACTION && opens)) {
        reader->document.finished = true;
    } else if (key == KEY_TEXT && is_string) {
        size_t room = reader->max_completion_bytes - reader->completion.len;
        buf_add(&reader->completion, slice_first(value->text, room));
    }
}

void usage_reader_take_fields(struct usage_reader *reader, const struct http_fields *fields)
{
    static const struct json_watch names[] = {
        {SLICE_INIT("x-amzn-bedrock-input-token-count"), KEY_INPUT},
        {SLICE_INIT("x-amzn-bedrock-output-token-count"), KEY_OUTPUT},
        {SLICE_INIT("x-amzn-bedrock-cache-read-input-token-count"), KEY_CACHED_BESIDE},
        {SLICE_INIT("x-amzn-bedrock-cache-write-input-token-count"), KEY_WRITTEN_BESIDE},
    };
    if (!http_field_find(fields, names[0].key))
        return;
    begin_document(reader);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t count;
        if (slice_to_u64(http_field_value(fields, names[i].key), &count))
            set_count(&reader->document.fields, names[i].id, count);
    }
    end_document(reader);
}

/* Framing */

void usage_reader_init(struct usage_reader *reader, size_t max_completion_bytes)
{
    *reader = (struct usage_reader){.max_completion_bytes = max_completion_bytes};
    reader->scan.terms = (struct json_scan_terms){
        .root = max_completion_bytes ? &usage_and_text_keys : &usage_keys,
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
    aws_events_free(&reader->aws);
    free(reader->steps);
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

void usage_reader_feed_message(struct usage_reader *reader, struct slice bytes)
{
    reader->form = REPLY_MESSAGES;
    json_scan_feed(&reader->scan, bytes);
}

void usage_reader_end_message(struct usage_reader *reader)
{
    json_scan_restart(&reader->scan);
    reader->events++;
}

static bool take_aws_event(struct usage_reader *reader, struct slice *rest)
{
    struct slice json;
    if (!aws_events_next(&reader->aws, rest, &json))
        return false;
    json_scan_feed(&reader->scan, json);
    usage_reader_end_message(reader);
    reader->event_is_only_usage = false;
    return true;
}

/* The first byte that is no space and no part of a byte order mark decides, whatever the
 * Content-Type says. An AWS event begins with its length, whose first byte is 0. */
static void find_form(struct usage_reader *reader, struct slice *rest)
{
    while (rest->len && slice_has_byte(SLICE(" \t\r\n\xef\xbb\xbf"), rest->at[0]))
        *rest = slice_after(*rest, 1);
    if (!rest->len)
        return;
    if (rest->at[0] == '{' || rest->at[0] == '[')
        reader->form = REPLY_JSON;
    else
        reader->form = rest->at[0] ? REPLY_EVENTS : REPLY_AWS_EVENTS;
}

bool usage_reader_take(struct usage_reader *reader, struct slice *rest)
{
    size_t before = rest->len;
    if (reader->form == REPLY_UNSEEN)
        find_form(reader, rest);
    bool ended = (reader->form == REPLY_EVENTS && take_event(reader, rest)) ||
                 (reader->form == REPLY_AWS_EVENTS && take_aws_event(reader, rest));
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
