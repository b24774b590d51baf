/* The JSON scanner must report the same in pieces as whole, and accept all that jansson does. */
#include "proxy/filter/json_scan.h"

#include <jansson.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct json_watch members[] = {
    {SLICE_INIT("a"), 1, members},
    {SLICE_INIT("key"), 2},
    {{0}},
};
static const struct json_watch root = {.members = members};

static void trace(void *out, const struct json_value *value)
{
    const size_t facts[] = {value->id, value->kind, value->cut, value->start, value->end};
    buf_add(out, (struct slice){(const char *)facts, sizeof facts});
    buf_add(out, value->text);
}

static const char *scan_pieces(struct slice text, bool strict, size_t step, size_t max_text_bytes,
                               struct buf *out)
{
    struct json_scan scan = {.terms = {&root, trace, out, max_text_bytes, strict}};
    for (; text.len; text = slice_after(text, step))
        json_scan_feed(&scan, slice_first(text, step));
    bool accepted = strict ? json_scan_finish(&scan) : !scan.error;
    json_scan_free(&scan);
    return accepted ? "" : scan.error;
}

static void compare_with_jansson(struct slice text)
{
    AUTO_BUF struct buf ignored = {0};
    const char *error = scan_pieces(text, true, text.len, text.len + 64, &ignored);
    json_error_t objection;
    json_t *parsed = json_loadb(text.at, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &objection);
    /* jansson passes over a NUL that follows a number or a literal. */
    if (parsed && !slice_has_byte(text, '\0'))
        INVARIANT(strcmp(error, "is not valid JSON") != 0);
    /* It also checks Unicode and the size of numbers, which the scanner leaves to the origin. */
    if (!parsed && json_error_code(&objection) == json_error_invalid_syntax)
        INVARIANT(*error || strstr(objection.text, "Unicode"));
    json_decref(parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    for (int strict = 0; strict <= 1; strict++) {
        AUTO_BUF struct buf whole = {0};
        AUTO_BUF struct buf pieces = {0};
        buf_add_text(&whole, scan_pieces(text, strict, size, 64, &whole));
        buf_add_text(&pieces, scan_pieces(text, strict, 1 + size % 19, 64, &pieces));
        INVARIANT(slice_equal(buf_slice(&whole), buf_slice(&pieces)));
    }
    compare_with_jansson(text);
    return 0;
}
