/* Reads JSON as it passes, in bounded memory, and reports the values at the places that it was told
 * to watch. The result is the same however the input is split.
 *
 * A strict scan is for a request, where yett and the origin must read the same thing. It takes one
 * document by RFC 8259, and fails on any repeated key in an object with watched members, or one
 * that a loose parser might take for a watched key. A lenient scan is for a reply: it takes any
 * number of documents, and only counts brackets in the parts that are not watched. */
#pragma once

#include "base/buf.h"

enum { JSON_MAX_DEPTH = 512, JSON_WATCH_DEPTH = 12 };
enum { JSON_MAX_KEYS = 128 }; /* Strict: in an object that has watched members. */

/* A place in a document. The items of an array are at the same place as the array. */
struct json_watch {
    struct slice key;
    unsigned id;
    const struct json_watch *members; /* May be NULL. Ends with one that has an empty key. */
};

enum scanned {
    SCANNED_OBJECT,
    SCANNED_OBJECT_END,
    SCANNED_ARRAY,
    SCANNED_ARRAY_END,
    SCANNED_STRING,
    SCANNED_NUMBER,
    SCANNED_TRUE,
    SCANNED_FALSE,
    SCANNED_NULL,
};

struct json_value {
    unsigned id;
    enum scanned kind;
    struct slice text; /* A string unescaped, or a number. Borrowed for the call. */
    bool cut;          /* The string is longer than `max_text_bytes`. */
    size_t start, end; /* Offsets in the whole input; of the bracket alone for a container. */
};

struct json_scan_terms {
    const struct json_watch *root; /* Its key is not used. */
    void (*on_value)(void *owner, const struct json_value *value);
    void *owner;
    size_t max_text_bytes; /* At least 64. */
    bool strict;
};

enum json_state {
    JSON_AT_VALUE,
    JSON_AT_FIRST_ITEM, /* Or at the array's end. */
    JSON_AT_KEY,
    JSON_AT_FIRST_KEY, /* Or at the object's end. */
    JSON_AT_COLON,
    JSON_AT_COMMA, /* Or at the container's end. */
    JSON_AT_END,   /* Strict: the document is whole. */
    JSON_IN_STRING,
    JSON_IN_ESCAPE,
    JSON_IN_CODE_POINT,
    JSON_IN_WORD, /* A number, true, false or null. */
    JSON_IN_SKIP, /* Lenient: a container that is not watched. */
    JSON_BROKEN,  /* `error` is set. */
};

/* Set `terms` in a zeroed one. The other members are the scanner's own, but for `error`. */
struct json_scan {
    struct json_scan_terms terms;
    const char *error; /* Static; it completes "the body ...". */

    enum json_state state;
    const struct json_watch *place; /* Of the value that comes next; NULL if it is not watched. */
    size_t offset, token_start, depth, watched_depth, skip_depth;
    uint64_t is_object[JSON_MAX_DEPTH / 64];
    struct {
        const struct json_watch *place;
        size_t keys_start;
    } watched[JSON_WATCH_DEPTH];
    struct buf text, keys;
    struct {
        bool is_key, kept, cut, escaped;
        unsigned code_point, digits, high_surrogate;
    } token;
    bool skip_in_string, skip_escaping;
};

void json_ignore_value(void *owner, const struct json_value *value); /* An `on_value`. */

/* False once the input is known to be bad. */
bool json_scan_feed(struct json_scan *scan, struct slice bytes);
/* Strict: whether the input was one whole document. */
MUST_USE bool json_scan_finish(struct json_scan *scan);
void json_scan_restart(struct json_scan *scan); /* For a new input, on the same terms. */
void json_scan_free(struct json_scan *scan);

/* Whether some parser might take `text` for `name`, which is ASCII. Go's folds case, Unicode's
 * included; others stop at a NUL, or drop bytes that are not UTF-8. */
bool json_name_resembles(struct slice text, struct slice name);
