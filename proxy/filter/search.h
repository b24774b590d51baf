/* Searches hostile text with a policy's regular expressions, for a bounded amount of work. PCRE2's
 * own limit starts afresh at each position, so it does not bound a search that is quadratic. */
#pragma once

#include "base/buf.h"
#include "policy/spec/govern.h"

#include <stdatomic.h>

/* A unit of work is a byte that is passed over while matching; each step of a pattern costs eight.
 * One search may spend the base, and so much for each byte of its text; one `struct search`, the
 * total. */
enum {
    SEARCH_BASE_WORK = 8 * MIB,
    SEARCH_WORK_A_BYTE = 256,
    SEARCH_TOTAL_WORK = 1024 * MIB,
    SEARCH_HEAP_KIB = 16 * KIB,
};

enum search_result { SEARCH_CLEAN, SEARCH_MATCHED, SEARCH_GAVE_UP };

/* A zeroed one is ready. It must not be moved once it has been used. */
struct search {
    struct pcre2_real_match_context_8 *context;
    struct pcre2_real_match_data_8 *match;
    uint64_t total_limit;         /* If set, in place of SEARCH_TOTAL_WORK. */
    const atomic_bool *cancelled; /* May be NULL. Once it is true, every search gives up. */
    uint64_t work, work_limit;
    size_t position;
};

/* Unless the text is clean, `which` is the pattern that matched or took too long. */
enum search_result search_text(struct search *search, const struct block_spec *patterns,
                               struct slice text, const struct block_pattern **which);
/* Replaces each match with the pattern's name in brackets. If it gives up, the rest is dropped. */
void search_mask(const struct block_spec *patterns, struct buf *text);
void search_free(struct search *search);
