/* Scrubs a body that may be a series of messages. Nothing is held back past the end of a message,
 * since its reader may have to answer before more comes; and a secret is found even where a
 * WebSocket's frames divide it. */
#pragma once

#include "secrets/scrub.h"

enum framing {
    FRAMING_NONE,
    FRAMING_WEBSOCKET,  /* From the server, with no extension. */
    FRAMING_GRPC,       /* A flag byte and a length: gRPC, gRPC-Web and Connect. */
    FRAMING_AWS_EVENTS, /* A length that counts itself. */
};

enum { FRAME_HEADER_BYTES = 10 };

struct message_scrubber {
    enum framing framing;
    struct scrubber data, control; /* A control frame may come between a message's fragments. */
    char header[FRAME_HEADER_BYTES];
    size_t header_len;
    bool in_payload;
    uint64_t left;  /* Of the payload. */
    uint8_t opcode; /* For the next data frame that is written. */
    struct buf out;
};

void message_scrubber_init(struct message_scrubber *s, const struct scrub_patterns *patterns,
                           enum framing framing);
/* As scrubber_feed. Returns NULL, or a static phrase for why the stream cannot be scrubbed. */
MUST_USE const char *message_scrubber_feed(struct message_scrubber *s, struct slice in, bool last,
                                           struct slice *out);
void message_scrubber_free(struct message_scrubber *s);
