#include "proxy/filter/json_walk.h"

#include "proxy/filter/json_scan.h"
#include "proxy/filter/simd.h"

enum { LEAST_TEXT_BYTES = 64 };

static const struct json_watch whole_document = {0};

bool json_is_well_formed(struct slice document)
{
    CLEANUP(json_scan_free)
    struct json_scan scan = {
        .terms = {.on_value = json_ignore_value, .max_text_bytes = KIB, .strict = true}};
    json_scan_feed(&scan, document);
    return json_scan_finish(&scan);
}

/* Of the string or container at the front. */
static size_t enclosed_length(struct slice text)
{
    size_t depth = 0, escaped_at = SIZE_MAX;
    bool quoted = false;
    for (size_t i = 0; i < text.len; i += SIMD_BYTES) {
        for (unsigned marks = json_structure_marks(text, i); marks; marks &= marks - 1) {
            size_t at = i + simd_first(marks);
            char mark = text.at[at];
            if (at == escaped_at)
                continue;
            if (mark == '"')
                quoted = !quoted;
            else if (mark == '\\')
                escaped_at = at + 1;
            else if (!quoted)
                depth = mark == '{' || mark == '[' ? depth + 1 : depth - 1;
            if (!quoted && depth == 0)
                return at + 1;
        }
    }
    return text.len;
}

static bool is_separator(char c)
{
    return c == ',' || c == ':' || (unsigned char)c <= ' ';
}

/* Empty at the end of the container. */
static struct slice take_value(struct slice *rest)
{
    while (rest->len && is_separator(rest->at[0]))
        *rest = slice_after(*rest, 1);
    size_t length = 0;
    if (json_spells_string(*rest) || json_spells_object(*rest) || json_spells_array(*rest))
        length = enclosed_length(*rest);
    else
        while (length < rest->len && !is_separator(rest->at[length]) && rest->at[length] != '}' &&
               rest->at[length] != ']')
            length++;
    struct slice value = slice_first(*rest, length);
    *rest = slice_after(*rest, length);
    return value;
}

struct json_cursor json_enter(struct slice value)
{
    if (!json_spells_object(value) && !json_spells_array(value))
        return (struct json_cursor){0};
    return (struct json_cursor){slice_after(value, 1), json_spells_object(value)};
}

bool json_next(struct json_cursor *cursor, struct json_item *item)
{
    item->key = cursor->in_object ? take_value(&cursor->rest) : SLICE("");
    item->value = take_value(&cursor->rest);
    return item->value.len > 0;
}

struct slice json_member(struct slice object, struct slice name)
{
    AUTO_BUF struct buf room = {0};
    struct slice found = {0};
    struct json_item item;
    for (struct json_cursor cursor = json_enter(object); json_next(&cursor, &item);)
        if (slice_equal(json_unquote(item.key, &room), name))
            found = item.value;
    return found;
}

static void keep_text(void *room, const struct json_value *value)
{
    buf_add(room, value->text);
}

struct slice json_unquote(struct slice value, struct buf *room)
{
    if (!json_spells_string(value) || value.len < 2)
        return SLICE("");
    if (!slice_has_byte(value, '\\'))
        return slice_after(slice_first(value, value.len - 1), 1);
    buf_truncate(room, 0);
    CLEANUP(json_scan_free)
    struct json_scan scan = {
        .terms = {&whole_document, keep_text, room, GREATER(value.len, LEAST_TEXT_BYTES)}};
    room->failed |= !json_scan_feed(&scan, value);
    return room->failed ? SLICE("") : buf_slice(room);
}

void json_write_key(struct buf *out, struct slice key)
{
    if (!slice_ends(buf_slice(out), SLICE("{")) && !slice_ends(buf_slice(out), SLICE("[")))
        buf_add_byte(out, ',');
    buf_add(out, key);
    if (key.len)
        buf_add_byte(out, ':');
}

void json_write_item(struct buf *out, struct json_item item)
{
    json_write_key(out, item.key);
    buf_add(out, item.value);
}
