/* Splits AWS's binary event stream (application/vnd.amazon.eventstream) into the JSON that Bedrock
 * sends in it. The client checks the checksums. */
#pragma once

#include "base/buf.h"

enum { AWS_PRELUDE_BYTES = 12, AWS_EVENT_BYTES = 256 * KIB }; /* A longer payload is skipped. */

/* A zeroed one is at the start of a stream. */
struct aws_events {
    char prelude[AWS_PRELUDE_BYTES];
    size_t taken; /* Of the open event. */
    uint32_t event_bytes, header_bytes;
    struct buf payload, unwrapped;
    bool broken;
};

/* Takes input up to the end of an event and returns true, or takes it all. `json` lasts until the
 * next call. It is the payload, or the model's own event if the payload wraps one in base64. */
bool aws_events_next(struct aws_events *stream, struct slice *rest, struct slice *json);
void aws_events_free(struct aws_events *stream);
