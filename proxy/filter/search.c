#include "proxy/filter/search.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { WORK_A_STEP = 8 };

static int count_step(pcre2_callout_block *step, void *owner)
{
    struct search *search = owner;
    bool skipped_here = step->callout_flags & PCRE2_CALLOUT_STARTMATCH;
    search->work += WORK_A_STEP;
    if (!skipped_here && step->current_position > search->position)
        search->work += step->current_position - search->position;
    search->position = step->current_position;
    bool cancelled =
        search->cancelled && atomic_load_explicit(search->cancelled, memory_order_relaxed);
    return cancelled || search->work > search->work_limit ? PCRE2_ERROR_MATCHLIMIT : 0;
}

static bool prepare(struct search *search)
{
    if (!search->context && (search->context = pcre2_match_context_create(NULL))) {
        pcre2_set_callout(search->context, count_step, search);
        pcre2_set_heap_limit(search->context, SEARCH_HEAP_KIB);
    }
    if (!search->match)
        search->match = pcre2_match_data_create(1, NULL);
    return search->context && search->match;
}

static enum search_result find(struct search *search, const struct block_pattern *pattern,
                               struct slice text, size_t from)
{
    if (!prepare(search))
        return SEARCH_GAVE_UP;
    uint64_t allowance = SEARCH_BASE_WORK + (uint64_t)SEARCH_WORK_A_BYTE * text.len;
    uint64_t total = search->total_limit ? search->total_limit : SEARCH_TOTAL_WORK;
    search->work_limit = LESSER(search->work + allowance, total);
    int status = pcre2_match(pattern->code, (PCRE2_SPTR)text.at, text.len, from, PCRE2_NOTEMPTY,
                             search->match, search->context);
    if (status == PCRE2_ERROR_NOMATCH)
        return SEARCH_CLEAN;
    return status >= 0 ? SEARCH_MATCHED : SEARCH_GAVE_UP;
}

enum search_result search_text(struct search *search, const struct block_spec *patterns,
                               struct slice text, const struct block_pattern **which)
{
    enum search_result result = SEARCH_CLEAN;
    for (size_t i = 0; text.len && result == SEARCH_CLEAN && i < patterns->count; i++) {
        *which = &patterns->patterns[i];
        result = find(search, *which, text, 0);
    }
    return result;
}

static void mask_one(struct search *search, const struct block_pattern *pattern, struct slice text,
                     struct buf *out)
{
    size_t done = 0;
    enum search_result result = SEARCH_CLEAN;
    while (done < text.len && (result = find(search, pattern, text, done)) == SEARCH_MATCHED) {
        const size_t *match = pcre2_get_ovector_pointer(search->match);
        buf_add(out, slice_after(slice_first(text, match[0]), done));
        buf_printf(out, "[%.*s]", SLICE_ARG(pattern->name));
        done = match[1];
    }
    if (result != SEARCH_GAVE_UP)
        buf_add(out, slice_after(text, done));
}

void search_mask(const struct block_spec *patterns, struct buf *text)
{
    struct search search = {0};
    for (size_t i = 0; i < patterns->count; i++) {
        struct buf masked = {.sensitive = text->sensitive};
        mask_one(&search, &patterns->patterns[i], buf_slice(text), &masked);
        buf_free(text);
        *text = masked;
    }
    search_free(&search);
}

void search_free(struct search *search)
{
    pcre2_match_data_free(search->match);
    pcre2_match_context_free(search->context);
    *search = (struct search){0};
}
