/* Gives the other filters a response that they can read (exchange.plain_response). */
#pragma once

#include "proxy/filter/filter.h"

/* A piece of this size inflates to about 2 MiB at most, so the relay feeds no more at a time. */
enum { DECODE_PIECE_BYTES = 2 * KIB };

extern const struct filter decode_filter;

bool decode_applies(const struct exchange *x, const struct http_head *response);
