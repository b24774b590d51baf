/* Events as lines for a person. Whatever an event holds, no terminal escape comes of it. */
#pragma once

#include "audit/read/event.h"

enum { VIEW_VALUE_BYTES = 400 }; /* A longer value is cut, and ends with "...". */

struct view_style {
    bool colour;
    bool one_run; /* Leaves out the date and the sandbox. */
};

/* A terminal, unless $NO_COLOR is set or $TERM is "dumb". */
bool view_wants_colour(int fd);

/* Each appends one line, with its newline. */
void view_event(struct buf *out, const struct audit_event *event, struct view_style style);
void view_event_json(struct buf *out, const struct audit_event *event); /* In ASCII. */

void view_text(struct buf *out, struct slice text); /* Escaped, and cut. */
/* The same in ASCII, for a YAML comment: YAML ends a line at some characters beyond it. */
void view_ascii(struct buf *out, struct slice text);
void view_size(struct buf *out, double bytes);
void view_dollars(struct buf *out, double usd);
