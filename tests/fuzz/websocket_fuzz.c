/* A WebSocket must give the same messages however it is split. */
#include "base/buf.h"
#include "proxy/filter/websocket.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_pieces(struct slice stream, size_t step, struct buf *out)
{
    struct websocket_reader reader = {0};
    char room[WEBSOCKET_PIECE_BYTES];
    for (; stream.len; stream = slice_after(stream, step)) {
        struct slice piece = slice_first(stream, step), data;
        for (enum websocket_part part; (part = websocket_next(&reader, &piece, room, &data));) {
            if (part == WEBSOCKET_BROKEN) {
                buf_add(out, SLICE("<broken>"));
                return;
            }
            buf_add(out, data);
            buf_add_text(out, part == WEBSOCKET_LAST ? "<end>" : "");
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice stream = {(const char *)data, size};
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf pieces = {0};
    read_pieces(stream, size, &whole);
    read_pieces(stream, 1 + size % 7, &pieces);
    INVARIANT(slice_equal(buf_slice(&whole), buf_slice(&pieces)));
    return 0;
}
