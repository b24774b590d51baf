/* Keeps a rule's secrets out of one response: its heads, its body and its trailers. */
#pragma once

#include "proxy/filter/exchange.h"
#include "proxy/filter/inject/range.h"
#include "secrets/scrub_messages.h"

struct masking {
    const struct scrub_patterns *patterns; /* NULL until the request is sent, or if it is off. */
    /* The body is an object as it was stored, with checksums, and cannot be an echo. Its ranges and
     * its content coding are left alone. */
    bool stored_object;
    struct widened_range range;
    struct message_scrubber body;
    uint64_t body_left; /* UINT64_MAX if that is not known. */
};

/* Takes from the request what would let the response get round the search. */
void masking_begin(struct masking *m, struct exchange *x, struct http_head *outgoing,
                   const struct scrub_patterns *patterns);
MUST_USE enum fault masking_head(struct masking *m, struct exchange *x, struct http_head *head);
MUST_USE enum fault masking_data(struct masking *m, struct exchange *x, struct slice *bytes,
                                 bool last);
MUST_USE enum fault masking_fields(struct masking *m, struct exchange *x, struct http_fields *);
void masking_end(struct masking *m);
