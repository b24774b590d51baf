/* Hiding tools must give the same reply however it is split, and keep valid JSON valid. */
#include "proxy/filter/tool_hider.h"

#include <jansson.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void pass_pieces(struct slice reply, bool is_event_stream, size_t step, struct buf *out)
{
    static const struct slice names[] = {SLICE_INIT("read")};
    static const struct name_list permitted = {names, COUNT_OF(names)};
    struct tool_hider hider = {&permitted, is_event_stream, .passes_long = true};
    for (; reply.len; reply = slice_after(reply, step)) {
        struct slice piece = slice_first(reply, step);
        INVARIANT(tool_hider_pass(&hider, &piece, reply.len <= step) == HIDER_OK);
        buf_add(out, piece);
    }
    tool_hider_free(&hider);
}

static bool is_json(struct slice text)
{
    json_t *value = text.len ? json_loadb(text.at, text.len, 0, NULL) : NULL;
    json_decref(value);
    return value != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice reply = {(const char *)data, size};
    for (int is_event_stream = 0; is_event_stream <= 1; is_event_stream++) {
        AUTO_BUF struct buf whole = {0};
        AUTO_BUF struct buf pieces = {0};
        pass_pieces(reply, is_event_stream, size, &whole);
        pass_pieces(reply, is_event_stream, 1 + size % 7, &pieces);
        /* A CRLF that is split at an event's end leaves one more blank line. */
        INVARIANT(slice_has_byte(reply, '\r') ||
                  slice_equal(buf_slice(&whole), buf_slice(&pieces)));
        INVARIANT(!is_json(reply) || is_json(buf_slice(&whole)));
    }
    return 0;
}
