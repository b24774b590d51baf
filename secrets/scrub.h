/* Masks known texts in a stream, in every spelling that spelling.h describes. Every byte of every
 * occurrence becomes SCRUB_MASK, so the length is kept, and the result does not depend on how the
 * stream was split. A stream that ends inside an occurrence has that ending masked too. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"

enum { SCRUB_MASK = '*' };

struct scrub_patterns;

/* The texts are borrowed, and must outlive the result, which lives in the arena. Empty and repeated
 * ones are dropped. NULL without memory. */
const struct scrub_patterns *scrub_compile(struct arena *arena, const struct slice *texts,
                                           size_t count);

size_t scrub_longest(const struct scrub_patterns *patterns); /* In bytes, with no escape. */
size_t scrub_longest_spelling(const struct scrub_patterns *patterns);
bool scrub_finds(const struct scrub_patterns *patterns, struct slice text);
/* For a text that is whole. If it holds a pattern, it is replaced by a masked copy in the arena. */
MUST_USE bool scrub_text(const struct scrub_patterns *patterns, struct arena *arena,
                         struct slice *text);

/* Set `patterns` on a zeroed one. It allocates only once it has met all or part of a pattern. */
struct scrubber {
    const struct scrub_patterns *patterns;
    struct buf held;    /* The end of the input so far, unmasked. It may begin a pattern. */
    size_t held_masked; /* How much of that belongs to an occurrence that began before it. */
    struct buf copy;
};

/* `out` is what may be passed on, and is valid until the next call or until `in` goes. With `last`
 * nothing is held back, and a new stream may follow. Fails only without memory. */
MUST_USE bool scrubber_feed(struct scrubber *scrubber, struct slice in, bool last,
                            struct slice *out);
void scrubber_free(struct scrubber *scrubber);
