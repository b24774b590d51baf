/* A request that takes time: a command, a file operation or a connection to a port. The stream
 * moves bytes between the host's pipe and its descriptors, which never block. */
#pragma once

#include "base/list.h"
#include "guest/init/host_pipe.h"

#include <poll.h>
#include <sys/resource.h>

enum stream_kind { STREAM_COMMAND, STREAM_FILES, STREAM_PORT };

enum stream_phase {
    STREAM_STARTING, /* A command before its exec, or a port that has not connected. */
    STREAM_RUNNING,
    STREAM_EXITED, /* The process is reaped. `unsent` bounds what is left of its output. */
    /* END has been sent. Background processes may still hold the outputs. With a `pid`, it has a
     * label and waits to be adopted. */
    STREAM_DISCARDING,
};

/* The outputs are first, in the order of enum guest_channel. */
enum stream_fd { FD_OUTPUT, FD_ERRORS, FD_INPUT, FD_REPORT, FD_SIGNALS, STREAM_FDS };

enum input_state {
    INPUT_OPEN,
    INPUT_ENDING, /* The host has sent EOF, and `pending` is still to be written. */
    INPUT_ENDED,
    INPUT_BROKEN, /* The reader has gone. What comes is dropped, and earns no credit. */
};

/* What a child writes to FD_REPORT if it fails. Exec closes that pipe. */
struct report {
    int error, status;
    struct problem problem;
};

struct stream {
    struct link in_list;
    struct host_pipe *host;
    uint32_t id;
    enum stream_kind kind;
    enum stream_phase phase;
    int fds[STREAM_FDS];                     /* -1 where closed. */
    const struct pollfd *polled[STREAM_FDS]; /* In this turn; else NULL. */

    enum input_state input;
    struct buf pending;
    size_t credit;
    size_t unsent[GUEST_CHANNELS];

    pid_t pid; /* 0 once reaped. */
    bool on_terminal, outlives_host, stop_reported;
    char *label;
    uint16_t port;
    int family;
    struct guest_result result; /* Owns its message. */
};

struct stream *stream_new(struct host_pipe *, uint32_t id, enum stream_kind);
void stream_close_fds(struct stream *);
void stream_free(struct stream *);
bool stream_is_spent(const struct stream *); /* Only waits to be freed. */

/* Adds up to STREAM_FDS entries. True if it has work that needs no waiting. */
bool stream_prepare(struct stream *, struct pollfd *polls, size_t *count);
void stream_advance(struct stream *);
void stream_take_frame(struct stream *, const struct guest_frame *);
void stream_take_status(struct stream *, int wait_status, const struct rusage *);
void stream_cancel(struct stream *);
/* False unless its process waits to be adopted. */
bool stream_adopt(struct stream *, uint32_t id);
/* At shutdown: nothing inside is left to read it. */
void stream_drop_input(struct stream *);

void result_add_usage(struct guest_result *, const struct rusage *);
