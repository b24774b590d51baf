/* One request and its response, or one tunnel, as the filters (filter.h) see it. */
#pragma once

#include "base/buf.h"
#include "http/message.h"
#include "policy/verdict.h"
#include "proxy/worker.h"
#include "tenant/tenant.h"

/* The most of one request's body, and of all of one sandbox's, that inspection may hold. */
enum { HELD_BODY_BYTES = 64 * MIB, HELD_SANDBOX_BYTES = 256 * MIB };
enum { EXCHANGE_MAX_SECRETS = 16 };

/* A response of yett's own. Its texts must last as long as the exchange. */
struct reply {
    enum fault fault;
    struct slice reason, hint;
    uint64_t retry_after_s;    /* 0: waiting does not help. */
    struct http_fields fields; /* Sent beside the usual ones. */
    /* For a client that shows only its own protocol's errors, such as git: these replace the
     * fault's status and the JSON body. The event still has the fault. */
    unsigned status;
    struct slice content_type, body;
    bool after_upload; /* Sent once the client has sent its whole body. */
};

struct exchange {
    struct worker *worker;
    struct tenant *tenant;
    const struct policy *policy; /* The one that judged it; held while its filters are open. */
    const struct ruleset *ruleset;
    struct arena arena; /* The pipeline checks `failed` after each hook. */
    int64_t started_us;

    struct url url; /* After routing. */
    /* NULL for a tunnel. As the client sent it, but with the scheme, authority and target of `url`,
     * and `upgrade` set only for a WebSocket. Admit and inspect may edit its fields. */
    struct http_head *request;
    struct decision decision;

    /* The start of the body, which the origin has not seen. Inspect may replace it once it is
     * whole; the pipeline then states the new length. */
    struct buf held;
    bool held_whole;

    /* Set in admit or inspect by a filter that reads the response. The origin is asked not to
     * compress; gzip and deflate are decoded before any filter; other codings are refused. */
    bool plain_response;
    bool url_withheld; /* The event leaves out path and query, which hold what must not be kept. */

    bool sent;       /* The request's head has gone to the origin. */
    unsigned status; /* Of the final response to the client; 0 before it. */
    bool complete;   /* The whole response has been passed on. */
    uint64_t bytes_up, bytes_down;
    struct reply reply;

    const char *secret_names[EXCHANGE_MAX_SECRETS];
    size_t secret_count;
};

/* Both return the fault, for a hook to return or to stop with. A secret must never be in either. */
enum fault exchange_refuse(struct exchange *x, enum fault fault, const char *reason_format, ...)
    PRINTF_LIKE(3, 4);
enum fault exchange_hint(struct exchange *x, const char *hint_format, ...) PRINTF_LIKE(2, 3);
enum fault exchange_out_of_memory(struct exchange *x); /* Refuses, and allocates nothing. */

/* For the event's `secrets`. The name must last as long as the policy. Repeats are dropped. */
void exchange_note_secret(struct exchange *x, const char *name);

/* Ends a STEP_WAIT: the same hook is called again, from the loop. */
void exchange_continue(struct exchange *x);
