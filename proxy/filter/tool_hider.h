/* Takes the tools that may not be called out of an MCP server's `tools/list` results, whether a
 * reply is JSON or an event stream. All else passes unchanged. */
#pragma once

#include "base/buf.h"
#include "policy/spec/govern.h"
#include "proxy/filter/event_stream.h"

enum { MCP_HELD_MESSAGE_BYTES = 4 * MIB };

/* Set the first three members of a zeroed one. Each message is held until it ends. */
struct tool_hider {
    const struct name_list *permitted;
    bool is_event_stream;
    bool passes_long; /* A message that is too long to hold passes as it is, instead of failing. */

    struct event_stream stream;
    struct buf message, data; /* The open message as it came, and an event's data alone. */
    struct buf out;
    bool passing; /* The open message is too long, and its start has gone on. */
};

enum hider_result { HIDER_OK, HIDER_TOO_LONG, HIDER_NO_MEMORY };

/* Replaces the bytes with what goes on, which lasts until the next call. */
MUST_USE enum hider_result tool_hider_pass(struct tool_hider *, struct slice *bytes, bool last);
void tool_hider_free(struct tool_hider *);
