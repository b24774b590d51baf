/* Keeps one sandbox from filling the record. Each sandbox has an allowance for each type and
 * verdict, so a flood of one kind hides none of another. Within it, every event has its own line.
 * Beyond it, events with one key share a line with a `count`; and beyond FLOOD_KEYS keys in one
 * period, the rest share a single line that is also marked `mixed`.
 *
 * The allowance counts bytes too. Once those are spent, all of a period's events share one line,
 * whose texts are cut short. */
#pragma once

#include "base/buf.h"
#include "base/fault.h"
#include "base/list.h"
#include "base/table.h"

enum {
    FLOOD_BURST = 1000,
    FLOOD_EVENTS_PER_SECOND = 20,
    FLOOD_BURST_BYTES = 1 * MIB,
    FLOOD_BYTES_PER_SECOND = 32 * KIB,
    FLOOD_SHORT_TEXT_BYTES = 256,
    FLOOD_KEYS = 32,
    FLOOD_PERIOD_MS = 500,
};

/* The first of the events that share a line. */
struct merge {
    struct buf line; /* Without its closing brace. */
    uint64_t key_hash, count;
    bool mixed;
};

/* A zeroed one is empty. */
struct floods {
    struct table by_name;
    struct link all;
    struct allowance *last_used;
};

enum flood_outcome {
    FLOOD_OWN_LINE,
    FLOOD_NEW_MERGE, /* The caller fills in the merge's line before it next calls anything here. */
    FLOOD_NEW_SHORT_MERGE, /* The same, with texts of FLOOD_SHORT_TEXT_BYTES at most. */
    FLOOD_COUNTED,
};

enum flood_outcome floods_admit(struct floods *floods, const char *type, const char *sandbox,
                                enum verdict verdict, struct slice key, struct merge **merge);
/* Charges the line of the event that was last admitted. */
void floods_charge(struct floods *floods, size_t bytes);
/* Hands over every merge, tops up the allowances, and forgets those that are full again. */
void floods_flush(struct floods *floods, int64_t now_ms, void (*write)(void *owner, struct merge *),
                  void *owner);
void floods_free(struct floods *floods);
