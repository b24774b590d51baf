/* HTTP/1 heads and trailers from bytes (RFC 9112). Pure.
 *
 * A client is held to the letter, and whatever two servers might read differently is refused. An
 * origin may also end lines with a bare LF, fold lines, put space before a colon and repeat a
 * length: real servers do, and the head is written afresh before anyone else reads it. */
#pragma once

#include "http/codec.h"

struct h1_message {
    struct http_head head;
    bool chunked;    /* If not, a streamed body ends with the connection. */
    bool keep_alive; /* Another message may follow on this connection. */
    bool http_1_0;
};

/* The length of the lines at the front up to and including the first empty one, or 0 if that has
 * not come within HTTP_HEAD_BYTES. `scanned` starts at 0 and spares later calls the same work. */
size_t h1_section_length(struct slice input, size_t *scanned);

/* For input with no whole head yet: fails if it is already plain that none will do. */
MUST_USE struct http_failure h1_check_partial_request(struct slice input, size_t scanned_before);

/* Each takes one whole section and copies it into the arena. A request that fails leaves what
 * could be read in `out`. */
MUST_USE struct http_failure h1_parse_request(struct slice section, struct arena *arena,
                                              struct h1_message *out);
MUST_USE struct http_failure h1_parse_response(struct slice section, bool answers_head,
                                               struct arena *arena, struct h1_message *out);
MUST_USE struct http_failure h1_parse_trailers(struct slice section, enum http_peer from,
                                               struct arena *arena, struct http_fields *out);
