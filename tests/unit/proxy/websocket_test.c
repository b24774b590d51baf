#include "proxy/filter/websocket.h"

#include "base/buf.h"
#include "unit.h"

/* Each message is followed by "|", and a malformed frame is "!". */
static void expect_at_every_split(struct slice stream, const char *expected)
{
    for (size_t split = 0; split <= stream.len; split++) {
        AUTO_BUF struct buf out = {0};
        struct websocket_reader reader = {0};
        struct slice halves[] = {slice_first(stream, split), slice_after(stream, split)}, data;
        char room[WEBSOCKET_PIECE_BYTES];
        enum websocket_part part = WEBSOCKET_NOTHING;
        for (size_t i = 0; i < COUNT_OF(halves) && part != WEBSOCKET_BROKEN;) {
            part = websocket_next(&reader, &halves[i], room, &data);
            i += part == WEBSOCKET_NOTHING;
            if (part == WEBSOCKET_DATA || part == WEBSOCKET_LAST)
                buf_add(&out, data);
            buf_add_text(&out, part == WEBSOCKET_LAST ? "|" : part == WEBSOCKET_BROKEN ? "!" : "");
        }
        assert_string_equal(buf_text(&out), expected);
    }
}

/* The first three are the examples of RFC 6455 section 5.7. */
static void test_messages_are_unmasked_and_joined(UNUSED void **state)
{
    expect_at_every_split(SLICE("\x81\x05Hello"), "Hello|");
    expect_at_every_split(SLICE("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"), "Hello|");
    expect_at_every_split(SLICE("\x01\x03Hel\x80\x02lo"), "Hello|");
    expect_at_every_split(SLICE("\x01\x01x\x89\x01p\x8a\x00\x80\x00\x82\x00"), "x||");
    expect_at_every_split(SLICE("\x81\x7e\0\x01x\x81\x7f\0\0\0\0\0\0\0\x01y"), "x|y|");
}

static void test_a_frame_that_peers_could_read_differently_is_refused(UNUSED void **state)
{
    expect_at_every_split(SLICE("\xc1\x01x"), "!");
    expect_at_every_split(SLICE("\x80\x01x"), "!");
    expect_at_every_split(SLICE("\x01\x01x\x81\x01y"), "x!");
    expect_at_every_split(SLICE("\x83\x00"), "!");
    expect_at_every_split(SLICE("\x8b\x00"), "!");
    expect_at_every_split(SLICE("\x09\x00"), "!");
    expect_at_every_split(SLICE("\x89\x7e\0\x7e"), "!");
    expect_at_every_split(SLICE("\x81\x7f\x80\0\0\0\0\0\0\0"), "!");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_are_unmasked_and_joined),
        cmocka_unit_test(test_a_frame_that_peers_could_read_differently_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
