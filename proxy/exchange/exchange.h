/* The steps that every exchange takes, whether it is a request (request.c) or a tunnel:
 *
 *     decide -> admit -> inspect -> connect -> relay -> record */
#pragma once

#include "proxy/exchange/exchanges.h"

/* What differs between a request and a tunnel. */
struct exchange_ops {
    void (*want_body)(struct exchange *, bool whole); /* Requests only. */
    void (*connect)(struct exchange *);               /* Calls exchange_dial. */
    void (*connected)(struct exchange *, const struct upstream_result *);
    /* May enter STAGE_DISCARDING, and then returns true and calls exchange_abort later. Requests
     * only. */
    bool (*delay_reply)(struct exchange *);
    bool (*client_closed)(struct exchange *); /* Even by half. */
    void (*send_reply)(struct exchange *);    /* If the client can still be told. */
    void (*release)(struct exchange *); /* Lets go of both sides; what is unfinished is cut. */
};

/* `x` is zeroed, and is the first member of a block from malloc, which is freed after
 * exchange_finish. `tenant` is NULL for a client that could not be identified. */
void exchange_init(struct exchange *x, const struct exchange_ops *, struct exchanges *,
                   struct tenant *tenant, const struct address *peer);
void exchange_start(struct exchange *x);   /* Once `url` and `request` are set. */
void exchange_advance(struct exchange *x); /* After the held body has grown or become whole. */
/* `how` has the options; the rest is filled in. With `may_be_now`, `connected` may come at once. */
void exchange_dial(struct exchange *x, struct upstream_request *how, bool may_be_now);

/* These three end it with its reply, which exchange_refuse has set. */
void exchange_deny(struct exchange *x);   /* The gateway said no. */
void exchange_fail(struct exchange *x);   /* Something broke; the verdict stands. */
void exchange_abort(struct exchange *x);  /* As exchange_fail, but it never waits for the body. */
void exchange_finish(struct exchange *x); /* Records it. Harmless the second time. */

void exchange_rejudge(struct exchange *x); /* After its sandbox's rules have changed. */
void exchange_check_age(struct exchange *x, int64_t now_us);
