/* Finds values in a whole JSON document, without building a tree. A value is the slice of the
 * document that spells it, so it can be copied on as it is. The results are right only for a
 * document that a strict json_scan has accepted, but no input makes these read out of bounds. */
#pragma once

#include "base/buf.h"

struct json_item {
    struct slice key; /* With its quotes. Empty in an array. */
    struct slice value;
};

/* A place among the members of an object, or the items of an array. */
struct json_cursor {
    struct slice rest;
    bool in_object;
};

bool json_is_well_formed(struct slice document);

/* These look at the first byte alone. A document must first be trimmed. */
static inline bool json_spells_object(struct slice value)
{
    return slice_starts(value, SLICE("{"));
}

static inline bool json_spells_array(struct slice value)
{
    return slice_starts(value, SLICE("["));
}

static inline bool json_spells_string(struct slice value)
{
    return slice_starts(value, SLICE("\""));
}

struct json_cursor json_enter(struct slice value); /* Any other value has no items. */
MUST_USE bool json_next(struct json_cursor *cursor, struct json_item *item);
/* The value under the last key of that name, which is the one that JavaScript and Python keep.
 * Empty if there is none. */
struct slice json_member(struct slice object, struct slice name);
/* A string unescaped, which is in `room` if it had escapes. Empty for any other value. */
struct slice json_unquote(struct slice value, struct buf *room);

/* For writing a container: adds a comma unless it is the first, then the key if there is one. */
void json_write_key(struct buf *out, struct slice key);
void json_write_item(struct buf *out, struct json_item item); /* The same, and then the value. */
