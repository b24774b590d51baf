/* The filter for a rule with `inject:`. It waits for the rule's secrets, writes them into the
 * request once the origin is verified, and masks them in the response. */
#pragma once

#include "proxy/filter/filter.h"

extern const struct filter inject_filter;

/* Appends the text with the secrets of the exchange's rule masked: for what another filter has
 * pieced together. If those secrets are no longer at hand, it appends nothing. */
void inject_scrub(struct exchange *x, struct slice text, struct buf *out);

extern const struct filter own_headers_filter;
MUST_USE enum fault inject_check_method(struct exchange *x); /* Refuses those that echo. */
