/* An exchange on its way through the pipeline. This much is the same for requests and tunnels:
 *
 *     judge -> admit -> inspect -> connect -> (its carrier relays) -> record */
#pragma once

#include "proxy/exchange/chain.h"
#include "proxy/exchange/state.h"
#include "upstream/upstream.h"

enum stage {
    STAGE_ADMIT,      /* Judged. No body held, no origin. */
    STAGE_INSPECT,    /* A filter is waiting for something other than the body. No origin. */
    STAGE_HOLD,       /* A filter is waiting for more of the body. No origin. */
    STAGE_CONNECTING, /* Allowed for good. The origin is not yet verified, so no secret. */
    STAGE_RELAYING,   /* The origin is verified. */
    STAGE_REFUSING,   /* No origin. The reply waits while the client's body is thrown away. */
    STAGE_OVER,       /* Recorded. Only waiting to be freed. */
};

struct transit;

/* What differs between a request (relay.c) and a tunnel (tunnel.c). */
struct carrier {
    void (*want_body)(struct transit *); /* Requests only. */
    void (*connect)(struct transit *);   /* Calls transit_connect. */
    void (*connected)(struct transit *, const struct upstream_result *);
    /* Tells the client of x.reply as well as it still can. That finishes the transit, or enters
     * STAGE_REFUSING, in which a second call does. */
    void (*fail)(struct transit *);
    void (*release)(struct transit *); /* Lets go of both sides; what is unfinished is cut. */
};

struct transit {
    struct exchange x;
    const struct carrier *carrier;
    struct pipeline *pipeline;
    struct link link;
    struct task task; /* Continues it, or frees it. */
    enum stage stage;
    enum verdict verdict;
    struct slice method; /* For the event, even of a request too malformed to have a URL. */
    struct address peer;
    bool has_url, counted, announced;
    bool dial_begun; /* Its name may have gone to a resolver. */
    bool uploading;  /* A request whose client has more of the body to send. */
    bool moved;      /* Since the last sweep. */
    int64_t moved_us;
    /* If x.policy has replaced it. The URL and the claim on a budget may point into it. */
    const struct policy *first_policy;
    struct chain chain;
    struct upstream_wait dial;
    struct endpoint address; /* From STAGE_RELAYING on. */
};

/* `t` is zeroed, and the first member of a block from malloc, which transit_finish frees. `tenant`
 * is NULL for a client that could not be identified. */
void transit_init(struct transit *t, const struct carrier *, struct pipeline *,
                  struct tenant *tenant, const struct address *peer);
MUST_USE enum fault transit_check_not_revoked(struct transit *t); /* Is its sandbox still served? */
void transit_judge(struct transit *t);   /* Once x.url and x.request are set. */
void transit_advance(struct transit *t); /* After the held body has grown or become whole. */
/* `how` has the options; the rest is filled in. With `may_be_now`, `connected` may come at once. */
void transit_connect(struct transit *t, struct upstream_request how, bool may_be_now);

/* Each of these follows exchange_refuse. */
void transit_deny(struct transit *t);  /* The gateway said no. */
void transit_fail(struct transit *t);  /* Something broke; the verdict stands. */
void transit_abort(struct transit *t); /* As transit_fail, and it is finished on return. */
void transit_finish(struct transit *t);

/* Denies with the reason and the hint for what judge_connection refused. */
void transit_deny_connection(struct transit *t, const struct decision *, bool by_socks);

void transit_check_age(struct transit *t, int64_t now_us);
void transit_rejudge(struct transit *t);
