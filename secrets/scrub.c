/* The search reads only a sample of the input. An occurrence of a pattern that is at least
 * stride + 3 bytes long covers a four-byte gram that starts at a multiple of the stride. So the
 * table holds the first `stride` grams of each pattern, and the input is looked up once a stride,
 * however many patterns there are. Patterns shorter than a gram are searched for one by one. */
#include "secrets/scrub.h"

enum { GRAM_BYTES = 4, MAX_STRIDE = 16 };
/* Most lookups end at one bit of a sieve, which is sparse and yet small enough to stay in the
 * processor's first cache. Each word of it has a chain of grams. */
enum { WORD_BITS = 64, WORDS_PER_GRAM = 2, MAX_SIEVE_WORDS = 4096 };

struct gram {
    uint32_t bytes, offset, pattern;
    uint32_t next; /* As in `chains`: an index plus 1, or 0. */
};

struct scrub_patterns {
    struct slice *texts;
    size_t count, shortest, longest, stride;
    struct gram *grams;
    uint64_t *sieve;
    uint32_t *chains;
    uint32_t bit_mask;
};

static uint32_t gram_at(struct slice text, size_t at)
{
    uint32_t bytes;
    memcpy(&bytes, text.at + at, sizeof bytes);
    return bytes;
}

static uint32_t bit_of(const struct scrub_patterns *p, uint32_t bytes)
{
    return (uint32_t)((bytes * 0x9e3779b97f4a7c15U) >> 40) & p->bit_mask;
}

static inline bool may_be_known(const struct scrub_patterns *p, uint32_t bytes)
{
    uint32_t bit = bit_of(p, bytes);
    return p->sieve[bit / WORD_BITS] >> (bit % WORD_BITS) & 1;
}

static uint32_t chain_of(const struct scrub_patterns *p, uint32_t bytes)
{
    return may_be_known(p, bytes) ? p->chains[bit_of(p, bytes) / WORD_BITS] : 0;
}

static void add_text(struct scrub_patterns *p, struct slice text)
{
    for (size_t i = 0; i < p->count; i++)
        if (slice_equal(p->texts[i], text))
            return;
    p->texts[p->count++] = text;
    p->shortest = LESSER(p->shortest, text.len);
    p->longest = GREATER(p->longest, text.len);
    if (text.len >= GRAM_BYTES)
        p->stride = LESSER(p->stride, text.len - GRAM_BYTES + 1);
}

const struct scrub_patterns *scrub_compile(struct arena *arena, const struct slice *texts,
                                           size_t count)
{
    struct scrub_patterns *p = ARENA_NEW(arena, struct scrub_patterns, 1);
    struct slice *kept = ARENA_NEW(arena, struct slice, count + 1);
    if (!p || !kept)
        return NULL;
    *p = (struct scrub_patterns){.texts = kept, .shortest = SIZE_MAX, .stride = MAX_STRIDE};
    for (size_t i = 0; i < count; i++)
        if (texts[i].len)
            add_text(p, texts[i]);

    uint32_t words = 1;
    while (words < MAX_SIEVE_WORDS && words < p->count * p->stride * WORDS_PER_GRAM)
        words *= 2;
    p->bit_mask = words * WORD_BITS - 1;
    p->sieve = ARENA_NEW(arena, uint64_t, words);
    p->chains = ARENA_NEW(arena, uint32_t, words);
    p->grams = ARENA_NEW(arena, struct gram, p->count * p->stride + 1);
    if (!p->sieve || !p->chains || !p->grams)
        return NULL;
    uint32_t used = 0;
    for (uint32_t i = 0; i < p->count; i++) {
        for (uint32_t offset = 0; kept[i].len >= GRAM_BYTES && offset < p->stride; offset++) {
            uint32_t bytes = gram_at(kept[i], offset), bit = bit_of(p, bytes);
            p->sieve[bit / WORD_BITS] |= (uint64_t)1 << (bit % WORD_BITS);
            p->grams[used] = (struct gram){bytes, offset, i, p->chains[bit / WORD_BITS]};
            p->chains[bit / WORD_BITS] = ++used;
        }
    }
    return p;
}

struct search {
    struct slice text;
    struct buf *copy; /* Gets the masked text, if anything is found. May be NULL. */
    size_t border;
    size_t past_border; /* How far an occurrence that begins before `border` goes beyond it. */
    bool found;
};

static void mask(struct search *s, size_t start, size_t len)
{
    if (!s->found && s->copy)
        buf_add(s->copy, s->text);
    s->found = true;
    if (s->copy && !s->copy->failed)
        memset(s->copy->block + s->copy->start + start, SCRUB_MASK, len);
    if (start < s->border && start + len > s->border)
        s->past_border = GREATER(s->past_border, start + len - s->border);
}

static void check_candidates(const struct scrub_patterns *p, struct search *s, size_t at)
{
    uint32_t bytes = gram_at(s->text, at);
    for (uint32_t i = chain_of(p, bytes); i; i = p->grams[i - 1].next) {
        const struct gram *gram = &p->grams[i - 1];
        if (gram->bytes == bytes && gram->offset <= at &&
            slice_starts(slice_after(s->text, at - gram->offset), p->texts[gram->pattern]))
            mask(s, at - gram->offset, p->texts[gram->pattern].len);
    }
}

static void search_short(struct slice pattern, struct search *s)
{
    for (size_t at = 0; at < s->text.len; at++) {
        at += slice_find(slice_after(s->text, at), pattern);
        if (at < s->text.len)
            mask(s, at, pattern.len);
    }
}

static void search(const struct scrub_patterns *p, struct search *s)
{
    const struct slice text = s->text;
    if (text.len < p->shortest)
        return;
    for (size_t at = 0, stride = p->stride; at + GRAM_BYTES <= text.len; at += stride)
        if (may_be_known(p, gram_at(text, at)))
            check_candidates(p, s, at);
    for (size_t i = 0; p->shortest < GRAM_BYTES && i < p->count; i++)
        if (p->texts[i].len < GRAM_BYTES)
            search_short(p->texts[i], s);
}

static bool falls_short_of(struct slice tail, struct slice pattern)
{
    return tail.len < pattern.len && tail.at[0] == pattern.at[0] && slice_starts(pattern, tail);
}

static bool begins_a_pattern(const struct scrub_patterns *p, struct slice tail)
{
    if (tail.len < GRAM_BYTES) {
        for (size_t i = 0; i < p->count; i++)
            if (falls_short_of(tail, p->texts[i]))
                return true;
        return false;
    }
    for (uint32_t i = chain_of(p, gram_at(tail, 0)); i; i = p->grams[i - 1].next)
        if (p->grams[i - 1].offset == 0 && falls_short_of(tail, p->texts[p->grams[i - 1].pattern]))
            return true;
    return false;
}

/* Where the longest ending begins that more input could make into a pattern. */
static size_t find_open_end(const struct scrub_patterns *p, struct slice text)
{
    size_t at = text.len - LESSER(text.len, p->longest);
    while (at < text.len && !begins_a_pattern(p, slice_after(text, at)))
        at++;
    return at;
}

bool scrub_finds(const struct scrub_patterns *patterns, struct slice text)
{
    struct search s = {.text = text};
    search(patterns, &s);
    return s.found;
}

bool scrub_text(const struct scrub_patterns *patterns, struct arena *arena, struct slice *text)
{
    if (!scrub_finds(patterns, *text))
        return true;
    AUTO_BUF struct buf copy = {.sensitive = true};
    search(patterns, &(struct search){.text = *text, .copy = &copy});
    *text = copy.failed ? (struct slice){0} : arena_copy(arena, buf_slice(&copy));
    return text->at != NULL;
}

bool scrubber_feed(struct scrubber *scrubber, struct slice in, bool last, struct slice *out)
{
    struct buf *held = &scrubber->held, *copy = &scrubber->copy;
    bool joined = held->len > 0;
    held->sensitive = copy->sensitive = true;
    if (copy->len)
        buf_truncate(copy, 0);
    if (joined)
        buf_add(held, in);

    struct search s = {.text = joined ? buf_slice(held) : in, .copy = copy};
    s.border = last ? s.text.len : find_open_end(scrubber->patterns, s.text);
    if (joined && scrubber->held_masked)
        mask(&s, 0, scrubber->held_masked);
    search(scrubber->patterns, &s);
    /* With the border at 0 nothing begins before it, and what was masked still is. */
    if (s.border > 0)
        scrubber->held_masked = s.past_border;

    *out = slice_first(s.found ? buf_slice(copy) : s.text, s.border);
    if (joined && s.found) {
        buf_drop(held, s.border);
    } else {
        if (joined) { /* What `out` points to changes hands, in place of being copied. */
            struct buf empty = *copy;
            *copy = *held;
            *held = empty;
        }
        buf_add(held, slice_after(s.text, s.border));
    }
    return !held->failed && !copy->failed;
}

void scrubber_free(struct scrubber *scrubber)
{
    buf_free(&scrubber->held);
    buf_free(&scrubber->copy);
    scrubber->held_masked = 0;
}

size_t scrub_longest(const struct scrub_patterns *patterns)
{
    return patterns->longest;
}
