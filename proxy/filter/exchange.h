/* One request and its response, or one tunnel. proxy/exchange/ takes it through its steps, and the
 * filters (filter.h) act on it. */
#pragma once

#include "base/buf.h"
#include "http/message.h"
#include "policy/verdict.h"
#include "proxy/worker.h"
#include "tenant/tenant.h"
#include "upstream/upstream.h"

/* The most of one request's body, and of all of one sandbox's, that inspection may hold. */
enum { HELD_BODY_BYTES = 64 * MIB, HELD_SANDBOX_BYTES = 256 * MIB };
enum { EXCHANGE_MAX_SECRETS = 16, EXCHANGE_MAX_FILTERS = 12 };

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

struct request_id {
    char digits[16]; /* Hexadecimal, with no NUL. */
};

enum exchange_stage {
    STAGE_DECIDE,     /* Not yet allowed. No filter is open, no body is read, nothing has left. */
    STAGE_ADMIT,      /* The rules allow it. No body held, no origin. */
    STAGE_INSPECT,    /* A filter is waiting for something other than the body. No origin. */
    STAGE_HOLD,       /* A filter is waiting for more of the body. No origin. */
    STAGE_CONNECTING, /* The filters allow it. The origin is not yet verified, so no secret. */
    STAGE_RELAYING,   /* The origin is verified. */
    STAGE_DISCARDING, /* No origin. yett's reply waits while the client's body is thrown away. */
    STAGE_OVER,       /* Recorded. Only waiting to be freed. */
};

/* The filters that take part in an exchange. */
struct chain {
    struct open_filter {
        const struct filter *filter;
        void *state;
    } open[EXCHANGE_MAX_FILTERS];
    size_t count;
    struct inspection_turn *turn; /* For a compressed body, once it is whole. */
    size_t next;                  /* Whose turn it is to admit or inspect. */
};

struct exchange {
    struct request_id id;
    struct worker *worker;
    struct tenant *tenant;
    const struct policy *policy; /* The one that judged it; held while its filters are open. */
    const struct ruleset *ruleset;
    struct arena arena; /* `failed` is checked after each hook. */
    int64_t started_us;

    struct url url; /* After routing. */
    /* NULL for a tunnel. As the client sent it, but with the scheme, authority and target of `url`,
     * and once allowed, `upgrade` set only for a WebSocket. Admit and inspect may edit its fields.
     */
    struct http_head *request;
    struct decision decision;

    /* The start of the body, which the origin has not seen. Inspect may replace it once it is
     * whole; the origin is then told the new length. */
    struct buf held;
    bool held_whole;

    /* Set in admit or inspect by a filter that reads the response. The origin is asked not to
     * compress; gzip and deflate are decoded before any filter; other codings are refused. */
    bool plain_response;
    /* Set by the decoder, which sees a response's data first: how much of the end of this piece it
     * has left, to be offered again once the client has room. */
    size_t response_untaken;
    /* Set in its last response_data by a filter that has held the body: the rest of it, in the
     * filter's memory. No other filter sees it, and it is sent only as fast as the client reads. */
    struct slice response_tail;
    bool url_withheld; /* The event leaves out path and query, which hold what must not be kept. */

    bool sent;       /* The request's head has gone to the origin. */
    unsigned status; /* Of the final response to the client; 0 before it. */
    bool complete;   /* The whole response has been passed on. */
    uint64_t bytes_up, bytes_down;
    struct reply reply;

    const char *secret_names[EXCHANGE_MAX_SECRETS];
    size_t secret_count;

    /* The rest is not for filters. */
    const struct exchange_ops *ops;
    struct exchanges *all;
    struct link link;
    struct task task; /* Continues it, or frees it. */
    enum exchange_stage stage;
    enum verdict verdict;
    struct address peer;
    bool has_url;       /* False for a request that is too malformed to have one. */
    bool counted;       /* Among its sandbox's streams. */
    bool open_recorded; /* It has had an http_open or tcp_open event. */
    bool rejudged;      /* The rules may have changed since it began. */
    bool dial_begun;    /* Its name may have gone to a resolver. */
    bool uploading;     /* A request whose client has more of the body to send. */
    bool active;        /* Since the last check of its age. */
    bool owns_url;      /* The URL is in the arena, not in a policy's route. */
    /* It was relaying when its policy was replaced. Its outgoing head must not be sent again. */
    bool outlived_policy;
    bool approved;
    int64_t active_us;
    uint64_t ticket; /* Not 0 while it waits for approval. */
    struct chain chain;
    struct upstream_wait dial;
    struct endpoint address; /* From STAGE_RELAYING on. */
};

/* Both return the fault, for a hook to return or to stop with. A secret must never be in either. */
enum fault exchange_refuse(struct exchange *x, enum fault fault, const char *reason_format, ...)
    PRINTF_LIKE(3, 4);
enum fault exchange_hint(struct exchange *x, const char *hint_format, ...) PRINTF_LIKE(2, 3);
enum fault exchange_out_of_memory(struct exchange *x); /* Refuses, and allocates nothing. */

/* For the event's `secrets`. The name must last as long as the policy. Repeats are dropped. */
void exchange_note_secret(struct exchange *x, const char *name);

/* Adds `request_id` to the audit event that is being written. Every event about it has one. */
void exchange_write_id(const struct exchange *x);

/* Ends a STEP_WAIT: the same hook is called again, from the loop. */
void exchange_continue(struct exchange *x);
