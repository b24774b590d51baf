/* A reply must give the same counts however it is split, and hiding may only take bytes out. */
#include "proxy/filter/llm/usage_hider.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_pieces(struct usage_reader *reader, struct slice reply, size_t step)
{
    struct usage_hider hider = {0};
    size_t passed = 0;
    for (struct slice rest = reply; rest.len; rest = slice_after(rest, step)) {
        struct slice piece = slice_first(rest, step);
        INVARIANT(usage_hider_pass(&hider, reader, &piece, rest.len <= step));
        passed += piece.len;
    }
    INVARIANT(passed == reply.len || (passed < reply.len && reader->fields.present));
    usage_hider_free(&hider);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice reply = {(const char *)data, size};
    for (size_t kept = 0; kept <= 32; kept += 32) {
        struct usage_reader whole, pieces;
        usage_reader_init(&whole, kept);
        usage_reader_init(&pieces, kept);
        usage_reader_feed(&whole, reply);
        read_pieces(&pieces, reply, 1 + size % 23);
        usage_reader_catch_up(&whole);
        usage_reader_catch_up(&pieces);
        /* A malformed event can take the place of a sound one that was postponed. */
        if (!whole.postponed.block && !pieces.postponed.block) {
            INVARIANT(memcmp(&whole.usage, &pieces.usage, sizeof whole.usage) == 0);
            INVARIANT(memcmp(&whole.model, &pieces.model, sizeof whole.model) == 0);
            INVARIANT(whole.certainty == pieces.certainty);
        }
        INVARIANT(whole.events == pieces.events);
        INVARIANT(slice_equal(buf_slice(&whole.completion), buf_slice(&pieces.completion)));
        INVARIANT(whole.usage.cached + whole.usage.cache_write <= whole.usage.input);
        usage_reader_free(&whole);
        usage_reader_free(&pieces);
    }
    return 0;
}
