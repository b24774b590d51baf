/* Sixteen bytes at a time, for the scanners' inner loops. */
#pragma once

#include "base/slice.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { LANES = 16 };

typedef unsigned char lanes __attribute__((vector_size(LANES)));
typedef signed char lane_flags __attribute__((vector_size(LANES))); /* What comparing gives. */

/* Apart, so that the loops which call lanes_load need no room on the stack. */
__attribute__((noinline, unused)) static lanes lanes_load_tail(const char *bytes, size_t count)
{
    lanes loaded;
    memset(&loaded, ' ', LANES);
    memcpy(&loaded, bytes, count);
    return loaded;
}

/* From an offset within the slice. Lanes past its end hold spaces. */
static inline lanes lanes_load(struct slice bytes, size_t offset)
{
    if (bytes.len - offset < LANES)
        return lanes_load_tail(bytes.at + offset, bytes.len - offset);
    lanes loaded;
    memcpy(&loaded, bytes.at + offset, LANES);
    return loaded;
}

/* Bit N is set if the comparison held in lane N. */
static inline unsigned lanes_mask(lane_flags flags)
{
#ifdef __SSE2__
    return (unsigned)_mm_movemask_epi8((__m128i)flags);
#else
    uint64_t halves[2];
    memcpy(halves, &flags, sizeof halves);
    unsigned mask = 0;
    for (unsigned i = 0; (halves[0] | halves[1]) && i < LANES; i++)
        mask |= (flags[i] & 1U) << i;
    return mask;
#endif
}

static inline size_t lanes_first(unsigned mask)
{
    return (size_t)__builtin_ctz(mask);
}
