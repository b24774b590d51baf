#include "proxy/filter/llm/request.h"

#include "proxy/filter/request.h"

#include <jansson.h>

enum { STREAM_OPTIONS_BYTES = 4 * KIB };

#define NO_MAXIMUM UINT32_MAX /* Stands for a number that is too large or that cannot be read. */

/* The body */

enum place {
    BODY,
    TYPE,
    MODEL,
    FURTHER_MODEL,
    STREAM,
    STREAM_OPTIONS,
    INCLUDE_USAGE,
    BACKGROUND,
    MAX_OUTPUT,
    ANSWERS,
    OTHER,
};

static const struct json_watch stream_options[] = {
    {SLICE_INIT("include_usage"), INCLUDE_USAGE},
    {{0}},
};

static const struct json_watch generation_config[] = {
    {SLICE_INIT("maxOutputTokens"), MAX_OUTPUT},
    {SLICE_INIT("max_output_tokens"), MAX_OUTPUT},
    {SLICE_INIT("maxTokens"), MAX_OUTPUT},
    {SLICE_INIT("num_predict"), MAX_OUTPUT},
    {SLICE_INIT("candidateCount"), ANSWERS},
    {SLICE_INIT("candidate_count"), ANSWERS},
    {{0}},
};

static const struct json_watch further_model[] = {{SLICE_INIT("model"), FURTHER_MODEL}, {{0}}};

static const struct json_watch body_members[] = {
    {SLICE_INIT("model"), MODEL},
    {SLICE_INIT("type"), TYPE},
    {SLICE_INIT("stream"), STREAM},
    {SLICE_INIT("stream_options"), STREAM_OPTIONS, stream_options},
    {SLICE_INIT("background"), BACKGROUND},
    {SLICE_INIT("deferred"), BACKGROUND},
    {SLICE_INIT("max_tokens"), MAX_OUTPUT},
    {SLICE_INIT("max_completion_tokens"), MAX_OUTPUT},
    {SLICE_INIT("max_output_tokens"), MAX_OUTPUT},
    {SLICE_INIT("generationConfig"), OTHER, generation_config},
    {SLICE_INIT("generation_config"), OTHER, generation_config},
    {SLICE_INIT("inferenceConfig"), OTHER, generation_config},
    {SLICE_INIT("options"), OTHER, generation_config},
    {SLICE_INIT("n"), ANSWERS},
    {SLICE_INIT("models"), FURTHER_MODEL, further_model},
    {SLICE_INIT("fallbacks"), FURTHER_MODEL, further_model},
    {SLICE_INIT("tools"), OTHER, further_model},
    {{0}},
};

static void note_model(struct llm_request *request, const struct json_value *value,
                       struct model_name *model)
{
    if (value->kind == SCANNED_NULL)
        return;
    if (value->kind != SCANNED_STRING || value->cut || slice_has_byte(value->text, '\0')) {
        request->model_is_odd = true;
    } else if (value->text.len) {
        model_name_set(model, value->text);
    }
}

static void note_further_model(struct llm_request *request, const struct json_value *value)
{
    if (value->kind != SCANNED_STRING || request->unlisted.len ||
        (!request->permitted && !request->prices))
        return;
    if (value->cut || slice_has_byte(value->text, '\0') ||
        (request->permitted && !name_list_has(request->permitted, value->text)) ||
        (request->prices && !price_find(request->prices, value->text)))
        note_model(request, value, &request->unlisted);
}

/* Lax servers take "9000" and 9e3 for numbers, and 0 or -1 for no maximum. */
static void note_maximum(uint64_t *most, const struct json_value *value)
{
    uint64_t number;
    if (value->kind == SCANNED_NULL)
        return;
    if (value->kind != SCANNED_NUMBER || !slice_to_u64(value->text, &number) || !number)
        number = NO_MAXIMUM;
    *most = GREATER(*most, LESSER(number, NO_MAXIMUM));
}

static void on_value(void *owner, const struct json_value *value)
{
    struct llm_request *request = owner;
    /* Lax servers take "true" and 1 for true, so all that is not plainly false is. */
    bool is_set = value->kind != SCANNED_FALSE && value->kind != SCANNED_NULL;
    switch ((enum place)value->id) {
    case BODY:
        if (!request->members_start) {
            request->is_object = value->kind == SCANNED_OBJECT;
            request->members_start = value->end;
        }
        break;
    case TYPE:
        request->creates_response = json_name_resembles(value->text, SLICE("response.create"));
        break;
    case MODEL:
        note_model(request, value, &request->model);
        break;
    case FURTHER_MODEL:
        note_further_model(request, value);
        break;
    case STREAM:
        request->streams |= is_set;
        break;
    case STREAM_OPTIONS:
        if (!request->stream_options.end)
            request->stream_options.start = value->start;
        request->stream_options.end = value->end;
        break;
    case INCLUDE_USAGE:
        request->asks_for_usage = value->kind == SCANNED_TRUE;
        break;
    case BACKGROUND:
        /* The image routes use the same key for a word such as "transparent". */
        request->in_background |=
            is_set && !(value->kind == SCANNED_STRING &&
                        is_among(value->text, NAMES("transparent", "opaque", "auto")));
        break;
    case MAX_OUTPUT:
        note_maximum(&request->max_output_tokens, value);
        break;
    case ANSWERS:
        note_maximum(&request->answers, value);
        break;
    case OTHER:
        break;
    }
}

struct json_scan_terms llm_request_terms(struct llm_request *request)
{
    static const struct json_watch root = {.id = BODY, .members = body_members};
    return (struct json_scan_terms){&root, on_value, request, MODEL_NAME_BYTES, .strict = true};
}

static bool rewrite_options(struct slice old, struct buf *out)
{
    json_t *options = NULL;
    if (slice_equal(old, SLICE("null")))
        options = json_object();
    else if (old.len <= STREAM_OPTIONS_BYTES)
        options = json_loadb(old.at, old.len, JSON_REJECT_DUPLICATES, NULL);
    AUTO_FREE char *text = json_object_set_new(options, "include_usage", json_true()) == 0
                               ? json_dumps(options, JSON_COMPACT)
                               : NULL;
    json_decref(options);
    buf_add(out, slice_of(text));
    return text != NULL;
}

bool llm_request_ask_for_usage(const struct llm_request *request, struct slice body,
                               struct buf *out)
{
    struct span old = request->stream_options;
    if (!old.end) {
        /* `stream` is there, so a comma is right. */
        buf_add(out, slice_first(body, request->members_start));
        buf_add(out, SLICE("\"stream_options\":{\"include_usage\":true},"));
        buf_add(out, slice_after(body, request->members_start));
        return true;
    }
    buf_add(out, slice_first(body, old.start));
    bool rewritten = rewrite_options(slice_after(slice_first(body, old.end), old.start), out);
    buf_add(out, slice_after(body, old.end));
    return rewritten;
}

/* The prompt */

static const struct json_watch prompt_members[] = {
    {SLICE_INIT("text"), .members = NULL},
    {SLICE_INIT("prompt"), .members = NULL},
    {SLICE_INIT("instructions"), .members = NULL},
    {SLICE_INIT("content"), .members = prompt_members},
    {SLICE_INIT("contents"), .members = prompt_members},
    {SLICE_INIT("input"), .members = prompt_members},
    {SLICE_INIT("output"), .members = prompt_members},
    {SLICE_INIT("messages"), .members = prompt_members},
    {SLICE_INIT("item"), .members = prompt_members},
    {SLICE_INIT("parts"), .members = prompt_members},
    {SLICE_INIT("system"), .members = prompt_members},
    {SLICE_INIT("systemInstruction"), .members = prompt_members},
    {{0}},
};

static void on_prompt_value(void *owner, const struct json_value *value)
{
    struct llm_prompt *prompt = owner;
    if (value->kind != SCANNED_STRING || value->cut)
        return;
    if (prompt->text->len)
        buf_add_byte(prompt->text, '\n');
    buf_add(prompt->text, value->text);
    if (prompt->text->len > prompt->max_bytes)
        buf_drop(prompt->text, prompt->text->len - prompt->max_bytes);
}

struct json_scan_terms llm_prompt_terms(struct llm_prompt *prompt, size_t max_string_bytes)
{
    static const struct json_watch root = {.members = prompt_members};
    return (struct json_scan_terms){&root, on_prompt_value, prompt, max_string_bytes};
}
