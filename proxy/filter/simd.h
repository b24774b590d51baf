/* Sixteen bytes at a time, for the scanners' inner loops. */
#pragma once

#include "base/slice.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { SIMD_BYTES = 16 };

typedef unsigned char simd_vector __attribute__((vector_size(SIMD_BYTES)));
typedef signed char lane_flags __attribute__((vector_size(SIMD_BYTES))); /* What comparing gives. */

/* Apart, so that the loops which call simd_load need no room on the stack. */
__attribute__((noinline, unused)) static simd_vector simd_load_tail(const char *bytes, size_t count)
{
    simd_vector loaded;
    memset(&loaded, ' ', SIMD_BYTES);
    memcpy(&loaded, bytes, count);
    return loaded;
}

/* From an offset within the slice. Lanes past its end hold spaces. */
static inline simd_vector simd_load(struct slice bytes, size_t offset)
{
    if (bytes.len - offset < SIMD_BYTES)
        return simd_load_tail(bytes.at + offset, bytes.len - offset);
    simd_vector loaded;
    memcpy(&loaded, bytes.at + offset, SIMD_BYTES);
    return loaded;
}

/* Bit N is set if the comparison held in lane N. */
static inline unsigned simd_mask(lane_flags flags)
{
#ifdef __SSE2__
    return (unsigned)_mm_movemask_epi8((__m128i)flags);
#else
    uint64_t halves[2];
    memcpy(halves, &flags, sizeof halves);
    unsigned mask = 0;
    for (unsigned i = 0; (halves[0] | halves[1]) && i < SIMD_BYTES; i++)
        mask |= (flags[i] & 1U) << i;
    return mask;
#endif
}

/* Quotes, backslashes and brackets. '[' and '{' differ in one bit, as do ']' and '}'. */
static inline unsigned json_structure_marks(struct slice bytes, size_t offset)
{
    simd_vector block = simd_load(bytes, offset), folded = block | 0x20;
    return simd_mask((block == '"') | (block == '\\') | (folded == '{') | (folded == '}'));
}

static inline size_t simd_first(unsigned mask)
{
    return (size_t)__builtin_ctz(mask);
}
