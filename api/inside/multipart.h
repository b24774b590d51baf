/* Reads multipart/form-data (RFC 7578) as it arrives. It keeps no bytes of its own: what it cannot
 * yet judge stays in the caller's slice, and is never more than MULTIPART_HEAD_BYTES. */
#pragma once

#include "base/buf.h"

enum { MULTIPART_BOUNDARY_BYTES = 70, MULTIPART_HEAD_BYTES = 16 * KIB };

struct multipart {
    enum { MULTIPART_AT_START, MULTIPART_IN_PREAMBLE, MULTIPART_AT_HEAD, MULTIPART_IN_PART } state;
    char delimiter[sizeof "\r\n--" + MULTIPART_BOUNDARY_BYTES];
};

enum multipart_step {
    MULTIPART_NEEDS_MORE,
    MULTIPART_HEAD, /* A part begins. The piece is the value of its Content-Disposition. */
    MULTIPART_DATA,
    MULTIPART_PART_END,
    MULTIPART_END,
    MULTIPART_INVALID,
};

/* `type` is the value of Content-Type. False if it has no usable boundary. */
MUST_USE bool multipart_begin(struct multipart *, struct slice type);
/* A piece of DATA has 1 to `most` bytes, and `most` must not be 0. */
enum multipart_step multipart_take(struct multipart *, struct slice *rest, size_t most,
                                   struct slice *piece);
/* Adds the value of one `; name=value` of a header, without its quotes and escapes. */
bool header_parameter(struct slice header, const char *name, struct buf *value);
