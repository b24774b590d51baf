/* The input is a byte for the framing, one for the size of the pieces, two lines that are the
 * patterns, and the stream. */
#include "secrets/scrub_messages.h"
#include "secrets/spelling.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { PATTERN_BYTES = 64 };

static bool scrub(const struct scrub_patterns *patterns, enum framing framing, struct slice in,
                  size_t piece, struct buf *out)
{
    struct message_scrubber s;
    bool good = true;
    message_scrubber_init(&s, patterns, framing);
    for (bool last = false; good && !last; in = slice_after(in, piece)) {
        struct slice passed = {0};
        last = in.len == 0;
        good = !message_scrubber_feed(&s, slice_first(in, piece), last, &passed);
        buf_add(out, passed);
    }
    message_scrubber_free(&s);
    return good;
}

static void mask_naively(struct slice in, struct slice pattern, char *out)
{
    for (size_t at = 0; at < in.len; at++) {
        struct slice rest = slice_after(in, at);
        size_t len = spelling_match(pattern, rest);
        INVARIANT(len >= pattern.len || !slice_starts(rest, pattern));
        if (spelling_is_unfinished(pattern, rest, TRUNCATED_ECHO_BYTES))
            len = rest.len;
        memset(out + at, SCRUB_MASK, len);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice in = {(const char *)data, size}, texts[2];
    uint8_t choice, piece;
    if (!slice_take_u8(&in, &choice) || !slice_take_u8(&in, &piece))
        return 0;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        texts[i] = slice_first(slice_take_item(&in, '\n'), PATTERN_BYTES);
    enum framing framing = (enum framing)(choice % (FRAMING_LINES + 1));
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf split = {0};
    const struct scrub_patterns *patterns = scrub_compile(&arena, texts, COUNT_OF(texts));
    bool good = scrub(patterns, framing, in, in.len, &whole);
    INVARIANT(good == scrub(patterns, framing, in, (size_t)piece + 1, &split));
    /* A WebSocket's fragments are cut where the pieces are. */
    if (!good || framing == FRAMING_WEBSOCKET)
        return 0;
    INVARIANT(whole.len == in.len && split.len == in.len);
    /* A line's short ending is passed on early only where a piece ends with it. */
    INVARIANT(framing == FRAMING_LINES || slice_equal(buf_slice(&whole), buf_slice(&split)));
    if (framing != FRAMING_NONE)
        return 0;
    struct slice expected = arena_copy(&arena, in);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        mask_naively(in, texts[i], (char *)expected.at);
    INVARIANT(slice_equal(expected, buf_slice(&whole)));
    return 0;
}
