/* The search proposes places where a pattern may begin, and spelling.c checks each.
 *
 * Most of the input is only sampled. An occurrence whose first stride + 3 bytes are written as they
 * are covers a four-byte gram that starts at a multiple of the stride. So the table holds the first
 * `stride` grams of each pattern, and the input is looked up once a stride, however many patterns
 * there are. Any other occurrence has an escape or a line break near its start. A second pass finds
 * those, and looks up the bytes around each. Patterns shorter than a gram are searched one by one.
 */
#include "secrets/scrub.h"

#include "secrets/spelling.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { GRAM_BYTES = 4, MAX_STRIDE = 32 };
/* Most lookups end at one bit of a bitmap, which is sparse and yet small enough to stay in the
 * processor's first cache. Each word of it has a chain of grams. */
enum { WORD_BITS = 64, WORDS_PER_GRAM = 2, MAX_BITMAP_WORDS = 4096 };

enum { BLOCK_BYTES = 64 }; /* Searched at once for escapes. */
enum {
    IN_A_PATTERN = 1,
    BEGINS_A_PATTERN = 2,
    IN_A_SPELLING = 4,
    /* Within an occurrence, it may come after a '%' or a backslash that escapes, or a line break.
     */
    AFTER_PERCENT = 8,
    AFTER_BACKSLASH = 16,
    AFTER_BREAK = 32,
};

struct gram {
    uint32_t bytes, offset, pattern;
    uint32_t next; /* As in `chains`: an index plus 1, or 0. */
};

struct scrub_patterns {
    struct slice *texts;
    size_t count, shortest, longest, stride;
    struct gram *grams;
    uint64_t *bitmap;
    uint32_t *chains;
    uint32_t bit_mask;
    uint8_t roles[UINT8_MAX + 1]; /* Of each byte. */
    /* Some pattern has a byte that spelling_decode cannot give, so no escape can be ruled out. */
    bool has_odd_bytes;
    /* Patterns whose first gram is incomplete, or has such a byte. They are tried one by one. */
    struct slice *irregular;
    size_t irregular_count;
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

/* The gram's word of the bitmap, shifted so that its bit is the lowest. */
static inline uint64_t word_for(const struct scrub_patterns *p, uint32_t bytes)
{
    uint32_t bit = bit_of(p, bytes);
    return p->bitmap[bit / WORD_BITS] >> (bit % WORD_BITS);
}

static inline bool may_be_known(const struct scrub_patterns *p, uint32_t bytes)
{
    return word_for(p, bytes) & 1;
}

static uint32_t chain_of(const struct scrub_patterns *p, uint32_t bytes)
{
    return may_be_known(p, bytes) ? p->chains[bit_of(p, bytes) / WORD_BITS] : 0;
}

static bool has_odd_byte(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((uint8_t)text.at[i] > INT8_MAX || spelling_is_special(text.at[i]))
            return true;
    return false;
}

static bool has_role(const struct scrub_patterns *p, char byte, unsigned role)
{
    return p->roles[(uint8_t)byte] & role;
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
    if (text.len < GRAM_BYTES || has_odd_byte(slice_first(text, GRAM_BYTES)))
        p->irregular[p->irregular_count++] = text;
    p->has_odd_bytes |= has_odd_byte(text);
    p->roles[(uint8_t)text.at[0]] |= BEGINS_A_PATTERN;
    for (size_t i = 0; i < text.len; i++)
        p->roles[(uint8_t)text.at[i]] |= IN_A_PATTERN | IN_A_SPELLING | AFTER_BREAK;
}

static void give_role(struct scrub_patterns *p, const char *bytes, uint8_t role)
{
    for (; *bytes; bytes++)
        p->roles[(uint8_t)*bytes] |= role;
}

/* Call it once the patterns are added. */
static void set_roles(struct scrub_patterns *p)
{
    for (int byte = 0; byte <= INT8_MAX; byte++)
        if (spelling_is_key_byte((char)byte) || spelling_is_special((char)byte))
            p->roles[byte] |= IN_A_SPELLING;
    give_role(p, "%\\", AFTER_BREAK);
    give_role(p, p->has_odd_bytes ? "0123456789abcdefABCDEF" : "01234567", AFTER_PERCENT);
    give_role(p, "\\/bfnrtu", AFTER_BACKSLASH);
    give_role(p, has_role(p, '"', IN_A_PATTERN) ? "\"" : "", AFTER_BACKSLASH);
}

const struct scrub_patterns *scrub_compile(struct arena *arena, const struct slice *texts,
                                           size_t count)
{
    struct scrub_patterns *p = ARENA_NEW(arena, struct scrub_patterns, 1);
    struct slice *kept = ARENA_NEW(arena, struct slice, 2 * count + 1);
    if (!p || !kept)
        return NULL;
    *p = (struct scrub_patterns){.texts = kept, .shortest = SIZE_MAX, .stride = MAX_STRIDE};
    p->irregular = kept + count;
    for (size_t i = 0; i < count; i++)
        if (texts[i].len)
            add_text(p, texts[i]);
    set_roles(p);

    uint32_t words = 1;
    while (words < MAX_BITMAP_WORDS && words < p->count * p->stride * WORDS_PER_GRAM)
        words *= 2;
    p->bit_mask = words * WORD_BITS - 1;
    p->bitmap = ARENA_NEW(arena, uint64_t, words);
    p->chains = ARENA_NEW(arena, uint32_t, words);
    p->grams = ARENA_NEW(arena, struct gram, p->count * p->stride + 1);
    if (!p->bitmap || !p->chains || !p->grams)
        return NULL;
    uint32_t used = 0;
    for (uint32_t i = 0; i < p->count; i++) {
        for (uint32_t offset = 0; kept[i].len >= GRAM_BYTES && offset < p->stride; offset++) {
            uint32_t bytes = gram_at(kept[i], offset), bit = bit_of(p, bytes);
            p->bitmap[bit / WORD_BITS] |= (uint64_t)1 << (bit % WORD_BITS);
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

static void check_pattern(struct search *s, struct slice pattern, size_t start)
{
    size_t len = spelling_match(pattern, slice_after(s->text, start));
    if (len)
        mask(s, start, len);
}

static void check_gram(const struct scrub_patterns *p, struct search *s, size_t at)
{
    uint32_t bytes = gram_at(s->text, at);
    for (uint32_t i = chain_of(p, bytes); i; i = p->grams[i - 1].next) {
        const struct gram *gram = &p->grams[i - 1];
        if (gram->bytes == bytes && gram->offset <= at)
            check_pattern(s, p->texts[gram->pattern], at - gram->offset);
    }
}

/* The next pattern in a chain that begins with the gram, or NULL. */
static const struct slice *next_beginning(const struct scrub_patterns *p, uint32_t *chain,
                                          uint32_t bytes)
{
    while (*chain) {
        const struct gram *gram = &p->grams[*chain - 1];
        *chain = gram->next;
        if (gram->offset == 0 && gram->bytes == bytes)
            return &p->texts[gram->pattern];
    }
    return NULL;
}

static enum reading decode_gram(struct slice text, uint32_t *bytes)
{
    return spelling_decode(text, false, (char *)bytes, GRAM_BYTES);
}

static void check_start(const struct scrub_patterns *p, struct search *s, size_t start)
{
    uint32_t bytes;
    for (size_t i = 0; i < p->irregular_count; i++)
        check_pattern(s, p->irregular[i], start);
    if (decode_gram(slice_after(s->text, start), &bytes) != READING_WHOLE)
        return;
    uint32_t chain = chain_of(p, bytes);
    for (const struct slice *pattern; (pattern = next_beginning(p, &chain, bytes));)
        check_pattern(s, *pattern, start);
}

/* Finds the occurrences whose first escape or line break is at `at`. */
static void check_escape(const struct scrub_patterns *p, struct search *s, size_t at)
{
    const struct slice text = s->text;
    bool continues = at > 0 && has_role(p, text.at[at - 1], IN_A_PATTERN);
    bool begins = text.at[at] == '%' || text.at[at] == '\\';
    if (!continues && !begins)
        return;
    if (begins && !p->has_odd_bytes) {
        char next;
        if (spelling_decode(slice_after(text, at), true, &next, 1) != READING_WHOLE ||
            !has_role(p, next, IN_A_PATTERN))
            return;
        begins = has_role(p, next, BEGINS_A_PATTERN);
    }
    if (begins)
        check_start(p, s, at);
    if (continues && at >= GRAM_BYTES && may_be_known(p, gram_at(text, at - GRAM_BYTES)))
        check_gram(p, s, at - GRAM_BYTES);
    for (size_t back = 1; continues && back < GRAM_BYTES && back <= at; back++) {
        if (has_role(p, text.at[at - back], BEGINS_A_PATTERN))
            check_start(p, s, at - back);
        continues = has_role(p, text.at[at - back], IN_A_PATTERN);
    }
}

/* A bit for each '%', backslash and LF among the first BLOCK_BYTES. */
static inline uint64_t find_escapes(struct slice text)
{
    uint64_t bits = 0;
#ifdef __SSE2__
    if (text.len >= BLOCK_BYTES) {
#pragma GCC unroll 4
        for (size_t i = 0; i < BLOCK_BYTES; i += sizeof(__m128i)) {
            __m128i bytes = _mm_loadu_si128((const void *)(text.at + i));
            __m128i found = _mm_cmpeq_epi8(bytes, _mm_set1_epi8('%')) |
                            _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')) |
                            _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n'));
            bits |= (uint64_t)_mm_movemask_epi8(found) << i;
        }
        return bits;
    }
#endif
    for (size_t i = 0; i < LESSER(text.len, BLOCK_BYTES); i++)
        bits |= (uint64_t)(text.at[i] == '%' || text.at[i] == '\\' || text.at[i] == '\n') << i;
    return bits;
}

/* Rules out most escapes by their neighbours alone, with few branches. */
static inline bool may_matter(const struct scrub_patterns *p, struct slice text, size_t at)
{
    static const uint8_t role_after[UINT8_MAX + 1] = {
        ['%'] = AFTER_PERCENT, ['\\'] = AFTER_BACKSLASH, ['\n'] = AFTER_BREAK};
    if (at + 1 == text.len || !has_role(p, text.at[at + 1], role_after[(uint8_t)text.at[at]]))
        return false;
    if (p->has_odd_bytes || text.at[at] == '\n')
        return true;
    if (at + 2 == text.len)
        return text.at[at + 1] != 'n';
    if (text.at[at] == '%')
        return has_role(p, text.at[at + 2], IN_A_SPELLING);
    return text.at[at + 1] != 'n' || (at > 0 && has_role(p, text.at[at - 1], IN_A_PATTERN) &&
                                      has_role(p, text.at[at + 2], AFTER_BREAK));
}

static void search_escapes(const struct scrub_patterns *p, struct search *s)
{
    const struct slice text = s->text;
    for (size_t block = 0; block < text.len; block += BLOCK_BYTES) {
        for (uint64_t bits = find_escapes(slice_after(text, block)); bits; bits &= bits - 1) {
            size_t at = block + (size_t)__builtin_ctzll(bits);
            if (!may_matter(p, text, at))
                continue;
            check_escape(p, s, at);
            if (at > 0 && text.at[at - 1] == '\r' && text.at[at] == '\n')
                check_escape(p, s, at - 1);
        }
    }
}

static void search_short(struct slice pattern, struct search *s)
{
    for (size_t at = 0; at < s->text.len; at++) {
        at += slice_find(slice_after(s->text, at), pattern);
        if (at < s->text.len)
            check_pattern(s, pattern, at);
    }
}

/* The first sample from `at` on that may be a known gram, or one that is past the last gram. */
static size_t next_candidate(const struct scrub_patterns *p, struct slice text, size_t at)
{
    const size_t stride = p->stride;
    for (; at + 3 * stride + GRAM_BYTES <= text.len; at += 4 * stride)
        if ((word_for(p, gram_at(text, at)) | word_for(p, gram_at(text, at + stride)) |
             word_for(p, gram_at(text, at + 2 * stride)) |
             word_for(p, gram_at(text, at + 3 * stride))) &
            1)
            break;
    while (at + GRAM_BYTES <= text.len && !may_be_known(p, gram_at(text, at)))
        at += stride;
    return at;
}

static void search(const struct scrub_patterns *p, struct search *s)
{
    const struct slice text = s->text;
    if (text.len < p->shortest)
        return;
    for (size_t at = 0; (at = next_candidate(p, text, at)) + GRAM_BYTES <= text.len;
         at += p->stride)
        check_gram(p, s, at);
    search_escapes(p, s);
    for (size_t i = 0; p->shortest < GRAM_BYTES && i < p->count; i++)
        if (p->texts[i].len < GRAM_BYTES)
            search_short(p->texts[i], s);
}

static bool any_is_unfinished(const struct slice *patterns, size_t count, struct slice tail,
                              size_t least)
{
    for (size_t i = 0; i < count; i++)
        if (spelling_is_unfinished(patterns[i], tail, least))
            return true;
    return false;
}

static bool begins_a_pattern(const struct scrub_patterns *p, struct slice tail, size_t least)
{
    uint32_t bytes;
    if (!has_role(p, tail.at[0], BEGINS_A_PATTERN) && !spelling_is_special(tail.at[0]))
        return false;
    enum reading reading = decode_gram(tail, &bytes);
    if (reading == READING_TRUNCATED)
        return any_is_unfinished(p->texts, p->count, tail, least);
    uint32_t chain = reading == READING_WHOLE ? chain_of(p, bytes) : 0;
    for (const struct slice *pattern; chain && (pattern = next_beginning(p, &chain, bytes));)
        if (spelling_is_unfinished(*pattern, tail, least))
            return true;
    return any_is_unfinished(p->irregular, p->irregular_count, tail, least);
}

/* Where the longest ending begins that more input could make into a pattern, and that has at least
 * `least` of its bytes. The text's length if there is none. */
static size_t find_open_end(const struct scrub_patterns *p, struct slice text, size_t least)
{
    size_t at = text.len, limit = text.len - LESSER(text.len, scrub_longest_spelling(p));
    /* Only escapes and line breaks make a spelling longer than its pattern. */
    for (size_t reach = p->longest + ESCAPE_BYTES; reach && at > limit; reach--, at--) {
        if (!has_role(p, text.at[at - 1], IN_A_SPELLING))
            break;
        reach += spelling_is_special(text.at[at - 1]) ? ESCAPE_BYTES : 0;
    }
    for (; at < text.len && text.len - at >= least; at++)
        if (begins_a_pattern(p, slice_after(text, at), least))
            return at;
    return text.len;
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
    size_t open_end = find_open_end(scrubber->patterns, s.text, last ? TRUNCATED_ECHO_BYTES : 0);
    s.border = last ? s.text.len : open_end;
    if (last && open_end < s.text.len)
        mask(&s, open_end, s.text.len - open_end);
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
        if (joined) { /* `out` points into `held`, so the buffers are swapped, not copied. */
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

size_t scrub_longest_spelling(const struct scrub_patterns *patterns)
{
    return patterns->longest * SPELLING_BYTES;
}
