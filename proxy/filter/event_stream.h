/* Splits server-sent events (the HTML standard, section 9.2.6) into their data, holding nothing. */
#pragma once

#include "base/slice.h"

enum event_line {
    EVENT_LINE_NAME,  /* At its start, or `matched` bytes into "data:". */
    EVENT_LINE_DATA,  /* In the value of a data field. */
    EVENT_LINE_OTHER, /* In a comment or another field. */
};

/* A zeroed one is at the start of a stream. */
struct event_stream {
    enum event_line line;
    size_t matched;
    bool after_cr;  /* A line feed that comes next is part of the last line's end. */
    bool after_gap; /* The last line was blank. */
    bool has_data;  /* The event so far. */
};

enum event_part {
    EVENT_NOTHING,    /* The input is used up. */
    EVENT_DATA,       /* Some of an event's data. Its lines come joined by line feeds. */
    EVENT_WHOLE_DATA, /* All of an event's data; EVENT_END is next. */
    EVENT_END,        /* A blank line. It comes twice if a CRLF is split. */
};

/* Takes input up to the next thing to report. The space after "data:" is left in the data. */
enum event_part event_stream_next(struct event_stream *stream, struct slice *rest,
                                  struct slice *data);
