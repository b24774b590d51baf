/* The inside of a log, shared by log.c, which queues lines, and fields.c, which writes them. */
#pragma once

#include "audit/write/flood.h"
#include "audit/write/health.h"

struct audit_log {
    struct buf line; /* The event being written, without its closing brace. */
    bool truncated;  /* Some of it did not fit. */
    bool list_open;
    bool charged;        /* To the sandbox's flood allowance. */
    size_t text_bytes;   /* The most of any one text. */
    struct merge *merge; /* Where it goes in place of the queue, or NULL. */
    int64_t stamp_ms;
    char stamp[RFC3339_BYTES];

    struct buf queue;         /* Whole lines that the socket has not taken. */
    int64_t stalled_since_ms; /* 0 unless the socket is full. */
    bool sink_gone;
    uint64_t lost;
    struct floods floods;
    int64_t flushed_ms;

    struct loop *loop; /* With none, the timers and the watch are unused. */
    struct timer batch_timer, flood_timer;
    struct watch writable;
    int socket;
    struct health_page *health; /* Read-only; may be NULL. */
};
