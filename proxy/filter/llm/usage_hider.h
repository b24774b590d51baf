/* Takes out of an event stream the event that yett asked for and the client did not. Its `choices`
 * is empty, which breaks a client that does not expect it. */
#pragma once

#include "proxy/filter/llm/token_usage.h"

enum { HIDDEN_EVENT_BYTES = 16 * KIB }; /* A longer event is passed on as it comes. */

/* A zeroed one is ready. Each event is held until it ends, when a client could first act on it. */
struct usage_hider {
    struct buf bytes;
    size_t released; /* The front of `bytes`, handed out by the last call. */
    bool passing;    /* Some of the open event has been handed out. */
};

/* Feeds the reader, and replaces the bytes with what goes on, which lasts until the next call.
 * False without memory. */
MUST_USE bool usage_hider_pass(struct usage_hider *hider, struct usage_reader *reader,
                               struct slice *bytes, bool last);
void usage_hider_free(struct usage_hider *hider);
