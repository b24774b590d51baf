/* Writes and reads a struct as the fields of guest/protocol.h. A field's key is its place in the
 * table, so a table may only grow at its end. */
#pragma once

#include "base/buf.h"

enum guest_field_kind {
    GUEST_FIELD_NUMBER, /* uint64_t */
    GUEST_FIELD_TEXT,   /* const char * */
    GUEST_FIELD_BYTES,  /* struct slice */
    GUEST_FIELD_LIST,   /* struct slice of texts */
    GUEST_FIELD_PAIRS,  /* struct slice of texts, each NAME=VALUE */
};

struct guest_field {
    size_t offset;
    enum guest_field_kind kind;
    uint64_t most; /* A number's greatest value. */
};

struct guest_fields {
    const struct guest_field *at;
    size_t count;
};

size_t guest_fields_size(struct guest_fields, const void *object);
void guest_fields_add(struct buf *out, struct guest_fields, const void *object);
/* Into a zeroed object, which then points into `bytes`. */
MUST_USE bool guest_fields_parse(struct slice bytes, struct guest_fields, void *object);
