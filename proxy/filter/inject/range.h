/* A range could cut a secret into pieces too short to be known. So the origin is asked for a wider
 * one, that is scrubbed, and the client gets just the part that it asked for. */
#pragma once

#include "http/message.h"

enum range_kind { RANGE_NONE, RANGE_SPAN, RANGE_SUFFIX };

struct widened_range {
    enum range_kind kind;
    uint64_t first, last; /* What the client wants. Of a suffix, `last` is the length. */
    uint64_t margin;
    bool trims; /* The response is partial, so: */
    uint64_t skip, keep;
};

/* Widens one range of bytes by `margin` each way. Any other range of bytes is taken out, as RFC
 * 9110 section 14.2 allows, and the client gets the whole. */
void range_widen(struct widened_range *range, struct http_head *request, struct arena *arena,
                 uint64_t margin);
/* Rewrites a 206 for the client. False if it does not say which bytes it holds, or leaves no
 * margin.
 * If the origin sent less than was asked for, its last `cut_margin` bytes are dropped. */
MUST_USE bool range_narrow(struct widened_range *range, struct http_head *response,
                           struct arena *arena, uint64_t cut_margin);
/* Whether a 206 is cut by bytes, and is not a page of a list. */
bool range_is_of_bytes(const struct http_head *request, const struct http_head *response);
struct slice range_trim(struct widened_range *range, struct slice bytes);
