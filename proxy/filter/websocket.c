#include "proxy/filter/websocket.h"

enum { FINAL = 0x80, RESERVED = 0x70, OPCODE = 0x0f, CONTROL = 0x08 }; /* In the first byte. */
enum { CONTINUATION = 0, BINARY = 2, PONG = 10 };
enum { MASKED = 0x80, LENGTH = 0x7f, LENGTH_16 = 126, LENGTH_64 = 127, MASK_BYTES = 4 };

static size_t length_end(const struct websocket_reader *reader)
{
    unsigned length = reader->header[1] & LENGTH;
    return length == LENGTH_64 ? 10 : length == LENGTH_16 ? 4 : 2;
}

static bool header_is_whole(const struct websocket_reader *reader)
{
    return reader->header_len >= 2 &&
           reader->header_len == length_end(reader) + (reader->header[1] & MASKED ? MASK_BYTES : 0);
}

/* Sections 5.2, 5.4 and 5.5: the peer could take any other frame for a different message. */
static bool begin_payload(struct websocket_reader *reader)
{
    unsigned first = reader->header[0], opcode = first & OPCODE;
    size_t end = length_end(reader);
    reader->length = end == 2 ? reader->header[1] & LENGTH : 0;
    for (size_t i = 2; i < end; i++)
        reader->length = reader->length << 8 | reader->header[i];
    reader->taken = 0;
    if ((first & RESERVED) || reader->length > INT64_MAX)
        return false;
    if (first & CONTROL)
        return opcode <= PONG && (first & FINAL) && reader->length < LENGTH_16;
    if (opcode > BINARY || reader->in_message != (opcode == CONTINUATION))
        return false;
    reader->in_message = !(first & FINAL);
    return true;
}

static struct slice take_payload(struct websocket_reader *reader, struct slice *rest, char *room)
{
    struct slice piece = slice_first(*rest, LESSER(reader->length - reader->taken, rest->len));
    if (reader->header[1] & MASKED) {
        const uint8_t *mask = &reader->header[length_end(reader)];
        piece = slice_first(piece, WEBSOCKET_PIECE_BYTES);
        for (size_t i = 0; i < piece.len; i++)
            room[i] = (char)(piece.at[i] ^ mask[(reader->taken + i) % MASK_BYTES]);
        piece.at = room;
    }
    *rest = slice_after(*rest, piece.len);
    reader->taken += piece.len;
    return piece;
}

enum websocket_part websocket_next(struct websocket_reader *reader, struct slice *rest,
                                   char room[WEBSOCKET_PIECE_BYTES], struct slice *data)
{
    while (rest->len) {
        if (!reader->in_payload) {
            for (; !header_is_whole(reader); reader->header_len++)
                if (!slice_take_u8(rest, &reader->header[reader->header_len]))
                    return WEBSOCKET_NOTHING;
            if (!begin_payload(reader))
                return WEBSOCKET_BROKEN;
            reader->header_len = 0;
        }
        *data = take_payload(reader, rest, room);
        reader->in_payload = reader->taken < reader->length;
        if (!(reader->header[0] & CONTROL))
            return reader->in_payload || reader->in_message ? WEBSOCKET_DATA : WEBSOCKET_LAST;
    }
    return WEBSOCKET_NOTHING;
}
