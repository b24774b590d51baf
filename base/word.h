/* Tests eight bytes of text at once. */
#pragma once

#include "base/slice.h"

#define WORD_OF(byte) (UINT64_C(0x0101010101010101) * (byte))

/* False if fewer than eight bytes are left at `offset`, which is within the text. */
static inline bool word_at(struct slice text, size_t offset, uint64_t *word)
{
    if (text.len - offset < sizeof *word)
        return false;
    memcpy(word, text.at + offset, sizeof *word);
    return true;
}

/* `limit` is at most 128. Subtracting it sets the top bit of the first byte that is smaller. */
static inline bool word_has_below(uint64_t word, uint8_t limit)
{
    return (word - WORD_OF(limit)) & ~word & WORD_OF(0x80);
}

static inline bool word_has(uint64_t word, uint8_t byte)
{
    return word_has_below(word ^ WORD_OF(byte), 1);
}

static inline bool word_is_ascii(uint64_t word)
{
    return !(word & WORD_OF(0x80));
}
