/* Reads, in place, the kind of JSON object that most events are: ASCII with no escapes, whose
 * values are strings, short decimal numbers, true, false, null and lists of strings. Anything else,
 * valid or not, is left to Jansson, which takes several times as long for a record. */
#pragma once

#include "base/slice.h"

enum { FLAT_MEMBERS = 32 };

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
};

/* The object borrows the line. It is empty after a failure. */
MUST_USE bool flat_parse(struct slice line, struct flat_object *object);
/* Of two members with one name, the last, as Jansson has it. */
struct flat_value flat_find(const struct flat_object *object, struct slice name);
