#include "secrets/spelling.h"

#include "base/encoding.h"

enum { MAX_BACKSLASHES = 3 }; /* JSON within JSON writes '/' as \\\/ at most. */
enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATES = 0x400 };
/* A spelling leaves a secret's own '%' as it is everywhere or nowhere, and so too its backslash. */
enum { ESCAPES_PERCENT = 1, ESCAPES_BACKSLASH = 2, STYLES = 4 };

/* The take functions may leave `rest` anywhere, unless they return READING_WHOLE. */
static enum reading take_hex(struct slice *rest, size_t digits, uint32_t *code)
{
    *code = 0;
    for (size_t i = 0; i < digits; i++) {
        if (i == rest->len)
            return READING_TRUNCATED;
        int digit = hex_digit_value(rest->at[i]);
        if (digit < 0)
            return READING_NONE;
        *code = *code << 4 | (uint32_t)digit;
    }
    *rest = slice_after(*rest, digits);
    return READING_WHOLE;
}

static enum reading take_percent_escape(struct slice *rest, bool nested, uint32_t *code)
{
    *rest = slice_after(*rest, 1);
    enum reading reading = take_hex(rest, 2, code);
    return reading == READING_WHOLE && nested && *code == '%' ? take_hex(rest, 2, code) : reading;
}

static enum reading take_json_escape(struct slice *rest, bool nested, uint32_t *code)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    size_t backslashes = 1;
    while (nested && backslashes < LESSER(rest->len, MAX_BACKSLASHES) &&
           rest->at[backslashes] == '\\')
        backslashes++;
    if (backslashes == rest->len)
        return READING_TRUNCATED;
    char letter = rest->at[backslashes];
    *rest = slice_after(*rest, backslashes + 1);
    if (letter == 'u')
        return take_hex(rest, 4, code);
    for (size_t i = 0; letters[i]; i++) {
        if (letters[i] == letter) {
            *code = (uint8_t)meanings[i];
            return READING_WHOLE;
        }
    }
    return READING_NONE;
}

/* A byte as it is, or an escape. The code is a byte, or one of JSON's UTF-16 units. */
static enum reading take_code(struct slice *rest, bool nested, uint32_t *code)
{
    if (rest->len == 0)
        return READING_TRUNCATED;
    if (rest->at[0] == '%')
        return take_percent_escape(rest, nested, code);
    if (rest->at[0] == '\\')
        return take_json_escape(rest, nested, code);
    *code = (uint8_t)rest->at[0];
    *rest = slice_after(*rest, 1);
    return READING_WHOLE;
}

/* Takes LF or CR LF, if that comes next. Returns false if the text ends before that is known. */
static bool skip_line_break(struct slice *text)
{
    if (text->len == 0 || !spelling_is_special(text->at[0]))
        return true;
    struct slice rest = *text;
    uint32_t code;
    enum reading reading = take_code(&rest, true, &code);
    if (reading == READING_WHOLE && code == '\r') {
        if (text->at[0] == '\r' && rest.len && rest.at[0] != '\n')
            return true;
        reading = take_code(&rest, true, &code);
    }
    if (reading == READING_WHOLE && code == '\n')
        *text = rest;
    return reading != READING_TRUNCATED;
}

enum reading spelling_decode(struct slice text, bool breaks_first, char *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t code;
        if ((i || breaks_first) && !skip_line_break(&text))
            return READING_TRUNCATED;
        enum reading reading = take_code(&text, true, &code);
        if (reading != READING_WHOLE)
            return reading;
        if (code > INT8_MAX)
            return READING_NONE;
        out[i] = (char)code;
    }
    return READING_WHOLE;
}

/* JSON's escape for a character beyond ASCII, whose first unit is taken already. An origin that
 * reads headers as Latin-1 writes an escape for each byte instead. */
static enum reading take_wide_character(struct slice *secret, struct slice *text, uint32_t code)
{
    size_t length = utf8_char_length(*secret);
    uint32_t wanted = (uint8_t)secret->at[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        wanted = wanted << 6 | ((uint8_t)secret->at[i] & 0x3f);
    if (wanted > UINT16_MAX && code == HIGH_SURROGATE + (wanted - UINT16_MAX - 1) / SURROGATES) {
        enum reading reading = take_code(text, true, &code);
        if (reading != READING_WHOLE)
            return reading;
        wanted = LOW_SURROGATE + wanted % SURROGATES;
    }
    if (length > 1 && code == wanted)
        *secret = slice_after(*secret, length);
    else if (code == (uint8_t)secret->at[0])
        *secret = slice_after(*secret, 1);
    else
        return READING_NONE;
    return READING_WHOLE;
}

/* Takes one character off both. */
static enum reading take_character(struct slice *secret, struct slice *text, unsigned style,
                                   bool any_key_byte)
{
    char wanted = secret->at[0];
    uint32_t code = (uint8_t)wanted;
    if (text->len == 0)
        return READING_TRUNCATED;
    char first = text->at[0];
    bool escaped = (wanted == '%' && (style & ESCAPES_PERCENT)) ||
                   (wanted == '\\' && (style & ESCAPES_BACKSLASH));
    if (first == wanted && !escaped) {
        *text = slice_after(*text, 1);
    } else {
        enum reading reading = take_code(text, first != wanted, &code);
        if (reading != READING_WHOLE)
            return reading;
    }
    if (first == '\\' && code > INT8_MAX)
        return take_wide_character(secret, text, code);
    bool alike = any_key_byte && code <= INT8_MAX && spelling_is_key_byte((char)code) &&
                 spelling_is_key_byte(wanted);
    if (code != (uint8_t)wanted && !alike)
        return READING_NONE;
    *secret = slice_after(*secret, 1);
    return READING_WHOLE;
}

/* Takes off both as much as agrees. The first `exact` bytes of the secret must be themselves. */
static enum reading take_spelling(struct slice *secret, struct slice *text, unsigned style,
                                  size_t exact)
{
    enum reading reading = READING_WHOLE;
    for (size_t length = secret->len; secret->len && reading == READING_WHOLE;) {
        size_t taken = length - secret->len;
        struct slice after_break = *text;
        bool may_break = taken && secret->at[0] != '\n' && secret->at[0] != '\r' &&
                         (text->len == 0 || text->at[0] != secret->at[0]);
        if (may_break && !skip_line_break(&after_break))
            return READING_TRUNCATED;
        *text = after_break;
        reading = take_character(secret, text, style, taken >= exact);
    }
    return reading;
}

/* Styles differ only once a '%' or a backslash of the secret has been reached. */
static bool style_mattered(struct slice secret, struct slice rest)
{
    struct slice reached = slice_first(secret, secret.len - rest.len + 1);
    return slice_has_byte(reached, '%') || slice_has_byte(reached, '\\');
}

size_t spelling_match(struct slice secret, struct slice text)
{
    size_t longest = 0;
    for (unsigned style = 0; style < STYLES; style++) {
        struct slice wanted = secret, rest = text;
        if (take_spelling(&wanted, &rest, style, SIZE_MAX) == READING_WHOLE)
            longest = GREATER(longest, text.len - rest.len);
        if (style == 0 && !style_mattered(secret, wanted))
            break;
    }
    return longest;
}

bool spelling_is_unfinished(struct slice secret, struct slice text, size_t least)
{
    for (unsigned style = 0; style < STYLES; style++) {
        struct slice wanted = secret, rest = text;
        if (take_spelling(&wanted, &rest, style, TRUNCATED_ECHO_BYTES) == READING_TRUNCATED &&
            secret.len - wanted.len >= least)
            return true;
        if (style == 0 && !style_mattered(secret, wanted))
            break;
    }
    return false;
}
