/* The rows of a page for one class of events, in bounded memory and with exact sums.
 *
 * The latest events have a row each. An older one joins a group, which is found by a prefix of its
 * key: the longest prefix whose group exists or can still be made. A group keeps when its events
 * happened as points, each of which sums a span of time. These end the program without memory. */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "base/table.h"

enum {
    ROW_SUMS = 7,
    ROWS_SINGLE_BYTES = 32 * MIB, /* Of the events that have a row each. */
    ROWS_ALIKE_GROUPS = 256,
    ROWS_ALIKE_LINE_BYTES = 4 * KIB,
    ROWS_GROUPS = 10000, /* By sandbox, and the most that `max_subjects` may be. */
    ROWS_POINTS = 32768, /* Of all groups. Past this or the next, every span is doubled. */
    ROWS_GROUP_POINTS = 512,
};

/* What the events of a row have in common, from the least to the most. */
enum row_level { ROW_CLASS, ROW_SANDBOX, ROW_SUBJECT, ROW_ALIKE, ROW_SINGLE };

struct row_point {
    int64_t first_ms, last_ms;
    double count, peak, sums[ROW_SUMS];
};

struct row_input {
    struct slice line; /* A JSON object. */
    /* Up to ROW_SUBJECT, each prefix is a JSON object without its closing brace, which the page
     * shows in place of an event. A length of 0 skips that level; ROW_CLASS has one always. */
    struct slice key;
    size_t key_lengths[ROW_SINGLE];
    struct slice host;
    struct row_point point;
};

/* Zeroed but for the two bounds. */
struct rows {
    size_t max_singles, max_subjects;
    struct link singles, groups; /* Oldest first. */
    /* By level, since most searches of the small last one find nothing. */
    struct table by_key[ROW_SINGLE];
    size_t counts[ROW_SINGLE + 1], single_bytes, point_count;
    unsigned span_bits; /* A point covers two to this power of milliseconds. */
};

/* `serial` is above that of every earlier call on any rows of the page. */
void rows_add(struct rows *rows, const struct row_input *input, uint64_t serial);
/* Appends `ITEM,` for each row: [id, level, host, event, point...], or its id alone if it has not
 * changed after the serial `since`. Times count from `start_ms`. */
void rows_write(const struct rows *rows, uint64_t since, int64_t start_ms, struct buf *out);
void rows_free(struct rows *rows);
