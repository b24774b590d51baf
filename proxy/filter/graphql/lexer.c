#include "proxy/filter/graphql/lexer.h"

#include "base/encoding.h"

#define BLOCK_QUOTE SLICE("\"\"\"")

enum { HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00, LAST_CODE_POINT = 0x10ffff };
enum { BRACED_ESCAPE_MAX_DIGITS = 8 };

void lexer_fail(struct lexer *lexer, const char *error)
{
    *lexer = (struct lexer){.error = lexer->error ? lexer->error : error};
}

static bool is_name_byte(char c)
{
    return ascii_alnum(c) || c == '_';
}

static bool take_one_of(struct slice *rest, struct slice bytes)
{
    if (!rest->len || !slice_has_byte(bytes, rest->at[0]))
        return false;
    *rest = slice_after(*rest, 1);
    return true;
}

static bool take_run(struct slice *rest, bool (*belongs)(char))
{
    size_t count = 0;
    while (count < rest->len && belongs(rest->at[count]))
        count++;
    *rest = slice_after(*rest, count);
    return count > 0;
}

/* A server written in C may stop at a NUL. */
static bool take_character(struct slice *rest)
{
    size_t length = rest->len && rest->at[0] ? utf8_char_length(*rest) : 0;
    *rest = slice_after(*rest, length);
    return length > 0;
}

/* Some servers end a comment at LF alone, and others at any of Unicode's line breaks. */
static bool skip_comment(struct slice *rest)
{
    while (rest->len && rest->at[0] != '\n' && !slice_starts(*rest, SLICE("\r\n"))) {
        bool ambiguous = ((unsigned char)rest->at[0] < ' ' && rest->at[0] != '\t') ||
                         slice_starts(*rest, SLICE("\xc2\x85")) ||
                         slice_starts(*rest, SLICE("\xe2\x80\xa8")) ||
                         slice_starts(*rest, SLICE("\xe2\x80\xa9"));
        if (ambiguous || !take_character(rest))
            return false;
    }
    return true;
}

static bool skip_ignored(struct slice *rest)
{
    for (;;) {
        if (take_one_of(rest, SLICE(" \n,\t\r")) || slice_take_prefix(rest, SLICE("\xef\xbb\xbf")))
            continue;
        if (!slice_take_prefix(rest, SLICE("#")))
            return true;
        if (!skip_comment(rest))
            return false;
    }
}

static bool take_number(struct slice *rest)
{
    slice_take_prefix(rest, SLICE("-"));
    if (!slice_take_prefix(rest, SLICE("0")) && !take_run(rest, ascii_digit))
        return false;
    if (slice_take_prefix(rest, SLICE(".")) && !take_run(rest, ascii_digit))
        return false;
    if (take_one_of(rest, SLICE("eE"))) {
        take_one_of(rest, SLICE("+-"));
        if (!take_run(rest, ascii_digit))
            return false;
    }
    return !rest->len || !(is_name_byte(rest->at[0]) || rest->at[0] == '.');
}

static bool take_utf16(struct slice *rest, uint64_t *unit)
{
    struct slice digits;
    return slice_take(rest, 4, &digits) && slice_hex_to_u64(digits, unit);
}

static bool is_surrogate(uint64_t point)
{
    return point >> 11 == HIGH_SURROGATES >> 11;
}

/* What follows a backslash. */
static bool take_escape(struct slice *rest)
{
    uint64_t point;
    struct slice digits;
    if (slice_take_prefix(rest, SLICE("u{")))
        return slice_take_until(rest, '}', &digits) && digits.len <= BRACED_ESCAPE_MAX_DIGITS &&
               slice_hex_to_u64(digits, &point) && point <= LAST_CODE_POINT && !is_surrogate(point);
    if (!slice_take_prefix(rest, SLICE("u")))
        return take_one_of(rest, SLICE("\"\\/bfnrt"));
    if (!take_utf16(rest, &point))
        return false;
    return !is_surrogate(point) ||
           (point < LOW_SURROGATES && slice_take_prefix(rest, SLICE("\\u")) &&
            take_utf16(rest, &point) && is_surrogate(point) && point >= LOW_SURROGATES);
}

/* These two begin after the opening quotes, and return an error or NULL. */

static const char *take_string(struct slice *rest)
{
    while (!slice_take_prefix(rest, SLICE("\""))) {
        if (take_one_of(rest, SLICE("\r\n")) ||
            !(slice_take_prefix(rest, SLICE("\\")) ? take_escape(rest) : take_character(rest)))
            return GRAPHQL_INVALID;
    }
    return NULL;
}

/* Some servers read two backslashes as one escape, or count a fourth quote as part of the text. */
static const char *take_block_string(struct slice *rest)
{
    static const char ambiguous[] = "has a block string whose end servers disagree on";
    while (!slice_take_prefix(rest, BLOCK_QUOTE)) {
        if (slice_starts(*rest, SLICE("\\\\\"\"\"")))
            return ambiguous;
        if (!slice_take_prefix(rest, SLICE("\\\"\"\"")) && !take_character(rest))
            return GRAPHQL_INVALID;
    }
    return slice_starts(*rest, SLICE("\"")) ? ambiguous : NULL;
}

static const char *take_token(struct slice *rest, enum token_kind *kind)
{
    *kind = TOKEN_PUNCTUATOR;
    if (take_one_of(rest, SLICE("{}():$@[]!=")) || slice_take_prefix(rest, SLICE("...")))
        return NULL;
    *kind = TOKEN_STRING;
    if (slice_take_prefix(rest, BLOCK_QUOTE))
        return take_block_string(rest);
    if (slice_take_prefix(rest, SLICE("\"")))
        return take_string(rest);
    *kind = rest->at[0] == '-' || ascii_digit(rest->at[0]) ? TOKEN_NUMBER : TOKEN_NAME;
    bool taken = *kind == TOKEN_NUMBER ? take_number(rest) : take_run(rest, is_name_byte);
    return taken ? NULL : GRAPHQL_INVALID;
}

void lexer_advance(struct lexer *lexer)
{
    if (!skip_ignored(&lexer->rest))
        lexer_fail(lexer, "has a comment whose end servers disagree on");
    struct slice start = lexer->rest;
    lexer->kind = TOKEN_END;
    const char *error = start.len ? take_token(&lexer->rest, &lexer->kind) : NULL;
    lexer->token = slice_first(start, start.len - lexer->rest.len);
    if (error)
        lexer_fail(lexer, error);
}
