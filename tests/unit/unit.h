/* cmocka with the headers that it needs first, and assertions on slices. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/slice.h"

#define assert_slice(actual, expected)                                                             \
    do {                                                                                           \
        struct slice actual_ = (actual);                                                           \
        if (!slice_equal(actual_, slice_of(expected)))                                             \
            fail_msg("\"%.*s\" is not \"%s\"", SLICE_ARG(actual_), expected);                      \
    } while (0)

/* SplitMix64: property tests draw from a seed that they state, so that a failure repeats. */
static inline uint64_t test_random(uint64_t *state)
{
    uint64_t z = (*state += 0x9e3779b97f4a7c15U);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}
