/* The host's end of guest/protocol.h. The guest is hostile: every frame is checked against its
 * stream's state and window before a callback sees it, and the first bad one ends the connection.
 *
 * Callbacks come only from the loop, never from inside a call made here, and may call anything
 * here. A slice or a result is valid until its callback returns. Any callback may be NULL. */
#pragma once

#include "base/loop.h"
#include "base/problem.h"
#include "guest/protocol.h"

struct guest;
struct guest_stream;

struct guest_events {
    void (*on_ready)(void *owner); /* The guest has answered for the first time. */
    /* End of file, garbage or no answer. It comes before each open stream's on_end, which has the
     * same reason and GUEST_STATUS_FAILED. The connection still needs closing. */
    void (*on_lost)(void *owner, const char *why);
};

struct guest_stream_events {
    void (*on_started)(void *owner, uint32_t pid);
    /* The guest sends more only as guest_consumed is called. Without this callback, data is
     * dropped and consumed. */
    void (*on_data)(void *owner, enum guest_channel, struct slice bytes);
    void (*on_eof)(void *owner);  /* Of GUEST_OUTPUT. A stream may end without one. */
    void (*on_room)(void *owner); /* guest_room has grown. */
    void (*on_stopped)(void *owner, int signal);
    void (*on_end)(void *owner, const struct guest_result *); /* The stream is then freed. */
};

/* Takes the descriptors, which may be the same one, and makes them non-blocking. If they are pipes
 * the process must block or ignore SIGPIPE. Requests may follow at once. The connection is lost
 * unless the guest answers within `answer_ms`; 0 waits without limit. `events` is not copied. */
struct guest *guest_open(struct loop *, int read_fd, int write_fd, int64_t answer_ms,
                         const struct guest_events *events, void *owner);
/* Frees the streams too, with no more callbacks: so first free the relays, bridges and multiplexer
 * that use it. The memory goes in a task of the loop. Ignores NULL. */
void guest_close(struct guest *);
struct loop *guest_loop(const struct guest *);
/* So much waits to be written that the guest cannot be reading. Twice as much loses it. */
bool guest_congested(const struct guest *);

/* NULL if the connection is lost, has GUEST_MAX_STREAMS, or the request is too large. `events` is
 * not copied, and may be NULL. */
struct guest_stream *guest_start(struct guest *, const struct guest_request *,
                                 const struct guest_stream_events *events, void *owner,
                                 struct problem *);
/* Loses the connection unless the stream ends in time. For PING and SHUTDOWN. */
void guest_expect_end(struct guest_stream *, int64_t within_ms);

size_t guest_room(const struct guest_stream *);
void guest_write(struct guest_stream *, struct slice bytes); /* No more than guest_room. */
void guest_write_eof(struct guest_stream *);
void guest_consumed(struct guest_stream *, size_t bytes);
void guest_signal(struct guest_stream *, int signal, enum guest_reach);
void guest_resize(struct guest_stream *, uint16_t rows, uint16_t columns);
void guest_stop_reading(struct guest_stream *, enum guest_channel);
/* No callback follows, and the pointer is no longer valid. Ignores NULL. */
void guest_cancel(struct guest_stream *);
