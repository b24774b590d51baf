#include "audit/read/tally.h"

struct tally_row *tally_row(struct tally *tally, struct slice key)
{
    key = slice_first(key, TALLY_KEY_BYTES);
    struct table_entry *entry = table_find(&tally->by_key, key);
    if (entry)
        return CONTAINER_OF(entry, struct tally_row, entry);
    if (tally->count == tally->max_rows)
        return &tally->others;

    if (!tally->rows)
        tally->rows = must_calloc(tally->max_rows, sizeof *tally->rows);
    struct tally_row *row = must_calloc(1, sizeof *row + key.len);
    char *copy = (char *)(row + 1);
    if (key.len)
        memcpy(copy, key.at, key.len);
    if (!table_add(&tally->by_key, &row->entry, (struct slice){copy, key.len}))
        must_have(NULL);
    return tally->rows[tally->count++] = row;
}

static int by_sum(const void *left, const void *right, void *which)
{
    const struct tally_row *a = *(struct tally_row *const *)left;
    const struct tally_row *b = *(struct tally_row *const *)right;
    size_t sum = *(size_t *)which;
    if (a->sums[sum] != b->sums[sum])
        return a->sums[sum] > b->sums[sum] ? -1 : 1;
    return slice_compare(a->entry.key, b->entry.key);
}

void tally_sort(struct tally *tally, size_t sum)
{
    if (tally->count)
        qsort_r(tally->rows, tally->count, sizeof *tally->rows, by_sum, &sum);
}

void tally_free(struct tally *tally)
{
    for (size_t i = 0; i < tally->count; i++)
        free(tally->rows[i]);
    free(tally->rows);
    table_free(&tally->by_key);
    *tally = (struct tally){.max_rows = tally->max_rows};
}
