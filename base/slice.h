/* A borrowed run of bytes, passed by value. Input is read by taking pieces off a slice's front. */
#pragma once

#include "base/common.h"

struct slice {
    const char *at; /* May be NULL when len is 0. Not NUL-terminated. */
    size_t len;
};

#define SLICE_INIT(literal)                                                                        \
    {                                                                                              \
        "" literal, sizeof(literal) - 1                                                            \
    }
#define SLICE(literal) ((struct slice)SLICE_INIT(literal))
#define SLICE_ARG(s) (int)(s).len, (s).at ? (s).at : "" /* For "%.*s". */

static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

/* The first n bytes, or all if there are fewer. */
static inline struct slice slice_first(struct slice s, size_t n)
{
    return (struct slice){s.at, LESSER(n, s.len)};
}

/* What follows the first n bytes; empty if there are fewer. */
static inline struct slice slice_after(struct slice s, size_t n)
{
    n = LESSER(n, s.len);
    return n ? (struct slice){s.at + n, s.len - n} : s;
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.at, b.at, a.len) == 0);
}

static inline bool slice_starts(struct slice s, struct slice prefix)
{
    return slice_equal(slice_first(s, prefix.len), prefix);
}

static inline bool slice_ends(struct slice s, struct slice suffix)
{
    return s.len >= suffix.len && slice_equal(slice_after(s, s.len - suffix.len), suffix);
}

static inline char ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? (char)(c + ('a' - 'A')) : c;
}

static inline bool ascii_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool ascii_alnum(char c)
{
    return ascii_digit(c) || (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z');
}

static inline bool slice_equal_nocase(struct slice a, struct slice b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (ascii_lower(a.at[i]) != ascii_lower(b.at[i]))
            return false;
    return true;
}

static inline bool slice_starts_nocase(struct slice s, struct slice prefix)
{
    return slice_equal_nocase(slice_first(s, prefix.len), prefix);
}

/* Where the first match begins, or s.len if there is none. */
size_t slice_find_byte(struct slice s, char byte);
size_t slice_find(struct slice s, struct slice needle);
bool slice_has_byte(struct slice s, char byte);

int slice_compare(struct slice a, struct slice b);
struct slice slice_trim(struct slice s); /* Of spaces, tabs, CR and LF. */

/* Each take leaves `rest` alone when it fails. Numbers are in network order. */
MUST_USE bool slice_take(struct slice *rest, size_t n, struct slice *taken);
MUST_USE bool slice_take_u8(struct slice *rest, uint8_t *value);
MUST_USE bool slice_take_u16(struct slice *rest, uint16_t *value);
MUST_USE bool slice_take_u32(struct slice *rest, uint32_t *value);
MUST_USE bool slice_take_counted(struct slice *rest, struct slice *taken); /* By a first byte. */
bool slice_take_prefix(struct slice *rest, struct slice prefix);
/* Takes what precedes the separator and drops the separator; fails if there is none. */
MUST_USE bool slice_take_until(struct slice *rest, char separator, struct slice *taken);
/* The same, but with no separator left it takes all. For `while (rest.len)` loops over lists. */
struct slice slice_take_item(struct slice *rest, char separator);

/* Digits only, at least one, and no overflow. */
MUST_USE bool slice_to_u64(struct slice s, uint64_t *value);
MUST_USE bool slice_hex_to_u64(struct slice s, uint64_t *value);

/* Copies with a final NUL; fails, leaving "", if it does not fit or holds a NUL. */
MUST_USE bool slice_to_text(struct slice s, char *out, size_t size);
char *slice_duplicate(struct slice s); /* NUL-terminated, for free(); NULL without memory. */
