/* The chunked transfer coding (RFC 9112 section 7.1), read a step at a time. Pure. */
#pragma once

#include "http/codec.h"

enum { CHUNK_LINE_BYTES = 4 * KIB }; /* A size with its extensions, which are dropped. */

enum chunk_phase { CHUNK_SIZE, CHUNK_DATA, CHUNK_DATA_END, CHUNK_TRAILERS, CHUNK_DONE };

/* A zeroed one stands at the start of a body. */
struct chunks {
    enum chunk_phase phase;
    uint64_t left;  /* In CHUNK_DATA. */
    size_t scanned; /* In CHUNK_TRAILERS. */
    struct http_fields trailers;
};

/* Takes framing off the front of `input` until data is next, the body is done, or more is needed.
 */
MUST_USE struct http_failure chunks_take_framing(struct chunks *chunks, struct slice *input,
                                                 enum http_peer from, struct arena *arena);
/* Notes that the caller took n bytes of data, which is at most `left`. */
void chunks_took_data(struct chunks *chunks, size_t n);

/* Checks as much of a client's body as is in `input`, and keeps nothing. */
MUST_USE struct http_failure chunks_preview(struct slice input);
