/* The filters that take part in one exchange, and the running of each stage through them. */
#pragma once

#include "proxy/filter/filter.h"

enum { CHAIN_MAX_FILTERS = 12 };

struct chain {
    struct {
        const struct filter *filter;
        void *state;
    } links[CHAIN_MAX_FILTERS];
    size_t count;
    size_t next; /* Whose turn it is to admit or inspect. */
};

enum direction { TOWARD_ORIGIN, TOWARD_CLIENT };

/* A fault that these return has been entered in the exchange's reply. */
MUST_USE enum fault chain_open(struct chain *, struct exchange *);
/* These two go around a change of the exchange's policy and decision. The request has been admitted
 * once, so what it has claimed of rates and budgets stands, and it claims no more. */
void chain_shed(struct chain *, struct exchange *);
MUST_USE enum fault chain_reopen(struct chain *, struct exchange *);
/* Both carry on from where they last stopped. */
enum step chain_admit(struct chain *, struct exchange *);
enum step chain_inspect(struct chain *, struct exchange *);
MUST_USE enum fault chain_inject(struct chain *, struct exchange *, struct http_head *outgoing,
                                 const struct verified_peer *);
MUST_USE enum fault chain_response_head(struct chain *, struct exchange *, struct http_head *);
MUST_USE enum fault chain_data(struct chain *, struct exchange *, enum direction,
                               struct slice *bytes, bool last);
MUST_USE enum fault chain_trailers(struct chain *, struct exchange *, enum direction,
                                   struct http_fields *trailers);
MUST_USE enum fault chain_tunnel_upload(struct chain *, struct exchange *, size_t count);
void chain_close(struct chain *, struct exchange *);
