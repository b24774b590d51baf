/* One request and its response on a connection: the same interface for HTTP/1 and HTTP/2, toward
 * a client or toward an origin.
 *
 * Callbacks come only from the loop, never from inside a call made here, so an owner is not
 * re-entered. A callback may call anything, http_stream_release included. Every head and trailer
 * list that was delivered stays valid, and may be edited, until the turn in which the stream is
 * released has ended. What is sent is copied before the call returns. Sending on a stream that
 * has failed does nothing. */
#pragma once

#include "base/fault.h"
#include "http/message.h"

struct http_stream;

struct http_failure {
    enum fault fault;
    const char *why; /* A static phrase that quotes nothing from the peer. */
    /* Toward an origin. `unprocessed`: it said that it did not act (REFUSED_STREAM, GOAWAY).
     * `stale`: a connection that had been used before ended without a byte of this response. */
    bool unprocessed, stale;
};

struct http_stream_handler {
    /* Toward an origin only: each 1xx, then the final head. A 101 is final; from then on, data is
     * the raw bytes of the new protocol both ways, and an end is a half-close. */
    void (*on_head)(void *owner, struct http_head *head);
    /* Returns how many bytes it took. Taking fewer than offered stalls the body until
     * http_stream_resume, which is what pushes back on the sender. */
    size_t (*on_data)(void *owner, struct slice bytes);
    /* The peer's message is whole and all its data was taken. Also comes when it has no body.
     * `trailers` is never NULL. After a request that asks for an upgrade, this comes only once the
     * response has declined it, or when the upgraded connection's input ends. */
    void (*on_end)(void *owner, struct http_fields *trailers);
    /* http_stream_congested returned true, and no longer would. */
    void (*on_drain)(void *owner);
    /* The peer's message will never be whole, or the peer takes no more; the owner must release
     * the stream. Toward an origin, data that arrived first is delivered first, and a response that
     * is whole never fails. Toward a client, a response can still be sent if none was begun. */
    void (*on_failure)(void *owner, const struct http_failure *failure);
};

void http_stream_set_owner(struct http_stream *s, const struct http_stream_handler *handler,
                           void *owner);

/* A request (with `scheme` set), or a 1xx, or the final response. After the request or the final
 * response, http_stream_send_end must follow, whatever the body. The codec itself leaves out the
 * body of a response to HEAD, and a 1xx to an HTTP/1.0 client. */
void http_stream_send_head(struct http_stream *s, const struct http_head *head);
void http_stream_send_data(struct http_stream *s, struct slice bytes); /* Takes all. */
void http_stream_send_end(struct http_stream *s, const struct http_fields *trailers /* or NULL */);
bool http_stream_congested(struct http_stream *s);
/* Whether it shares its connection, which then outlives a message that is not read to its end. */
bool http_stream_multiplexed(const struct http_stream *s);
/* Whether an HTTP/1 client has closed its side, which on_failure does not report once its request
 * is whole, since it may still be reading. */
bool http_stream_client_closed(struct http_stream *s);
void http_stream_resume(struct http_stream *s);
/* An HTTP/1 client that half-closes after its request is taken to have left, but for an upgrade. */
void http_stream_forbid_half_close(struct http_stream *s);

/* The owner hears no more. What it has sent and ended is still delivered. A message that it began
 * and did not end is cut, visibly. A peer's unfinished message is declined. */
void http_stream_release(struct http_stream *s);

/* For an HTTP/1 CONNECT that has no response yet: releases the stream, frees its connection with
 * no callback, and returns the transport with the bytes after the head unconsumed. The caller
 * writes the 200. On HTTP/2 it returns NULL and changes nothing. */
struct stream *http_stream_take_transport(struct http_stream *s);
