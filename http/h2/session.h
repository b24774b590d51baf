/* An HTTP/2 connection and its streams, on nghttp2.
 *
 * Heads and data go to a stream's owner straight from nghttp2's receive callbacks. Everything else
 * that an owner must hear is noted on the stream, which is put on the `ready` list and served from
 * the connection's task. So nghttp2 can be made to send from within an owner's call.
 *
 * Flow control is by stream: a window reopens as its owner takes data. The connection's window
 * never closes, so a stalled stream holds up no other, and memory is bounded by the sum of the
 * streams' windows. */
#pragma once

#include "http/codec.h"

#include <nghttp2/nghttp2.h>

enum {
    H2_MAX_STREAMS = 256,
    H2_STREAM_WINDOW_BYTES = 128 * KIB,
    /* A stream whose owner keeps up has its window doubled, to fill a long path. */
    H2_LARGEST_WINDOW_BYTES = 4 * MIB,
    H2_WINDOW_GROWTH_BYTES = 16 * MIB, /* For all the streams of a connection. */
    /* How long the rest of a request is discarded after its response, before a reset declines it.
     * curl 7.88 drops a response that the reset follows at once. */
    H2_LINGER_MS = 1000,
    /* Queued on a connection's released streams, which no owner answers for any more. Past it every
     * stream counts as congested, so a client cannot pile up responses by not reading them. */
    H2_UNREAD_BYTES = 2 * MIB,
    H2_STREAM_QUEUE_BYTES = 64 * KIB, /* Unsent, before a stream counts as congested. */
};

enum h2_input {
    H2_IN_HEAD, /* No request, or no final response, is whole yet. */
    H2_IN_BODY,
    H2_IN_WHOLE,  /* END_STREAM came; the owner has yet to take the backlog and hear on_end. */
    H2_IN_ENDED,  /* The owner has heard on_end. */
    H2_IN_FAILED, /* The owner has heard of a failure. */
};

enum h2_output {
    H2_OUT_UNSTARTED,
    H2_OUT_BODY,
    H2_OUT_ENDING, /* The message is whole, but END_STREAM has not gone out. */
    H2_OUT_ENDED,
    H2_OUT_CUT,
};

/* A header block as it arrives. Blocks never interleave, so a connection needs only one. */
struct h2_block {
    struct h2_stream *stream; /* NULL between blocks. */
    struct http_head head;
    struct buf cookie; /* The crumbs, joined. */
    size_t bytes;
    struct http_failure failure; /* The first; the rest of the block is then skipped. */
};

/* Lives in its own arena, until it is released and nghttp2 has closed it. */
struct h2_stream {
    struct http_stream common;
    struct h2_connection *connection; /* NULL once that is gone. */
    struct loop *loop;
    struct arena arena;
    /* What a large block adds. It goes soon after the release, since a peer can keep a released
     * stream open, and HPACK lets it fill one for a few bytes. */
    struct arena bulk;
    struct link link;  /* In the connection's `streams`. */
    struct link ready; /* In its `ready`, `lingering` or `cutting`. */
    struct task free_task;
    int32_t id; /* 0 until a request is sent. */

    enum h2_input input;
    struct buf backlog; /* Received, and not yet taken. */
    struct http_fields trailers;
    struct http_interims interims;
    size_t window, taken_promptly;
    struct http_failure failure; /* Toward an origin, reported after the backlog. */

    enum h2_output output;
    struct buf queue;
    struct slice lent; /* Data that follows `queue`, during h2_send_data only. */
    size_t unread;     /* Its share of the connection's. */
    int64_t linger_until_ms;
    bool sized;
    uint64_t output_left; /* If sized. */
    struct http_fields sent_trailers;

    bool in_session; /* nghttp2 holds a pointer to it. */
    bool sensitive;  /* Its request holds a secret. */
    bool head_request, reset_by_peer;
    bool stalled, wants_drain, deferred, released;
};

/* How much more of something cheap for the peer, and costly for us, it may send. */
struct h2_allowance {
    int64_t left, refilled_ms;
};

enum h2_phase {
    H2_OPEN,
    H2_WARNED,   /* Toward a client: told that GOAWAY is coming. */
    H2_DRAINING, /* No new streams. */
    H2_CLOSED,   /* No session and no transport; streams may still have backlogs to deliver. */
    H2_OVER,     /* Only waiting to be freed. */
};

struct h2_connection {
    struct http_connection common;
    struct loop *loop;
    struct stream *transport;
    nghttp2_session *session;
    enum h2_phase phase;
    struct task task;
    struct timer idle_timer, head_timer, drain_timer, linger_timer, hold_timer;
    int64_t hold_until_ms; /* While its input is left unread; else 0. */

    struct link streams;
    struct link ready;     /* Their owners have something to hear. */
    struct link lingering; /* Answered and released, with the client still sending. */
    struct link cutting;   /* To be reset, once what can be sent of them has been. */
    size_t stream_count, owned_count;
    size_t window_growth, unread;
    struct h2_block block;
    int32_t timed_block; /* The stream whose block the head timer runs for. */
    struct h2_allowance controls, resets;

    struct http_failure failure; /* Ends the connection. */
    enum fault abort_fault;
    bool in_nghttp2, has_settings, answered_before, room_changed, wants_http1;
};

static inline struct h2_stream *h2_stream_of(struct http_stream *s)
{
    return CONTAINER_OF(s, struct h2_stream, common);
}

static inline bool h2_faces_origin(const struct h2_connection *c)
{
    return c->common.peer == PEER_ORIGIN;
}

static inline bool h2_stream_congested(const struct h2_stream *s)
{
    return s->queue.len >= H2_STREAM_QUEUE_BYTES ||
           (s->in_session && s->connection->unread >= H2_UNREAD_BYTES);
}

/* connection.c */
void h2_wake(struct h2_connection *c);  /* Has the connection's task run soon. */
void h2_flush(struct h2_connection *c); /* Moves frames to the transport. Calls no owner. */

/* frames.c */
nghttp2_session *h2_session_new(struct h2_connection *c); /* With its SETTINGS queued. */

/* block.c: the mapping between header blocks and heads. Pure. */
void h2_block_add(struct h2_block *block, struct arena *arena, struct slice name,
                  struct slice value);
MUST_USE struct http_failure h2_block_to_request(struct h2_block *block, struct arena *arena,
                                                 bool ends_stream);
MUST_USE struct http_failure h2_block_to_response(struct h2_block *block, struct arena *arena,
                                                  bool ends_stream, bool answers_head);

/* stream.c */
struct h2_stream *h2_stream_new(struct h2_connection *c);
void h2_stream_wake(struct h2_stream *s);
void h2_stream_serve(struct h2_stream *s); /* Tells the owner all that there is to tell. */
void h2_stream_take_data(struct h2_stream *s, struct slice bytes);
/* Notes the first failure, for the owner to hear unless the exchange is complete without it. */
void h2_stream_fail(struct h2_stream *s, struct http_failure failure);
void h2_stream_cut(struct h2_stream *s, struct http_failure failure); /* Also resets it. */
void h2_stream_deliver_request(struct h2_stream *s, struct http_head *head,
                               struct http_failure failure);
void h2_stream_detach(struct h2_stream *s); /* From its connection. */
void h2_resume(struct http_stream *stream);
void h2_release(struct http_stream *stream);

/* send.c */
void h2_send_head(struct http_stream *stream, const struct http_head *head);
void h2_send_data(struct http_stream *stream, struct slice bytes);
void h2_send_end(struct http_stream *stream, const struct http_fields *trailers);
bool h2_congested(struct http_stream *stream);
int h2_write_data_frame(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *frame_head,
                        size_t length, nghttp2_data_source *source, void *connection);
