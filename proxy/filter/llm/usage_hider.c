#include "proxy/filter/llm/usage_hider.h"

bool usage_hider_pass(struct usage_hider *hider, struct usage_reader *reader, struct slice *bytes,
                      bool last)
{
    struct buf *held = &hider->bytes;
    buf_drop(held, hider->released);
    hider->released = 0;
    for (struct slice rest = *bytes; rest.len;) {
        struct slice before = rest;
        bool ended = usage_reader_take(reader, &rest);
        buf_add(held, slice_first(before, before.len - rest.len));
        hider->passing |= held->len - hider->released > HIDDEN_EVENT_BYTES;
        if (ended && reader->event_is_only_usage && !hider->passing)
            buf_truncate(held, hider->released);
        if (ended || hider->passing || reader->form != REPLY_EVENTS)
            hider->released = held->len;
        hider->passing &= !ended;
    }
    if (last)
        hider->released = held->len;
    *bytes = slice_first(buf_slice(held), hider->released);
    return !held->failed;
}

void usage_hider_free(struct usage_hider *hider)
{
    buf_free(&hider->bytes);
}
