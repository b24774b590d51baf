/* What a codec implements. Its stream and its connection begin with these structs. */
#pragma once

#include "http/connection.h"
#include "http/validate.h"

enum {
    /* Each 1xx head stays in memory with its stream, so their number and size are bounded. */
    HTTP_INTERIM_HEADS = 256,
    HTTP_INTERIM_BYTES = 64 * KIB,
    HTTP_DRAIN_GRACE_MS = 1000, /* For requests that were on their way when draining began. */
};

#define HTTP_ABORTED(fault) ((struct http_failure){fault, "the gateway closed the connection"})
#define HTTP_HEAD_LATE HTTP_FAILED(CLIENT_TIMEOUT, "the request's head did not arrive in time")
#define HTTP_UNFIT_SECRET HTTP_FAILED(SECRET, "a secret holds a byte that no header can carry")
#define HTTP_WRONG_LENGTH HTTP_FAILED(BAD_FRAMING, "a body does not have its stated length")
#define HTTP_MANY_INTERIMS HTTP_FAILED(ORIGIN_PROTOCOL, "the origin sent too many 1xx responses")

enum http_peer { PEER_CLIENT, PEER_ORIGIN };

struct http_stream {
    const struct http_codec *codec;
    const struct http_stream_handler *handler; /* NULL before it is owned and once released. */
    void *owner;
    bool forbids_half_close;
};

struct http_connection {
    const struct http_codec *codec;
    const struct http_connection_handler *handler;
    void *owner;
    struct http_timeouts timeouts;
    enum http_peer peer;
};

struct http_codec {
    /* Copies `common` into a new connection. */
    struct http_connection *(*start)(struct stream *transport,
                                     const struct http_connection *common);
    struct stream *(*transport)(const struct http_connection *c);
    size_t (*room)(const struct http_connection *c);
    size_t (*streams)(const struct http_connection *c);
    struct http_stream *(*open_stream)(struct http_connection *c);
    void (*drain)(struct http_connection *c);
    void (*abort)(struct http_connection *c, enum fault fault);

    void (*send_head)(struct http_stream *s, const struct http_head *head);
    void (*send_data)(struct http_stream *s, struct slice bytes);
    void (*send_end)(struct http_stream *s, const struct http_fields *trailers);
    bool (*congested)(struct http_stream *s);
    void (*resume)(struct http_stream *s);
    void (*release)(struct http_stream *s);
};

extern const struct http_codec h1_codec, h2_codec;

struct http_interims {
    size_t heads, bytes;
};

static inline bool http_interims_admit(struct http_interims *seen, size_t head_bytes)
{
    seen->bytes += head_bytes;
    return ++seen->heads <= HTTP_INTERIM_HEADS && seen->bytes <= HTTP_INTERIM_BYTES;
}

/* Why an origin's connection ended before its answer. */
struct http_failure http_origin_gone(const struct stream *transport);

/* How much longer the connection may stay as quiet as it is; 0 or less once it has been idle. */
int64_t http_idle_left_ms(const struct http_connection *c, const struct stream *transport);

/* Returns how many of the bytes the owner took, and leaves `stalled` set if it must resume first.
 */
static inline size_t http_offer_data(const struct http_stream *s, bool *stalled, struct slice bytes)
{
    *stalled = true; /* First, since the owner may resume from within the callback. */
    size_t taken = s->handler->on_data(s->owner, bytes);
    INVARIANT(taken <= bytes.len);
    if (taken == bytes.len)
        *stalled = false;
    return taken;
}
