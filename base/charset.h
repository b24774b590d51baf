/* Which characters a name or a word is made of. */
#pragma once

#include "base/slice.h"

/* Whether each byte is an ASCII letter, a digit, or in `punctuation`. True of an empty text. */
static inline bool is_alnum_or(struct slice text, const char *punctuation)
{
    for (size_t i = 0; i < text.len; i++)
        if (!ascii_alnum(text.at[i]) && !slice_has_byte(slice_of(punctuation), text.at[i]))
            return false;
    return true;
}
