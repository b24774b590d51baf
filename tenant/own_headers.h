/* Headers that the gateway adds to one sandbox's requests, at the wish of whoever made the sandbox.
 * They are part of its overlay, as a list of {host, name, value}. All three are plain text: nothing
 * in them is expanded. A host may be a wildcard. */
#pragma once

#include "base/arena.h"
#include "base/field.h"
#include "base/problem.h"

#include <jansson.h>

enum { OWN_HEADERS_MAX = 64, OWN_HEADER_BYTES = 8 * KIB };

struct own_header {
    struct slice host; /* In lower case. */
    struct field field;
};

struct own_headers {
    struct arena arena;
    struct own_header *at;
    size_t count;
};

/* Into zeroed headers, whose arena needs freeing even after a failure. `list` may be NULL. The
 * problem quotes no value. */
MUST_USE bool own_headers_read(struct own_headers *, json_t *list, struct problem *);
