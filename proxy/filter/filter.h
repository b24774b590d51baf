/* What limits, inspects, injects into or watches an exchange that the rules have allowed:
 *
 *     open -> admit -> inspect -> (resolve, guard, connect) -> inject -> relay -> close
 *
 * Each stage runs through all filters before the next begins. The request passes them in the order
 * of the table in chain.c, and the response in reverse. Every hook but `open` may be NULL.
 *
 * A hook refuses with exchange_refuse. The client then gets the refusal, or a cut stream if its
 * response has begun. */
#pragma once

#include "proxy/filter/exchange.h"

struct verified_peer;

enum step {
    STEP_STOP, /* After exchange_refuse. */
    STEP_NEXT,
    STEP_WAIT, /* Until the filter calls exchange_continue, or is closed. */
    /* Inspect only: call again when `held` has grown or is whole. With STEP_MORE the filter needs
     * all of the body, so one that is declared too large is refused before it is sent. */
    STEP_MORE,
    STEP_PREFIX, /* The same, but the start of the body may be enough. */
};

/* Takes all of `*bytes`, and leaves there what goes on in its place: the same, a part, nothing, or
 * memory of the filter's own that lasts until its next call. There is always a call with `last`,
 * perhaps with no bytes, unless the message is cut. A filter that changes a body's length first
 * sets the head's `body` to BODY_STREAMED. After a 101 these are the WebSocket's raw bytes. */
typedef enum fault filter_data(void *state, struct exchange *x, struct slice *bytes, bool last);
/* Comes after the last data, and only if there are trailers. */
typedef enum fault filter_trailers(void *state, struct exchange *x, struct http_fields *trailers);

struct filter {
    /* Returns its state, usually from the arena, or NULL to stay out of this exchange. */
    void *(*open)(struct exchange *x);
    enum step (*admit)(void *state, struct exchange *x);
    /* First called with nothing held. A filter need not answer "Expect: 100-continue". */
    enum step (*inspect)(void *state, struct exchange *x);
    /* Once, on the copy of the head that the origin gets. It may edit the target and the fields,
     * with text from the arena (set `sensitive` on both). */
    enum fault (*inject)(void *state, struct exchange *x, struct http_head *outgoing,
                         const struct verified_peer *peer);

    /* The whole body passes here, what was held included, on its way to the origin. */
    filter_data *request_data;
    filter_trailers *request_trailers;
    /* Each 1xx, and the final head. */
    enum fault (*response_head)(void *state, struct exchange *x, struct http_head *head);
    filter_data *response_data;
    filter_trailers *response_trailers;

    /* Only a filter that has this is opened for a tunnel, where it also gets admit and close. The
     * bytes are spliced, so it is told just how many are about to go up. */
    enum fault (*tunnel_upload)(void *state, struct exchange *x, size_t count);

    /* Once for each open that returned a state, however the exchange ended, before its event. */
    void (*close)(void *state, struct exchange *x);

    /* A reload closes the filters of a request that is being held, and opens them under the new
     * policy. One that has claimed something, and must not claim it twice, is left as it is. */
    bool survives_reload;
    /* A reload moves an exchange that is relaying to the new policy, so that the old one can be
     * freed. The new decision has the same kinds of rule. This hook then drops the filter's
     * pointers into the old policy. Without it, the exchange keeps the old policy to its end. */
    void (*policy_replaced)(void *state, struct exchange *x);
};

/* The `policy_replaced` of a filter whose state never points into the policy. */
static inline void filter_keeps_no_policy(UNUSED void *state, UNUSED struct exchange *x)
{
}
