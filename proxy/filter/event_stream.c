#include "proxy/filter/event_stream.h"

#include "proxy/filter/simd.h"

#define DATA_FIELD SLICE("data:")

static size_t line_length(struct slice bytes)
{
    for (size_t i = 0; i < bytes.len; i += SIMD_BYTES) {
        simd_vector block = simd_load(bytes, i);
        unsigned ends = simd_mask((block == '\n') | (block == '\r'));
        if (ends)
            return i + simd_first(ends);
    }
    return bytes.len;
}

static bool at_line_end(struct slice rest)
{
    return rest.len && (rest.at[0] == '\n' || rest.at[0] == '\r');
}

static inline void take_line_end(struct event_stream *stream, struct slice *rest, bool blank)
{
    bool both = slice_starts(*rest, SLICE("\r\n"));
    stream->after_cr = !both && rest->at[0] == '\r';
    *rest = slice_after(*rest, both ? 2 : 1);
    stream->after_gap = blank;
    stream->line = EVENT_LINE_NAME;
    stream->matched = 0;
}

static inline struct slice take_value(struct event_stream *stream, struct slice *rest)
{
    struct slice value = slice_first(*rest, line_length(*rest));
    *rest = slice_after(*rest, value.len);
    if (rest->len)
        take_line_end(stream, rest, false);
    return value;
}

static enum event_part take_name(struct event_stream *stream, struct slice *rest,
                                 struct slice *data)
{
    if (!stream->matched && at_line_end(*rest)) {
        take_line_end(stream, rest, true);
        stream->has_data = false;
        return EVENT_END;
    }
    if (!stream->matched && slice_starts(*rest, DATA_FIELD)) {
        stream->matched = DATA_FIELD.len;
        *rest = slice_after(*rest, DATA_FIELD.len);
    }
    for (; stream->matched < DATA_FIELD.len; stream->matched++) {
        if (!rest->len)
            return EVENT_NOTHING;
        if (rest->at[0] != DATA_FIELD.at[stream->matched]) {
            stream->line = EVENT_LINE_OTHER;
            return EVENT_NOTHING;
        }
        *rest = slice_after(*rest, 1);
    }
    stream->line = EVENT_LINE_DATA;
    if (stream->has_data) {
        *data = SLICE("\n");
        return EVENT_DATA;
    }
    stream->has_data = true;
    *data = take_value(stream, rest);
    return at_line_end(*rest) ? EVENT_WHOLE_DATA : EVENT_DATA;
}

enum event_part event_stream_next(struct event_stream *stream, struct slice *rest,
                                  struct slice *data)
{
    enum event_part part = EVENT_NOTHING;
    while (rest->len && part == EVENT_NOTHING) {
        bool after_cr = stream->after_cr;
        stream->after_cr = false;
        if (after_cr && slice_take_prefix(rest, SLICE("\n"))) {
            part = stream->after_gap ? EVENT_END : EVENT_NOTHING;
            continue;
        }
        switch (stream->line) {
        case EVENT_LINE_NAME:
            part = take_name(stream, rest, data);
            break;
        case EVENT_LINE_DATA:
            *data = take_value(stream, rest);
            part = EVENT_DATA;
            break;
        case EVENT_LINE_OTHER:
            take_value(stream, rest);
            break;
        }
    }
    return part;
}
