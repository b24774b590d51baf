/* Fetches a package's metadata on behalf of a request for one of its files. The fetch is judged,
 * guarded and pooled as a request of that sandbox would be, and writes a `package_lookup` event.
 * Nothing of the response reaches the sandbox. */
#pragma once

#include "proxy/filter/package_age/metadata.h"

enum { LOOKUP_TIMEOUT_MS = 60 * 1000 };

/* Embedded in its owner, zeroed. */
struct lookup {
    struct exchange *x; /* NULL until it is started. */
    bool over;
    /* Once it is over, unless it has refused the exchange: */
    unsigned status;
    struct held_metadata body;

    /* The rest is its own. */
    struct url url;
    struct http_head head;
    struct decision decision;
    struct upstream_wait wait;
    struct http_stream *stream;
    struct secret_bundle *secrets;
    struct timer deadline;
    bool retried;
};

/* Calls exchange_continue when it is over, unless it fails at once. `url` is in the arena. */
MUST_USE enum fault lookup_start(struct lookup *lookup, struct exchange *x, struct slice url,
                                 const char *accept);
void lookup_close(struct lookup *lookup); /* At any time, and more than once. */
