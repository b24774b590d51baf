/* Scrubs a body that may be a series of messages. The end of a message is not held back, since its
 * reader may have to answer before more comes; yet a secret is found even where a WebSocket's
 * frames or a stream's envelopes divide it. */
#pragma once

#include "secrets/scrub.h"

enum framing {
    FRAMING_NONE,
    FRAMING_WEBSOCKET,  /* From the server, with no extension. */
    FRAMING_GRPC,       /* A flag byte and a length: gRPC, gRPC-Web and Connect. */
    FRAMING_AWS_EVENTS, /* A length that counts itself. */
    FRAMING_LINES,      /* A body of unknown length, in which each line may be a message. */
};

enum {
    FRAME_HEADER_BYTES = 10,
    /* A line or an enveloped message is held back if it ends with more of a secret than this. */
    MESSAGE_ENDING_BYTES = 7,
};

struct message_scrubber {
    enum framing framing;
    struct scrubber data, control; /* A control frame may come between a message's fragments. */
    char header[FRAME_HEADER_BYTES];
    size_t header_len;
    bool in_payload;
    uint64_t left;   /* Of the payload. */
    uint8_t opcode;  /* For the next data frame that is written. */
    size_t released; /* Of the bytes that `data` holds, those that were passed on already. */
    struct buf out;
};

void message_scrubber_init(struct message_scrubber *s, const struct scrub_patterns *patterns,
                           enum framing framing);
/* As scrubber_feed. Returns NULL, or a static phrase for why the stream cannot be scrubbed. */
MUST_USE const char *message_scrubber_feed(struct message_scrubber *s, struct slice in, bool last,
                                           struct slice *out);
void message_scrubber_free(struct message_scrubber *s);
