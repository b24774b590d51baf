/* Hosts and paths as runs of segments, and patterns over them. */
#pragma once

#include "base/slice.h"

/* A symbol is a byte, a byte that was escaped, or one of the marks. */
enum {
    SYMBOL_ESCAPED = 0x100,
    SYMBOL_SEPARATOR = 0x200, /* Before every segment. */
    SYMBOL_STAR,
    SYMBOL_ANY_DEPTH, /* "**": alone in its segment. */
};

struct symbols {
    const uint16_t *at;
    size_t len;
};

enum match_mode {
    MATCH_STRICT, /* Symbol for symbol, and a wildcard needs a segment that is not empty. */
    MATCH_LOOSE,  /* Letter case and escaping make no difference. */
};

static inline uint16_t symbol_fold(uint16_t symbol)
{
    return symbol >= SYMBOL_SEPARATOR ? symbol : (uint8_t)ascii_lower((char)(symbol & 0xff));
}

static inline bool symbols_take_segment(struct symbols *rest, struct symbols *segment)
{
    if (!rest->len)
        return false;
    size_t end = 1;
    while (end < rest->len && rest->at[end] != SYMBOL_SEPARATOR)
        end++;
    *segment = (struct symbols){rest->at + 1, end - 1};
    *rest = (struct symbols){rest->at + end, rest->len - end};
    return true;
}

static inline bool segment_is_any_depth(struct symbols segment)
{
    return segment.len == 1 && segment.at[0] == SYMBOL_ANY_DEPTH;
}

bool symbols_equal(struct symbols a, struct symbols b);

/* `text` may be a pattern too: a match then means that all it matches is matched. */
bool glob_matches(struct symbols pattern, struct symbols text, enum match_mode);
/* False only if no text matches both, loosely. It is exact for host patterns. */
bool globs_may_overlap(struct symbols a, struct symbols b);
