/* Frames over non-blocking descriptors, for the connection to the guest and for each client of the
 * multiplexer. What is added in one turn of the loop is written together. */
#pragma once

#include "base/loop.h"
#include "guest/protocol.h"

/* Windows do not bound a queue by themselves: a peer can return credit without reading. */
enum { WIRE_MAX_QUEUED_BYTES = 128 * MIB };

enum wire_fault { WIRE_ENDED, WIRE_GARBAGE, WIRE_UNREAD, WIRE_NO_RESOURCES };

struct wire_events {
    enum guest_sender peer;
    bool (*on_frame)(void *owner, const struct guest_frame *); /* False for WIRE_GARBAGE. */
    void (*on_fault)(void *owner, enum wire_fault);            /* The wire has been stopped. */
};

struct wire {
    struct loop *loop;
    const struct wire_events *events;
    void *owner;
    int read_fd, write_fd; /* -1 once stopped. */
    bool is_socket;
    struct watch read_watch, write_watch;
    struct task flush;
    struct buf in, out;
};

/* Takes the descriptors, which may be the same one. */
void wire_start(struct wire *, struct loop *, int read_fd, int write_fd, const struct wire_events *,
                void *owner);
struct buf *wire_output(struct wire *); /* To add frames to. */
/* Writes what it can without waiting, and closes. No callback follows. Harmless if repeated. */
void wire_stop(struct wire *);
void wire_free(struct wire *); /* After wire_stop, and not from inside a callback. */
