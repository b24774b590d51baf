/* An HTTP/1 connection and the one stream that it carries at a time.
 *
 * Calls from the stream's owner only write and set state, then poke the transport. All else happens
 * in the transport's callback (connection.c): it starts a stream, feeds it (receive.c), and once it
 * is released either keeps the connection for the next or closes it. */
#pragma once

#include "http/h1/chunks.h"
#include "http/h1/parse.h"

enum h1_input {
    IN_HEAD,      /* Toward an origin: no final head yet. */
    IN_UNDECIDED, /* Toward a client, after an upgrade or CONNECT: the response decides. */
    IN_SIZED,     /* `input_left` bytes remain, perhaps 0. */
    IN_CHUNKED,
    IN_UNTIL_CLOSE, /* Also the bytes of an upgraded connection. */
    IN_ENDED,       /* The owner has heard on_end. */
    IN_FAILED,      /* The owner has heard of a failure. */
};

enum h1_output {
    OUT_UNSTARTED, /* No request, or no final response, was written. */
    OUT_SIZED,     /* `output_left` bytes remain, perhaps 0. */
    OUT_CHUNKED,
    OUT_UNTIL_CLOSE,
    OUT_DISCARDED, /* The response has no body on the wire, whatever its owner sends. */
    OUT_ENDED,
    OUT_CUT, /* Nothing more may be written, and the peer must see an error. */
};

/* Lives in its own arena, with every head that it received. */
struct h1_stream {
    struct http_stream common;
    struct h1_connection *connection; /* NULL once the two have parted. */
    struct loop *loop;
    struct arena arena;
    struct task free_task;

    struct h1_message request; /* Toward a client. */
    enum h1_input input;
    uint64_t input_left;
    struct chunks chunks;
    struct http_interims interims;
    enum h1_output output;
    uint64_t output_left;
    struct http_failure send_failure; /* Found during a call, so reported from the loop. */

    struct slice upgrade; /* What the request asked for. */
    bool head_request, connect_request, http_1_0;
    bool upgraded, keep_alive;
    bool stalled, wants_drain, released;
};

struct h1_connection {
    struct http_connection common;
    struct stream *transport; /* NULL once closed or given away. */
    struct h1_stream *stream;
    const struct slice *proxy_authorization;
    struct timer timer; /* Left running under a stream, though it times none: that is cheaper. */
    struct task free_task;
    size_t scanned; /* Of the head that is arriving. */
    enum fault abort_fault;
    bool awaits_head; /* The timer is the head's, not the idle one. */
    bool probing;     /* The client has sent FIN, and the timer asks whether it is still there. */
    bool used, draining;
};

static inline struct h1_stream *h1_stream_of(struct http_stream *s)
{
    return CONTAINER_OF(s, struct h1_stream, common);
}

/* receive.c */
/* Starts a stream for the request at the front of the input, or for `late` if there is none yet.
 * Fails, with no callback, only for want of memory. */
MUST_USE bool h1_receive_request(struct h1_connection *c, bool late);
void h1_receive(struct h1_stream *s); /* Delivers all that can be delivered now. */
void h1_fail(struct h1_stream *s, struct http_failure failure);
/* Whether all the rest of the peer's message is in the transport, so that it could be skipped. */
bool h1_input_is_whole(const struct h1_stream *s);

/* send.c */
void h1_send_head(struct http_stream *stream, const struct http_head *head);
void h1_send_data(struct http_stream *stream, struct slice bytes);
void h1_send_end(struct http_stream *stream, const struct http_fields *trailers);
bool h1_congested(struct http_stream *stream);

/* connection.c */
struct h1_stream *h1_stream_new(struct h1_connection *c);
