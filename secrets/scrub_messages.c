#include "secrets/scrub_messages.h"

enum { WS_FINAL = 0x80, WS_RESERVED = 0x70, WS_CONTROL = 0x08, WS_OPCODE = 0x0f, WS_MASKED = 0x80 };
enum { WS_LENGTH_16 = 126, WS_LENGTH_64 = 127 };
enum { GRPC_HEADER_BYTES = 5, GRPC_COMPRESSED = 0x01, AWS_HEADER_BYTES = 4 };

static const char no_memory[] = "there is no memory to search it";

void message_scrubber_init(struct message_scrubber *s, const struct scrub_patterns *patterns,
                           enum framing framing)
{
    *s = (struct message_scrubber){framing, {patterns}, {patterns}};
}

void message_scrubber_free(struct message_scrubber *s)
{
    scrubber_free(&s->data);
    scrubber_free(&s->control);
    buf_free(&s->out);
}

/* How long the header is, as far as its bytes so far tell. */
static size_t header_size(const struct message_scrubber *s)
{
    if (s->framing != FRAMING_WEBSOCKET)
        return s->framing == FRAMING_GRPC ? GRPC_HEADER_BYTES : AWS_HEADER_BYTES;
    int length = s->header_len < 2 ? 0 : s->header[1] & ~WS_MASKED & 0xff;
    return length == WS_LENGTH_64 ? 10 : length == WS_LENGTH_16 ? 4 : 2;
}

static uint64_t header_number(const struct message_scrubber *s, size_t from)
{
    uint64_t number = 0;
    for (size_t i = from; i < s->header_len; i++)
        number = number << 8 | (uint8_t)s->header[i];
    return number;
}

static void write_frame_header(struct buf *out, uint8_t first, uint64_t length)
{
    buf_add_byte(out, (char)first);
    if (length < WS_LENGTH_16) {
        buf_add_byte(out, (char)length);
    } else if (length <= UINT16_MAX) {
        buf_add_byte(out, WS_LENGTH_16);
        buf_add_u16(out, (uint16_t)length);
    } else {
        buf_add_byte(out, WS_LENGTH_64);
        buf_add_u32(out, (uint32_t)(length >> 32));
        buf_add_u32(out, (uint32_t)length);
    }
}

static void write_data_header(struct message_scrubber *s, uint8_t final, uint64_t length)
{
    write_frame_header(&s->out, final | s->opcode, length);
    s->opcode = 0;
}

/* RFC 6455 section 5.4 lets a message be fragmented anew. A final frame keeps its shape, and takes
 * in what was held back of the fragments before it. */
static const char *begin_frame(struct message_scrubber *s)
{
    uint8_t first = (uint8_t)s->header[0];
    s->left = header_number(s, s->header_len == 2 ? 1 : 2);
    if (first & WS_RESERVED)
        return "a WebSocket frame uses an extension";
    if ((s->header[1] & WS_MASKED) || s->left > INT64_MAX)
        return "a WebSocket frame is malformed";
    if (first & WS_CONTROL) {
        write_frame_header(&s->out, first, s->left);
        return NULL;
    }
    if (first & WS_OPCODE)
        s->opcode = first & WS_OPCODE;
    if (first & WS_FINAL)
        write_data_header(s, WS_FINAL, s->left + s->data.held.len);
    return NULL;
}

static const char *pass_frame(struct message_scrubber *s, struct slice bytes, bool ends_payload)
{
    bool control = s->header[0] & WS_CONTROL;
    bool fragment = !control && !(s->header[0] & WS_FINAL);
    if (!scrubber_feed(control ? &s->control : &s->data, bytes, ends_payload && !fragment, &bytes))
        return no_memory;
    if (fragment && bytes.len)
        write_data_header(s, 0, bytes.len);
    buf_add(&s->out, bytes);
    return NULL;
}

static const char *pass_enveloped(struct message_scrubber *s, struct slice bytes, bool last)
{
    if (!scrubber_feed(&s->data, bytes, last, &bytes))
        return no_memory;
    size_t repeated = LESSER(s->released, bytes.len);
    s->released -= repeated;
    buf_add(&s->out, slice_after(bytes, repeated));
    return NULL;
}

/* An origin that mirrors Content-Type and the body lets the sandbox write the envelopes, and so end
 * a message inside a secret. Hence the search runs on across messages, and only an ending short
 * enough to be chance is let go early. */
static void release_short_ending(struct message_scrubber *s)
{
    struct slice held = buf_slice(&s->data.held);
    size_t line_end = slice_ends(held, SLICE("\r\n")) ? 2 : slice_ends(held, SLICE("\n"));
    if (held.len - line_end > MESSAGE_ENDING_BYTES || scrub_finds(s->data.patterns, held))
        return;
    for (; s->released < held.len; s->released++)
        buf_add_byte(&s->out,
                     (char)(s->released < s->data.held_masked ? SCRUB_MASK : held.at[s->released]));
}

/* Base64 is wrapped in lines, so a line's end may be inside a secret. Most pieces are not copied.
 */
static const char *pass_lines(struct message_scrubber *s, struct slice in, bool last,
                              struct slice *out)
{
    if (!scrubber_feed(&s->data, in, last, out))
        return no_memory;
    size_t repeated = LESSER(s->released, out->len);
    s->released -= repeated;
    *out = slice_after(*out, repeated);
    if (!slice_ends(buf_slice(&s->data.held), SLICE("\n")))
        return NULL;
    buf_add(&s->out, *out);
    release_short_ending(s);
    *out = buf_slice(&s->out);
    return s->out.failed ? no_memory : NULL;
}

static const char *begin_envelope(struct message_scrubber *s)
{
    if (s->framing == FRAMING_GRPC && (s->header[0] & GRPC_COMPRESSED))
        return "a gRPC message is compressed";
    s->left = header_number(s, s->framing == FRAMING_GRPC ? 1 : 0);
    if (s->framing == FRAMING_AWS_EVENTS)
        s->left -= LESSER(s->left, AWS_HEADER_BYTES);
    return pass_enveloped(s, (struct slice){s->header, s->header_len}, false);
}

static const char *take_some(struct message_scrubber *s, struct slice *in)
{
    while (!s->in_payload && s->header_len < header_size(s)) {
        uint8_t byte;
        if (!slice_take_u8(in, &byte))
            return NULL;
        s->header[s->header_len++] = (char)byte;
    }
    if (!s->in_payload) {
        const char *error = s->framing == FRAMING_WEBSOCKET ? begin_frame(s) : begin_envelope(s);
        if (error)
            return error;
    }
    struct slice piece = slice_first(*in, LESSER(s->left, in->len));
    *in = slice_after(*in, piece.len);
    s->left -= piece.len;
    s->in_payload = s->left > 0;
    s->header_len = 0;
    if (s->framing == FRAMING_WEBSOCKET)
        return pass_frame(s, piece, !s->in_payload);
    const char *error = pass_enveloped(s, piece, false);
    if (!error && !s->in_payload)
        release_short_ending(s);
    return error;
}

const char *message_scrubber_feed(struct message_scrubber *s, struct slice in, bool last,
                                  struct slice *out)
{
    if (s->framing == FRAMING_NONE)
        return scrubber_feed(&s->data, in, last, out) ? NULL : no_memory;
    const char *error = NULL;
    buf_free(&s->out);
    if (s->framing == FRAMING_LINES)
        return pass_lines(s, in, last, out);
    while (in.len && !error)
        error = take_some(s, &in);
    /* A body that was not what it claimed to be still keeps its length. */
    if (!error && last && s->framing != FRAMING_WEBSOCKET)
        error = pass_enveloped(s, (struct slice){s->header, s->header_len}, true);
    *out = buf_slice(&s->out);
    return s->out.failed ? no_memory : error;
}
