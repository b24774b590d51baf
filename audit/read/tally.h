/* Sums by key, in bounded memory: keys beyond the bound share one row. For commands, so it ends
 * the program without memory. */
#pragma once

#include "base/table.h"

enum { TALLY_SUMS = 8, TALLY_KEY_BYTES = 2 * KIB /* A longer key is cut. */ };

struct tally_row {
    struct table_entry entry; /* Holds the key. */
    double sums[TALLY_SUMS];
};

/* Zeroed but for `max_rows`. */
struct tally {
    size_t max_rows;
    struct tally_row **rows; /* In the order first seen, until sorted. */
    size_t count;
    struct tally_row others;
    struct table by_key;
};

struct tally_row *tally_row(struct tally *tally, struct slice key);
void tally_sort(struct tally *tally, size_t sum); /* The largest first, and then by key. */
void tally_free(struct tally *tally);             /* Leaves it empty and usable. */
