/* An HTTP connection of either version, which carries http_streams. Callbacks follow the rules in
 * http/stream.h. */
#pragma once

#include "base/stream.h"
#include "http/stream.h"

enum http_version { HTTP_1, HTTP_2 };

#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

struct http_timeouts {
    int64_t head_ms; /* For a request's head, from its first byte or from the connection's start. */
    int64_t idle_ms; /* With no stream owned and no byte moving. Owners time their own streams. */
};

struct http_connection_handler {
    /* Toward a client. The callee sets the stream's owner, or releases it. With a `failure` the
     * request was malformed, late or too large, `head` holds what could be read (perhaps nothing),
     * and the callee sends its refusal and releases the stream. */
    void (*on_request)(void *owner, struct http_stream *stream, struct http_head *head,
                       const struct http_failure *failure);
    /* Toward an origin: http_connection_room or http_connection_streams may have changed. */
    void (*on_room)(void *owner);
    /* The connection is gone, and each stream that was still owned has ended or failed. `failure`
     * is set for a protocol error or abuse that on_request did not report. Comes once, last. */
    void (*on_closed)(void *owner, const struct http_failure *failure);
};

struct http_connection;

/* Both take the transport, whose handshake is over, also when they fail (NULL). */
struct http_connection *http_accept(struct stream *transport, enum http_version version,
                                    struct http_timeouts timeouts,
                                    const struct http_connection_handler *handler, void *owner);
struct http_connection *http_connect(struct stream *transport, enum http_version version,
                                     struct http_timeouts timeouts,
                                     const struct http_connection_handler *handler, void *owner);

/* Borrowed for the turn, and not to be read or written. NULL once it is closed or given away. */
struct stream *http_connection_transport(const struct http_connection *c);

/* Toward an origin. */
size_t http_connection_room(const struct http_connection *c); /* Streams that may be opened now. */
struct http_stream *http_connection_open_stream(struct http_connection *c); /* NULL: no memory. */
size_t http_connection_streams(const struct http_connection *c);            /* Open now. */
/* Whether the peer has shown that it speaks this version. If not, on_room or on_closed follows
 * within `head_ms`. */
bool http_connection_version_confirmed(const struct http_connection *c);
/* The origin of this HTTP/2 connection has asked for HTTP/1.1 instead. It has no room from then on,
 * and the streams that were turned away fail as unprocessed. Valid in on_closed too. */
bool http_connection_wants_http1(const struct http_connection *c);
/* The peer of this HTTP/1 connection is a proxy: targets go in absolute form, with `authorization`
 * (borrowed until on_closed; may be empty) as Proxy-Authorization, and a 407 is a failure. */
void http_connection_use_proxy(struct http_connection *c, const struct slice *authorization);

/* Winds down without losing a request: "Connection: close" on the next response, or GOAWAY. An
 * idle HTTP/1 connection is kept a moment, for a request that may already be on its way. */
void http_connection_drain(struct http_connection *c);
/* Ends it soon: streams that are still owned fail with `fault`, then on_closed comes. */
void http_connection_abort(struct http_connection *c, enum fault fault);
