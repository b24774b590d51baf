/* The ways in which percent encoding, JSON and line wrapping can write a text. Each byte stands as
 * itself or as an escape, and one line break may come between any two. An escape may itself be
 * escaped once more in the same way, as in a URL within a URL, or JSON within JSON. */
#pragma once

#include "base/slice.h"

enum {
    ESCAPE_BYTES = 8,                  /* The longest: three backslashes, 'u' and four digits. */
    SPELLING_BYTES = 3 * ESCAPE_BYTES, /* For one byte, with an escaped CR LF before it. */
    /* A text that ends with this many of a secret's first bytes is taken for a truncated echo. */
    TRUNCATED_ECHO_BYTES = 8,
};

/* Whether an escape or a line break can begin with this byte. */
static inline bool spelling_is_special(char c)
{
    return c == '%' || c == '\\' || c == '\n' || c == '\r';
}

/* What keys and base64 are made of. */
static inline bool spelling_is_key_byte(char c)
{
    return ascii_alnum(c) || c == '-' || c == '_' || c == '+' || c == '/' || c == '=' || c == '.';
}

enum reading { READING_NONE, READING_WHOLE, READING_TRUNCATED };

/* Decodes the first `count` bytes, for a text that is known to stand for ASCII with no special
 * byte. Only with `breaks_first` may a line break come before the first. */
enum reading spelling_decode(struct slice text, bool breaks_first, char *out, size_t count);

/* The length of the longest spelling of `secret` at the front of `text`, or 0. */
size_t spelling_match(struct slice secret, struct slice text);

/* Whether all of `text` is an unfinished spelling of `secret`, of at least `least` of its bytes.
 * Past TRUNCATED_ECHO_BYTES, any key byte stands for any other. If it did not, a sandbox could have
 * its guesses echoed, and learn the secret byte by byte from which of them are masked. */
bool spelling_is_unfinished(struct slice secret, struct slice text, size_t least);
