#include "audit/read/flat_json.h"

/* So many digits fit a double exactly, and one division then rounds as strtod does. */
enum { EXACT_DIGITS = 15 };

/* Takes the byte and the spaces after it. */
static bool take_mark(struct slice *rest, char mark)
{
    if (!rest->len || rest->at[0] != mark)
        return false;
    do
        *rest = slice_after(*rest, 1);
    while (rest->len && rest->at[0] == ' ');
    return true;
}

static bool take_text(struct slice *rest, struct slice *text)
{
    if (!slice_starts(*rest, SLICE("\"")))
        return false;
    *rest = slice_after(*rest, 1);
    return slice_take_until(rest, '"', text);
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

static bool is_plain_ascii(struct slice line)
{
    bool plain = true;
    for (size_t i = 0; i < line.len; i++)
        plain &= (uint8_t)(line.at[i] - ' ') < 0x7f - ' ';
    return plain && !slice_has_byte(line, '\\');
}

bool flat_parse(struct slice line, struct flat_object *object)
{
    object->count = 0;
    if (!is_plain_ascii(line) || !take_mark(&line, '{'))
        return false;
    size_t count = 0;
    do {
        if (count == FLAT_MEMBERS || !take_text(&line, &object->names[count]) ||
            !take_mark(&line, ':') || !take_value(&line, &object->values[count]))
            return false;
        count++;
    } while (take_mark(&line, ','));
    if (!take_mark(&line, '}') || line.len)
        return false;
    object->count = count;
    return true;
}

struct flat_value flat_find(const struct flat_object *object, struct slice name)
{
    for (size_t i = object->count; i-- > 0;)
        if (slice_equal(object->names[i], name))
            return object->values[i];
    return (struct flat_value){VALUE_ABSENT};
}
