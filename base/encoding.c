#include "base/encoding.h"

#include "base/word.h"

static void add_hex_byte(struct buf *out, char byte, const char *digits)
{
    char pair[] = {digits[(uint8_t)byte >> 4], digits[byte & 15]};
    buf_add(out, (struct slice){pair, sizeof pair});
}

void hex_encode(struct buf *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.len; i++)
        add_hex_byte(out, bytes.at[i], "0123456789abcdef");
}

int hex_digit_value(char digit)
{
    char lower = ascii_lower(digit);
    if (ascii_digit(digit))
        return digit - '0';
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

#define BASE64_SHARED "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static void add_sextets(struct buf *out, struct slice bytes, const char *alphabet)
{
    unsigned bits = 0, held = 0;
    for (size_t i = 0; i < bytes.len; i++) {
        bits = (bits & 0xff) << 8 | (uint8_t)bytes.at[i];
        for (held += 8; held >= 6; held -= 6)
            buf_add_byte(out, alphabet[bits >> (held - 6) & 63]);
    }
    if (held)
        buf_add_byte(out, alphabet[bits << (6 - held) & 63]);
}

void base64_encode(struct buf *out, struct slice bytes)
{
    add_sextets(out, bytes, BASE64_SHARED "+/");
    buf_add(out, slice_first(SLICE("=="), (3 - bytes.len % 3) % 3));
}

void base64url_encode(struct buf *out, struct slice bytes)
{
    add_sextets(out, bytes, BASE64_SHARED "-_");
}

static int sextet_value(char c)
{
    if (ascii_digit(c))
        return c - '0' + 52;
    if (ascii_alnum(c))
        return c >= 'a' ? c - 'a' + 26 : c - 'A';
    if (c == '+' || c == '-')
        return 62;
    return c == '/' || c == '_' ? 63 : -1;
}

bool base64_decode(struct buf *out, struct slice text)
{
    for (int i = 0; i < 2 && slice_ends(text, SLICE("=")); i++)
        text.len--;
    unsigned bits = 0, held = 0;
    for (size_t i = 0; i < text.len; i++) {
        int sextet = sextet_value(text.at[i]);
        if (sextet < 0)
            return false;
        bits = (bits & 0xff) << 6 | (unsigned)sextet;
        held += 6;
        if (held >= 8) {
            held -= 8;
            buf_add_byte(out, (char)(bits >> held));
        }
    }
    return held < 6 && !out->failed;
}

void percent_encode(struct buf *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        char c = bytes.at[i];
        bool unreserved = ascii_alnum(c) || slice_has_byte(SLICE("-._~"), c);
        buf_add_byte(out, unreserved ? c : '%');
        if (!unreserved)
            add_hex_byte(out, c, "0123456789ABCDEF");
    }
}

void percent_decode(struct buf *out, struct slice text)
{
    while (text.len) {
        uint64_t byte;
        bool escaped = text.len >= 3 && text.at[0] == '%' &&
                       slice_hex_to_u64(slice_first(slice_after(text, 1), 2), &byte);
        buf_add_byte(out, escaped ? (char)byte : text.at[0]);
        text = slice_after(text, escaped ? 3 : 1);
    }
}

/* Returns the length, or 0 for what RFC 3629 forbids: overlong forms and surrogates too. */
static size_t utf8_decode(struct slice bytes, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *point = bytes.len ? (uint8_t)bytes.at[0] : 0xff;
    if (*point < 0x80)
        return 1;
    size_t len = *point >= 0xf0 ? 4 : *point >= 0xe0 ? 3 : 2;
    if (*point < 0xc0 || *point > 0xf4 || len > bytes.len)
        return 0;
    *point &= 0x7fU >> len;
    for (size_t i = 1; i < len; i++) {
        if ((bytes.at[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes.at[i] & 0x3f);
    }
    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point < least[len] || *point > 0x10ffff || surrogate ? 0 : len;
}

size_t utf8_char_length(struct slice bytes)
{
    uint32_t point;
    return utf8_decode(bytes, &point);
}

/* Controls, and the characters that readers split lines at or that reorder text. */
static bool is_invisible(uint32_t point)
{
    return point < ' ' || (point >= 0x7f && point <= 0x9f) || point == 0x61c || point == 0x200e ||
           point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
           (point >= 0x2066 && point <= 0x2069);
}

static bool is_plain_word(uint64_t word)
{
    return word_is_ascii(word) && !word_has_below(word, ' ') && !word_has(word, 0x7f) &&
           !word_has(word, '"') && !word_has(word, '\\');
}

static size_t plain_run(struct slice bytes)
{
    size_t n = 0;
    for (uint64_t word; word_at(bytes, n, &word) && is_plain_word(word);)
        n += sizeof word;
    for (; n < bytes.len; n++) {
        uint8_t c = (uint8_t)bytes.at[n];
        if (c < ' ' || c >= 0x7f || c == '"' || c == '\\')
            break;
    }
    return n;
}

/* Adds the character at the front, which is not plain ASCII, and returns the bytes it took. */
static size_t add_json_character(struct buf *out, struct slice bytes)
{
    uint32_t point;
    size_t len = utf8_decode(bytes, &point);
    if (!len) {
        buf_add(out, SLICE("\xef\xbf\xbd"));
        return 1;
    }
    if (point == '"' || point == '\\' || point == '\n') {
        char pair[] = {'\\', point == '\n' ? 'n' : (char)point};
        buf_add(out, (struct slice){pair, sizeof pair});
    } else if (is_invisible(point)) {
        char pair[] = {(char)(point >> 8), (char)point};
        buf_add(out, SLICE("\\u"));
        hex_encode(out, (struct slice){pair, sizeof pair});
    } else {
        buf_add(out, slice_first(bytes, len));
    }
    return len;
}

void json_quote(struct buf *out, struct slice bytes)
{
    buf_add_byte(out, '"');
    while (bytes.len) {
        size_t n = plain_run(bytes);
        buf_add(out, slice_first(bytes, n));
        bytes = slice_after(bytes, n ? n : add_json_character(out, bytes));
    }
    buf_add_byte(out, '"');
}

void terminal_escape(struct buf *out, struct slice bytes)
{
    while (bytes.len) {
        uint32_t point;
        size_t len = utf8_decode(bytes, &point);
        if (len && !is_invisible(point)) {
            buf_add(out, slice_first(bytes, len));
        } else {
            len = 1;
            buf_add(out, SLICE("\\x"));
            hex_encode(out, slice_first(bytes, 1));
        }
        bytes = slice_after(bytes, len);
    }
}
