/* A TCP connection with its buffers, in the clear or under TLS.
 *
 * It has one owner and one callback, which means "look again": input arrived or ended, the
 * handshake finished, writing failed, or congestion cleared. The callback comes only from the
 * loop, never from inside a call made here, and may close the stream.
 *
 * Reading goes on until STREAM_INPUT_BYTES wait unconsumed. Writes are always accepted, and go out
 * together at the end of the loop's turn; a writer stops while stream_congested. An idle stream
 * holds no buffer. A failed write does not end the input, so an early response can still be read.
 * A stream has no timeout of its own until it is closed. */
#pragma once

#include "base/buf.h"
#include "base/loop.h"

#include <openssl/types.h>

enum { STREAM_INPUT_BYTES = 128 * KIB, STREAM_OUTPUT_BYTES = 128 * KIB };

enum stream_input {
    INPUT_OPEN,
    INPUT_ENDED,    /* FIN in the clear, or close_notify. */
    INPUT_UNSEALED, /* FIN under TLS with no close_notify: the end may be a truncation. */
    INPUT_BROKEN,   /* A reset, a TLS error, or no memory. stream_error tells. */
};

enum stream_close {
    CLOSE_CLEAN, /* Sends what is queued, close_notify and FIN, and waits briefly for the peer. */
    CLOSE_CUT,   /* Sends what is queued, then resets, so that the peer sees an error. */
    CLOSE_NOW,   /* Drops what is queued and closes. For idle or useless connections. */
};

struct quota;
struct stream;
struct throttle;

/* Takes the descriptor, also when it fails (NULL) for want of memory. */
struct stream *stream_open(struct loop *loop, int fd);
/* A new owner is called once soon, to see what is already there. */
void stream_set_owner(struct stream *s, loop_callback *changed, void *owner);
void stream_request_callback(struct stream *s);
/* The owner hears no more and must forget `s`. Slices of its input last until the turn ends. */
void stream_close(struct stream *s, enum stream_close how);

struct slice stream_input(const struct stream *s);
/* Consumed bytes stay readable until the callback that is running returns. */
void stream_consume(struct stream *s, size_t n);
enum stream_input stream_input_state(const struct stream *s); /* What follows stream_input. */
void stream_wipe_input(struct stream *s); /* From now on: for a peer that sends secrets. */

void stream_write(struct stream *s, struct slice bytes);
/* The queue itself, to format into at once. Set `sensitive` on it before adding a secret. */
struct buf *stream_output(struct stream *s);
void stream_end_output(struct stream *s); /* Half-closes once all is sent. */
bool stream_congested(struct stream *s);  /* If true, a callback follows when it is not. */
bool stream_flushed(struct stream *s);    /* Nothing is queued; if false, a callback follows. */
bool stream_write_failed(const struct stream *s); /* Further writes are dropped. */

/* Takes `tls`, already set to connect or accept, and starts its handshake on the unconsumed input.
 * What was written before goes out outside it. On a stream that has TLS, this is TLS within TLS. */
void stream_start_tls(struct stream *s, SSL *tls);
/* No writing meanwhile. Afterwards, an input state of INPUT_BROKEN means that it failed. */
bool stream_handshaking(const struct stream *s);
SSL *stream_tls(const struct stream *s); /* The innermost, or NULL. */

const char *stream_error(const struct stream *s); /* A static text; "" if there was none. */
int stream_fd(const struct stream *s);
struct loop *stream_loop(const struct stream *s);
int64_t stream_active_ms(const struct stream *s); /* When bytes last moved, by clock_ms. */
/* Paces both directions. Borrowed until stream_close. */
void stream_set_throttle(struct stream *s, struct throttle *throttle);
/* Charges the descriptor to this quota, in place of any other, until it is closed or unwrapped. */
void stream_set_quota(struct stream *s, struct quota *quota);
struct quota *stream_quota(const struct stream *s); /* May be NULL. */

/* Open both ways, with no TLS, no throttle and nothing buffered. */
bool stream_is_bare(const struct stream *s);
/* Frees a bare stream and returns its descriptor. Otherwise returns -1 and changes nothing. */
int stream_unwrap(struct stream *s);

/* Of this thread's closed streams: how many still have bytes to send, and a way to end them all. */
size_t stream_closing_count(void);
void stream_drop_closing(void);
