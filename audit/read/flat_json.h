/* Reads, in place, the kind of JSON object that most events are: ASCII with no escapes, whose
 * values are strings, short decimal numbers, true, false, null, lists of strings, and objects of
 * those, such as `chain`. Anything else, valid or not, is left to Jansson, which takes several
 * times as long. */
#pragma once

#include "base/slice.h"

enum { FLAT_MEMBERS = 32, FLAT_BUCKETS = 64 };

enum value_kind {
    VALUE_ABSENT,
    VALUE_TEXT,
    VALUE_NUMBER,
    VALUE_TRUE,
    VALUE_NULL,
    VALUE_LIST, /* With at least one item. */
    VALUE_OTHER,
};

struct flat_value {
    enum value_kind kind;
    struct slice text; /* Empty unless it is a text. */
    double number;     /* 0 unless it is a number. */
};

struct flat_object {
    size_t count;
    struct slice names[FLAT_MEMBERS];
    struct flat_value values[FLAT_MEMBERS];
    /* A hash table of the names. Each holds a member's index plus one, or 0 for none. */
    uint8_t last_in_bucket[FLAT_BUCKETS], earlier_in_bucket[FLAT_MEMBERS];
};

/* The object borrows the line. It is empty after a failure. */
MUST_USE bool flat_parse(struct slice line, struct flat_object *object);
/* Of two members with one name, the last, as Jansson has it. */
struct flat_value flat_find(const struct flat_object *object, struct slice name);
