/* Reads the messages in one direction of a WebSocket (RFC 6455) as they pass, holding nothing. */
#pragma once

#include "base/slice.h"

enum { WEBSOCKET_HEADER_BYTES = 14, WEBSOCKET_PIECE_BYTES = 4 * KIB };

/* A zeroed one is at the start of a stream. */
struct websocket_reader {
    uint8_t header[WEBSOCKET_HEADER_BYTES];
    size_t header_len;
    uint64_t length, taken; /* Of the payload. */
    bool in_payload, in_message;
};

enum websocket_part {
    WEBSOCKET_NOTHING, /* The input is used up. */
    WEBSOCKET_DATA,    /* Some of a text or binary message. */
    WEBSOCKET_LAST,    /* The rest of it, which may be empty. */
    WEBSOCKET_BROKEN,  /* A frame is malformed or uses an extension. */
};

/* Takes input up to the next thing to report, and skips control frames. `data` points into the
 * input, or into `room` if it had to be unmasked. */
enum websocket_part websocket_next(struct websocket_reader *reader, struct slice *rest,
                                   char room[WEBSOCKET_PIECE_BYTES], struct slice *data);
