#include "proxy/filter/inject/range.h"

#include <inttypes.h>

#define OPEN_END ((uint64_t)INT64_MAX)
#define AZURE_RANGE SLICE("x-ms-range")

static bool read_position(struct slice text, uint64_t *position)
{
    return slice_to_u64(slice_trim(text), position) && *position <= OPEN_END;
}

static enum range_kind read_range(struct slice text, struct widened_range *range)
{
    struct slice unit, first;
    if (!slice_take_until(&text, '=', &unit) || !slice_equal_nocase(unit, SLICE("bytes")) ||
        !slice_take_until(&text, '-', &first))
        return RANGE_NONE;
    if (first.len == 0)
        return read_position(text, &range->last) && range->last ? RANGE_SUFFIX : RANGE_NONE;
    range->last = OPEN_END;
    bool valid = read_position(first, &range->first) &&
                 (text.len == 0 || read_position(text, &range->last)) &&
                 range->first <= range->last;
    return valid ? RANGE_SPAN : RANGE_NONE;
}

void range_widen(struct widened_range *range, struct http_head *request, struct arena *arena,
                 uint64_t margin)
{
    struct slice name = SLICE("Range");
    /* Azure's clients use a header of their own, which overrides the usual one. */
    if (http_field_find(&request->fields, AZURE_RANGE)) {
        http_field_remove(&request->fields, name);
        name = AZURE_RANGE;
    }
    struct field *field = http_field_find(&request->fields, name);
    if (!field)
        return;
    range->margin = margin;
    if (http_field_count(&request->fields, name) == 1) {
        /* Some APIs page through lists with a unit of their own. */
        if (!slice_starts_nocase(field->value, SLICE("bytes")))
            return;
        range->kind = read_range(field->value, range);
    }
    uint64_t first = range->first - LESSER(range->first, margin);
    uint64_t last = LESSER(range->last + margin, OPEN_END);
    if (range->kind == RANGE_NONE)
        http_field_remove(&request->fields, name);
    else if (range->kind == RANGE_SUFFIX)
        field->value = arena_printf(arena, "bytes=-%" PRIu64, last);
    else if (last == OPEN_END)
        field->value = arena_printf(arena, "bytes=%" PRIu64 "-", first);
    else
        field->value = arena_printf(arena, "bytes=%" PRIu64 "-%" PRIu64, first, last);
}

bool range_narrow(struct widened_range *range, struct http_head *response, struct arena *arena,
                  uint64_t cut_margin)
{
    struct field *field = http_field_find(&response->fields, SLICE("Content-Range"));
    struct slice total = field ? field->value : (struct slice){0};
    uint64_t start, end;
    if (!field || !slice_equal_nocase(slice_take_item(&total, ' '), SLICE("bytes")) ||
        !read_position(slice_take_item(&total, '-'), &start) ||
        !read_position(slice_take_item(&total, '/'), &end) || start > end)
        return false;
    uint64_t first = range->first, last = LESSER(range->last, end);
    if (range->kind == RANGE_SUFFIX) {
        first = end + 1 - LESSER(range->last, end + 1);
        last = end;
    }
    /* An origin may send less than it was asked for, and so end inside a secret. */
    uint64_t size;
    if (read_position(total, &size) && end + 1 < size) {
        if (end < first + cut_margin)
            return false;
        last = LESSER(last, end - cut_margin);
    }
    if (start > 0 && start + range->margin > first)
        return false;
    range->trims = true;
    if (first <= last) {
        range->skip = first - start;
        range->keep = last - first + 1;
        field->value = arena_printf(arena, "bytes %" PRIu64 "-%" PRIu64 "/%.*s", first, last,
                                    SLICE_ARG(total));
    } else {
        response->status = 416;
        response->reason = SLICE("Range Not Satisfiable");
        field->value = arena_printf(arena, "bytes */%.*s", SLICE_ARG(total));
    }
    response->length = range->keep;
    http_field_remove(&response->fields, SLICE("Content-Digest"));
    http_field_remove(&response->fields, SLICE("Content-MD5"));
    return true;
}

bool range_is_of_bytes(const struct http_head *request, const struct http_head *response)
{
    const struct http_fields *fields = &response->fields;
    return slice_starts_nocase(http_field_value(&request->fields, SLICE("Range")),
                               SLICE("bytes")) ||
           slice_starts_nocase(http_field_value(fields, SLICE("Content-Range")), SLICE("bytes")) ||
           slice_starts_nocase(http_field_value(fields, SLICE("Content-Type")),
                               SLICE("multipart/byteranges"));
}

struct slice range_trim(struct widened_range *range, struct slice bytes)
{
    if (!range->trims)
        return bytes;
    size_t skipped = LESSER(range->skip, bytes.len);
    bytes = slice_after(bytes, skipped);
    bytes = slice_first(bytes, LESSER(range->keep, bytes.len));
    range->skip -= skipped;
    range->keep -= bytes.len;
    return bytes;
}
