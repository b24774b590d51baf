/* The first byte says whether a trailer is due, and the size of the pieces. */
#include "secrets/sigv4.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool sign(struct slice body, bool has_trailer, size_t piece, struct buf *out)
{
    struct sigv4_signer signer = {.time = "20200101T000000Z", .scope = "scope", .signature = "0"};
    struct chunk_signer chunks = {&signer, has_trailer};
    bool good = true;
    for (bool last = false; good && !last; body = slice_after(body, piece)) {
        struct slice passed = {0};
        last = body.len == 0;
        good = !chunk_signer_feed(&chunks, slice_first(body, piece), last, &passed);
        buf_add(out, passed);
    }
    chunk_signer_free(&chunks);
    return good;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice body = {(const char *)data, size};
    uint8_t choice;
    if (!slice_take_u8(&body, &choice))
        return 0;
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf split = {0};
    bool good = sign(body, choice & 1, body.len, &whole);
    INVARIANT(good == sign(body, choice & 1, (size_t)choice / 2 + 1, &split));
    INVARIANT(!good ||
              (whole.len == body.len && slice_equal(buf_slice(&whole), buf_slice(&split))));
    return 0;
}
