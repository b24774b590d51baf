/* A chunked body comes to the same, whether it arrives at once or a byte at a time. */
#include "http/h1/chunks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static enum fault decode(struct slice input, size_t step, enum http_peer from, struct buf *out)
{
    AUTO_ARENA struct arena arena = {0};
    struct chunks chunks = {0};
    for (size_t arrived = 0, used = 0; arrived < input.len && chunks.phase != CHUNK_DONE;) {
        arrived = LESSER(arrived + step, input.len);
        struct slice rest = slice_after(slice_first(input, arrived), used);
        for (;;) {
            TRY(chunks_take_framing(&chunks, &rest, from, &arena).fault);
            if (chunks.phase != CHUNK_DATA || !rest.len)
                break;
            struct slice bytes = slice_first(rest, chunks.left);
            buf_add(out, bytes);
            chunks_took_data(&chunks, bytes.len);
            rest = slice_after(rest, bytes.len);
        }
        used = arrived - rest.len;
    }
    buf_add_decimal(out, chunks.phase);
    buf_add_decimal(out, chunks.trailers.count);
    return FAULT_NONE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    for (enum http_peer from = PEER_CLIENT; from <= PEER_ORIGIN; from++) {
        AUTO_BUF struct buf whole = {0}, trickled = {0};
        enum fault fault = decode(input, size, from, &whole);
        INVARIANT(decode(input, 1, from, &trickled) == fault);
        INVARIANT(slice_equal(buf_slice(&whole), buf_slice(&trickled)));
        INVARIANT(from == PEER_ORIGIN || chunks_preview(input).fault == fault);
    }
    return 0;
}
