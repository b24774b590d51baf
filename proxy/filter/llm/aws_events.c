/* An event is: its length, the length of its headers, a checksum, headers, payload, a checksum. */
#include "proxy/filter/llm/aws_events.h"

#include "base/encoding.h"
#include "proxy/filter/json_scan.h"

enum { CHECKSUM_BYTES = 4 };

static bool take_prelude(struct aws_events *stream, struct slice *rest)
{
    struct slice piece = slice_first(*rest, AWS_PRELUDE_BYTES - stream->taken);
    memcpy(stream->prelude + stream->taken, piece.at, piece.len);
    *rest = slice_after(*rest, piece.len);
    stream->taken += piece.len;
    if (stream->taken < AWS_PRELUDE_BYTES)
        return false;
    struct slice prelude = {stream->prelude, AWS_PRELUDE_BYTES};
    stream->broken =
        !slice_take_u32(&prelude, &stream->event_bytes) ||
        !slice_take_u32(&prelude, &stream->header_bytes) ||
        stream->event_bytes < (uint64_t)stream->header_bytes + AWS_PRELUDE_BYTES + CHECKSUM_BYTES;
    buf_truncate(&stream->payload, 0);
    return !stream->broken;
}

/* Takes what lies before that offset in the event. */
static struct slice take_up_to(struct aws_events *stream, struct slice *rest, size_t offset)
{
    struct slice piece = slice_first(*rest, offset - LESSER(offset, stream->taken));
    *rest = slice_after(*rest, piece.len);
    stream->taken += piece.len;
    return piece;
}

static void on_wrapped(void *owner, const struct json_value *value)
{
    if (value->id && value->kind == SCANNED_STRING && !base64_decode(owner, value->text))
        buf_truncate(owner, 0);
}

static struct slice unwrap(struct aws_events *stream)
{
    static const struct json_watch members[] = {{SLICE_INIT("bytes"), 1}, {{0}}};
    static const struct json_watch root = {.members = members};
    CLEANUP(json_scan_free)
    struct json_scan scan = {.terms = {&root, on_wrapped, &stream->unwrapped, AWS_EVENT_BYTES}};
    buf_truncate(&stream->unwrapped, 0);
    json_scan_feed(&scan, buf_slice(&stream->payload));
    return buf_slice(stream->unwrapped.len ? &stream->unwrapped : &stream->payload);
}

bool aws_events_next(struct aws_events *stream, struct slice *rest, struct slice *json)
{
    if (!rest->len || stream->broken ||
        (stream->taken < AWS_PRELUDE_BYTES && !take_prelude(stream, rest))) {
        *rest = slice_after(*rest, rest->len);
        return false;
    }
    size_t start = AWS_PRELUDE_BYTES + (size_t)stream->header_bytes;
    size_t end = stream->event_bytes - CHECKSUM_BYTES;
    take_up_to(stream, rest, start);
    struct slice piece = take_up_to(stream, rest, end);
    if (end - start <= AWS_EVENT_BYTES)
        buf_add(&stream->payload, piece);
    take_up_to(stream, rest, stream->event_bytes);
    if (stream->taken < stream->event_bytes)
        return false;
    stream->taken = 0;
    *json = unwrap(stream);
    return true;
}

void aws_events_free(struct aws_events *stream)
{
    buf_free(&stream->payload);
    buf_free(&stream->unwrapped);
}
