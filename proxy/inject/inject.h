/* The filter for a rule with `inject:`. It waits for the rule's secrets, writes them into the
 * request once the origin is verified, and masks them in the response. */
#pragma once

#include "proxy/pipeline/filter.h"

extern const struct filter inject_filter;
