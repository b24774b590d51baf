/* Turns audit events into spans: a trace for each sandbox, with a span for each request, tunnel and
 * model call. Only the fields named in traces.c leave the machine. */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "base/table.h"

/* Past this, the sandbox that has been quiet for longest has its trace ended. */
enum { TRACES_SANDBOXES = 65536 };

struct traces {
    struct table by_sandbox;
    struct link by_use; /* The longest quiet first. */
    uint64_t salt;      /* For the traces of clients with no sandbox. */
    struct buf spans;   /* Encoded, for the user to take. */
    size_t span_count;
};

enum traced_event { TRACED_NOT, TRACED_SPAN, TRACED_LIFECYCLE };

/* What a line of the record means here. Cheap: it parses nothing. */
enum traced_event traces_classify(struct slice line);

void traces_init(struct traces *traces);
/* False if the line could not be read, as for want of memory. */
bool traces_add(struct traces *traces, struct slice line);
/* Ends and forgets one sandbox's trace. False if there is none left. */
bool traces_end_one(struct traces *traces);
void traces_free(struct traces *traces);
