/* Host names and patterns as symbols, last label first. */
#pragma once

#include "base/url.h"
#include "policy/pattern/glob.h"

enum { HOST_MAX_SYMBOLS = HOST_MAX_BYTES + 3 };

/* `name` is canonical. A label "*" becomes a wildcard, and "**" one or more of them. */
struct symbols host_symbols(struct slice name, uint16_t out[HOST_MAX_SYMBOLS]);

/* For a short list that needs no index. A wildcard matches no IP address. */
bool host_pattern_matches(struct slice pattern, const struct host *host);
