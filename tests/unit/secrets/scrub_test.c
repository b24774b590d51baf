#include "unit.h"

#include "secrets/scrub_messages.h"
#include "secrets/spelling.h"

static void mask_naively(const struct slice *texts, size_t count, struct slice in, char *out)
{
    for (size_t at = 0; at < in.len; at++)
        for (size_t i = 0; i < count; i++)
            if (slice_starts(slice_after(in, at), texts[i]))
                memset(out + at, SCRUB_MASK, texts[i].len);
}

/* For texts of letters alone, each of which can stand for any other after the first few. */
static size_t open_end_length(const struct slice *texts, size_t count, struct slice in)
{
    for (size_t at = 0; at < in.len; at++)
        for (size_t i = 0; i < count; i++)
            if (in.len - at < texts[i].len &&
                slice_starts(texts[i], slice_first(slice_after(in, at), TRUNCATED_ECHO_BYTES)))
                return in.len - at;
    return 0;
}

static struct slice random_text(uint64_t *seed, struct arena *arena, size_t len, unsigned letters)
{
    char *text = arena_alloc(arena, len + 1);
    for (size_t i = 0; i < len; i++)
        text[i] = (char)('a' + test_random(seed) % letters);
    return (struct slice){text, len};
}

/* Few letters, and input made of pieces of the patterns, so that they overlap in every way. */
static void check_random_case(uint64_t *seed)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUF struct buf in = {0};
    AUTO_BUF struct buf out = {0};
    struct slice texts[4];
    size_t count = 1 + test_random(seed) % COUNT_OF(texts), least = 1 + test_random(seed) % 24;
    unsigned letters = 1 + (unsigned)(test_random(seed) % 4);
    for (size_t i = 0; i < count; i++)
        texts[i] = random_text(seed, &arena, least + test_random(seed) % 12, letters);
    while (in.len < 200) {
        struct slice text = texts[test_random(seed) % count];
        buf_add(&in, slice_first(text, test_random(seed) % (2 * text.len)));
        buf_add(&in, random_text(seed, &arena, test_random(seed) % 3, letters + 1));
    }

    struct scrubber scrubber = {scrub_compile(&arena, texts, count)};
    struct slice whole = buf_slice(&in), passed;
    for (size_t fed = 0, most = 1 + test_random(seed) % 80; fed < whole.len;) {
        struct slice piece = slice_first(slice_after(whole, fed), test_random(seed) % (most + 1));
        assert_true(scrubber_feed(&scrubber, piece, false, &passed));
        buf_add(&out, passed);
        fed += piece.len;
        assert_int_equal(fed - out.len, open_end_length(texts, count, slice_first(whole, fed)));
    }
    assert_true(scrubber_feed(&scrubber, SLICE(""), true, &passed));
    buf_add(&out, passed);
    scrubber_free(&scrubber);

    char *expected = (char *)arena_copy(&arena, whole).at;
    mask_naively(texts, count, whole, expected);
    size_t truncated = open_end_length(texts, count, whole);
    assert_true(scrub_text(scrubber.patterns, &arena, &whole));
    assert_slice(whole, expected);
    if (truncated >= TRUNCATED_ECHO_BYTES)
        memset(expected + whole.len - truncated, SCRUB_MASK, truncated);
    assert_slice(buf_slice(&out), expected);
}

static void scrub_in_pieces(const struct scrub_patterns *patterns, struct slice in, size_t size,
                            struct buf *out)
{
    CLEANUP(scrubber_free) struct scrubber scrubber = {patterns};
    for (struct slice passed; in.len; in = slice_after(in, size)) {
        assert_true(scrubber_feed(&scrubber, slice_first(in, size), in.len <= size, &passed));
        buf_add(out, passed);
    }
}

static void spell_randomly(uint64_t *seed, struct slice secret, struct buf *out)
{
    static const char *const breaks[] = {"\n", "\r\n", "\\n", "\\r\\n", "%0D%0a"};
    uint64_t rarity = 4 + test_random(seed) % 60;
    for (size_t i = 0; i < secret.len; i++) {
        uint64_t way = test_random(seed) % rarity;
        if (i && test_random(seed) % rarity == 0)
            buf_add_text(out, breaks[test_random(seed) % COUNT_OF(breaks)]);
        if (way < 2)
            buf_printf(out, way ? "%%%02x" : "%%25%02X", secret.at[i]);
        else if (way < 4)
            buf_printf(out, way == 2 ? "\\u%04x" : "\\\\u%04X", secret.at[i]);
        else
            buf_printf(out, "%s%c", secret.at[i] == '/' && way % 2 ? "\\" : "", secret.at[i]);
    }
}

static void test_every_spelling_is_masked_whatever_comes_before_it(void **state UNUSED)
{
    static const char *const contexts[] = {"", "%", "%2", "\\u00", "\n", "x"};
    uint64_t seed = 6;
    for (int round = 0; round < 5000; round++) {
        AUTO_ARENA struct arena arena = {0};
        AUTO_BUF struct buf in = {0};
        AUTO_BUF struct buf out = {0};
        struct slice secret = random_text(&seed, &arena, 6 + test_random(&seed) % 40, 26);
        ((char *)secret.at)[1 + test_random(&seed) % (secret.len - 1)] = '/';
        buf_printf(&in, "%*s%s", (int)(test_random(&seed) % 70), "",
                   contexts[test_random(&seed) % COUNT_OF(contexts)]);
        size_t start = in.len;
        spell_randomly(&seed, secret, &in);
        size_t end = in.len;
        buf_printf(&in, "%*s", (int)(test_random(&seed) % 70), "");
        scrub_in_pieces(scrub_compile(&arena, &secret, 1), buf_slice(&in),
                        1 + test_random(&seed) % 300, &out);
        memset(in.block + start, SCRUB_MASK, end - start);
        assert_slice(buf_slice(&out), buf_text(&in));
    }
}

static void test_a_secret_may_hold_what_escapes_are_made_of(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"%41/secret", "%41\\/secret"},
        {"%41/secret", "%2541%2Fsecret"},
        {"a\\n\"b\\", "a\\\\n\\\"b\\\\"},
        {"a\\n\"b\\", "a%5Cn%22b%5c"},
        {"one\r\ntwo", "one\\r\\ntwo"},
        {"é😀key", "\\u00e9\\ud83d\\uDE00key"},
        {"keyé", "key\\u00c3\\u00a9"},
        {"keyé", "key%C3%A9"},
        {"a/", "a%2f"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_ARENA struct arena arena = {0};
        struct slice secret = slice_of(cases[i][0]), in = arena_printf(&arena, "<%s>", cases[i][1]);
        for (size_t size = 1; size <= in.len; size++) {
            AUTO_BUF struct buf out = {0};
            scrub_in_pieces(scrub_compile(&arena, &secret, 1), in, size, &out);
            assert_int_equal(out.len, in.len);
            assert_int_equal(strspn(buf_text(&out) + 1, "*"), in.len - 2);
        }
    }
}

static void test_any_split_masks_all_and_holds_back_only_a_beginning(void **state UNUSED)
{
    uint64_t seed = 4;
    for (int i = 0; i < 3000; i++)
        check_random_case(&seed);
}

static void test_no_pattern_changes_nothing(void **state UNUSED)
{
    AUTO_ARENA struct arena arena = {0};
    struct scrubber scrubber = {scrub_compile(&arena, &SLICE(""), 1)};
    struct slice out;
    assert_true(scrubber_feed(&scrubber, SLICE("plain"), false, &out));
    assert_slice(out, "plain");
}

static const char *feed_in_pieces(enum framing framing, struct slice in, size_t size,
                                  struct buf *out)
{
    AUTO_ARENA struct arena arena = {0};
    struct message_scrubber s;
    const char *error = NULL;
    message_scrubber_init(&s, scrub_compile(&arena, &SLICE("secret"), 1), framing);
    for (; in.len && !error; in = slice_after(in, size)) {
        struct slice passed;
        error = message_scrubber_feed(&s, slice_first(in, size), false, &passed);
        buf_add(out, passed);
    }
    message_scrubber_free(&s);
    return error;
}

/* Writes each short frame as its opcode in brackets, if it has one, its text, and '.' if final. */
static void describe_frames(struct slice frames, struct buf *out)
{
    uint8_t first, length;
    struct slice payload;
    while (slice_take_u8(&frames, &first) && slice_take_u8(&frames, &length) &&
           slice_take(&frames, length, &payload)) {
        if (first & 0x0f)
            buf_printf(out, "(%d)", first & 0x0f);
        buf_printf(out, "%.*s%s", SLICE_ARG(payload), first & 0x80 ? "." : "");
    }
    assert_int_equal(frames.len, 0);
}

static void test_a_secret_is_found_across_websocket_fragments(void **state UNUSED)
{
    struct slice frames = SLICE("\1\4a se"
                                "\211\6secret"
                                "\0\2cr"
                                "\200\4et s"
                                "\2\2se"
                                "\200\0"
                                "\201\0");
    for (size_t size = 1; size <= frames.len; size++) {
        AUTO_BUF struct buf out = {0};
        AUTO_BUF struct buf text = {0};
        assert_null(feed_in_pieces(FRAMING_WEBSOCKET, frames, size, &out));
        describe_frames(buf_slice(&out), &text);
        assert_slice(buf_slice(&text), "(1)a (9)******.****** s.(2)se.(1).");
    }
}

static void test_long_websocket_frames_keep_their_shape(void **state UNUSED)
{
    AUTO_BUF struct buf in = {0};
    AUTO_BUF struct buf out = {0};
    buf_printf(&in, "\202\176%c\176%126s", 0, "s");
    buf_add(&in, SLICE("\202\177\0\0\0\0\0\1\0\0"));
    buf_printf(&in, "%65536s", "s");
    assert_null(feed_in_pieces(FRAMING_WEBSOCKET, buf_slice(&in), 1000, &out));
    assert_true(slice_equal(buf_slice(&in), buf_slice(&out)));
}

static void test_envelopes_are_passed_on_whole(void **state UNUSED)
{
    struct slice in = SLICE("\0\0\0\0\10secret s\0\0\0\0\0");
    for (size_t size = 1; size <= in.len; size++) {
        AUTO_BUF struct buf out = {0};
        assert_null(feed_in_pieces(FRAMING_GRPC, in, size, &out));
        assert_true(slice_equal(buf_slice(&out), SLICE("\0\0\0\0\10****** s\0\0\0\0\0")));
    }
}

static void test_messages_that_cannot_be_read_end_the_stream(void **state UNUSED)
{
    AUTO_BUF struct buf out = {0};
    assert_non_null(feed_in_pieces(FRAMING_GRPC, SLICE("\1\0\0\0\1x"), 9, &out));
    assert_non_null(feed_in_pieces(FRAMING_WEBSOCKET, SLICE("\301\1x"), 9, &out));
    assert_non_null(feed_in_pieces(FRAMING_WEBSOCKET, SLICE("\201\201keysx"), 9, &out));
    assert_int_equal(out.len, 0);
}

static void test_text_without_a_secret_passes_unchanged(void **state UNUSED)
{
    enum { PATTERNS = 20 * 7, PIECE_BYTES = 16 * KIB, ROUNDS = 2 };
    AUTO_ARENA struct arena arena = {0};
    uint64_t seed = 5;
    struct slice texts[PATTERNS], text = random_text(&seed, &arena, MIB, 26), out;
    for (size_t i = 0; i < PATTERNS; i++)
        texts[i] = random_text(&seed, &arena, 20 + i, 26);
    struct scrubber scrubber = {scrub_compile(&arena, texts, PATTERNS)};
    for (int round = 0; round < ROUNDS; round++) {
        size_t passed = 0;
        for (struct slice rest = text; rest.len; rest = slice_after(rest, PIECE_BYTES)) {
            bool last = rest.len == PIECE_BYTES;
            assert_true(scrubber_feed(&scrubber, slice_first(rest, PIECE_BYTES), last, &out));
            assert_true(slice_starts(slice_after(text, passed), out));
            passed += out.len;
        }
        assert_int_equal(passed, text.len);
    }
    scrubber_free(&scrubber);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_split_masks_all_and_holds_back_only_a_beginning),
        cmocka_unit_test(test_every_spelling_is_masked_whatever_comes_before_it),
        cmocka_unit_test(test_a_secret_may_hold_what_escapes_are_made_of),
        cmocka_unit_test(test_no_pattern_changes_nothing),
        cmocka_unit_test(test_a_secret_is_found_across_websocket_fragments),
        cmocka_unit_test(test_long_websocket_frames_keep_their_shape),
        cmocka_unit_test(test_envelopes_are_passed_on_whole),
        cmocka_unit_test(test_messages_that_cannot_be_read_end_the_stream),
        cmocka_unit_test(test_text_without_a_secret_passes_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
