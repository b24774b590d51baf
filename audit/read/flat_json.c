#include "audit/read/flat_json.h"

#include "base/word.h"

/* So many digits fit a double exactly, and one division then rounds as strtod does. */
enum { EXACT_DIGITS = 15 };

/* Takes the byte and the spaces after it. */
static inline bool take_mark(struct slice *rest, char mark)
{
    if (!rest->len || rest->at[0] != mark)
        return false;
    do
        *rest = slice_after(*rest, 1);
    while (rest->len && rest->at[0] == ' ');
    return true;
}

static inline bool take_text(struct slice *rest, struct slice *text)
{
    if (!slice_starts(*rest, SLICE("\"")))
        return false;
    *rest = slice_after(*rest, 1);
    size_t len = 0;
    for (uint64_t word; word_at(*rest, len, &word) && !word_has(word, '"');)
        len += sizeof word;
    while (len < rest->len && rest->at[len] != '"')
        len++;
    bool closed = len < rest->len;
    *text = slice_first(*rest, len);
    *rest = slice_after(*rest, len + 1);
    return closed;
}

static size_t take_digits(struct slice *rest, double *value)
{
    size_t count = 0;
    while (count < rest->len && count <= EXACT_DIGITS && ascii_digit(rest->at[count]))
        *value = *value * 10 + (rest->at[count++] - '0');
    *rest = slice_after(*rest, count);
    return count;
}

static bool take_number(struct slice *rest, double *value)
{
    bool starts_with_zero = slice_starts(*rest, SLICE("0"));
    size_t whole = take_digits(rest, value), places = 0;
    if (!whole || (starts_with_zero && whole > 1))
        return false;
    if (slice_take_prefix(rest, SLICE(".")) && !(places = take_digits(rest, value)))
        return false;
    double scale = 1;
    for (size_t i = 0; i < places; i++)
        scale *= 10;
    *value /= scale;
    return whole + places <= EXACT_DIGITS;
}

static bool take_list(struct slice *rest, struct flat_value *value)
{
    if (take_mark(rest, ']'))
        return true;
    value->kind = VALUE_LIST;
    struct slice item;
    do {
        if (!take_text(rest, &item))
            return false;
    } while (take_mark(rest, ','));
    return take_mark(rest, ']');
}

static bool take_value(struct slice *rest, struct flat_value *value)
{
    *value = (struct flat_value){VALUE_OTHER};
    if (slice_starts(*rest, SLICE("\""))) {
        value->kind = VALUE_TEXT;
        return take_text(rest, &value->text);
    }
    if (rest->len && ascii_digit(rest->at[0])) {
        value->kind = VALUE_NUMBER;
        return take_number(rest, &value->number);
    }
    if (slice_take_prefix(rest, SLICE("true")))
        value->kind = VALUE_TRUE;
    else if (slice_take_prefix(rest, SLICE("null")))
        value->kind = VALUE_NULL;
    else
        return take_mark(rest, '[') ? take_list(rest, value)
                                    : slice_take_prefix(rest, SLICE("false"));
    return true;
}

/* Its members are checked, and not kept. */
static bool take_inner_object(struct slice *rest, struct flat_value *value)
{
    struct slice name;
    do {
        if (!take_text(rest, &name) || !take_mark(rest, ':') || !take_value(rest, value))
            return false;
    } while (take_mark(rest, ','));
    *value = (struct flat_value){VALUE_OTHER};
    return take_mark(rest, '}');
}

/* Without a branch, so that the compiler tests a whole block at once. */
static inline bool has_special_byte(const char *bytes, size_t len)
{
    uint8_t special = 0;
    for (size_t i = 0; i < len; i++)
        special |= ((uint8_t)(bytes[i] - ' ') >= 0x7f - ' ') | (bytes[i] == '\\');
    return special;
}

static bool is_plain_ascii(struct slice line)
{
    enum { BLOCK_BYTES = 32 };
    for (; line.len >= BLOCK_BYTES; line = slice_after(line, BLOCK_BYTES))
        if (has_special_byte(line.at, BLOCK_BYTES))
            return false;
    return !has_special_byte(line.at, line.len);
}

static size_t bucket_of(struct slice name)
{
    return name.len ? (name.len * 11 + (uint8_t)name.at[0] * 5U + (uint8_t)name.at[name.len - 1]) %
                          FLAT_BUCKETS
                    : 0;
}

bool flat_parse(struct slice line, struct flat_object *object)
{
    object->count = 0;
    if (!is_plain_ascii(line) || !take_mark(&line, '{'))
        return false;
    memset(object->last_in_bucket, 0, sizeof object->last_in_bucket);
    uint8_t count = 0;
    do {
        if (count == FLAT_MEMBERS || !take_text(&line, &object->names[count]) ||
            !take_mark(&line, ':'))
            return false;
        struct flat_value *value = &object->values[count];
        if (!(take_mark(&line, '{') ? take_inner_object(&line, value) : take_value(&line, value)))
            return false;
        uint8_t *last = &object->last_in_bucket[bucket_of(object->names[count])];
        object->earlier_in_bucket[count] = *last;
        *last = ++count;
    } while (take_mark(&line, ','));
    if (!take_mark(&line, '}') || line.len)
        return false;
    object->count = count;
    return true;
}

struct flat_value flat_find(const struct flat_object *object, struct slice name)
{
    size_t i = object->count ? object->last_in_bucket[bucket_of(name)] : 0;
    while (i && !slice_equal(object->names[i - 1], name))
        i = object->earlier_in_bucket[i - 1];
    return i ? object->values[i - 1] : (struct flat_value){VALUE_ABSENT};
}
