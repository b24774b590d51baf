#include "unit.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/field.h"
#include "base/problem.h"

#include <errno.h>
#include <time.h>

static void expect_encoded(void (*encode)(struct buf *, struct slice), struct slice bytes,
                           const char *expected)
{
    AUTO_BUF struct buf out = {0};
    encode(&out, bytes);
    assert_string_equal(buf_text(&out), expected);
}

static void test_a_failed_take_leaves_the_rest(void **state UNUSED)
{
    struct slice rest = SLICE("\x01\x02\x03"), taken;
    uint32_t wide;
    uint16_t narrow;
    assert_false(slice_take_u32(&rest, &wide));
    assert_false(slice_take_until(&rest, ',', &taken));
    assert_true(slice_take_u16(&rest, &narrow));
    assert_int_equal(narrow, 0x0102);
    assert_slice(rest, "\x03");
}

static void test_lists_are_taken_apart(void **state UNUSED)
{
    struct slice rest = SLICE(" a ,,b");
    assert_slice(slice_trim(slice_take_item(&rest, ',')), "a");
    assert_slice(slice_take_item(&rest, ','), "");
    assert_slice(slice_take_item(&rest, ','), "b");
    assert_int_equal(rest.len, 0);
    assert_int_equal(slice_find(SLICE("abcabd"), SLICE("abd")), 3);
    assert_true(slice_compare(SLICE("ab"), SLICE("abc")) < 0);
}

static void test_numbers_are_plain_and_do_not_overflow(void **state UNUSED)
{
    static const char *const refused[] = {"", "+1", "-1", " 1", "1a", "18446744073709551616"};
    uint64_t value;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(slice_to_u64(slice_of(refused[i]), &value));
    assert_true(slice_to_u64(SLICE("18446744073709551615"), &value) && value == UINT64_MAX);
    assert_true(slice_hex_to_u64(SLICE("fF"), &value) && value == 255);
    assert_false(slice_hex_to_u64(SLICE("10000000000000000"), &value));
}

static void test_text_copies_refuse_a_nul_or_an_overrun(void **state UNUSED)
{
    char out[4];
    assert_true(slice_to_text(SLICE("abc"), out, sizeof out));
    assert_false(slice_to_text(SLICE("abcd"), out, sizeof out));
    assert_false(slice_to_text(SLICE("a\0b"), out, sizeof out));
    assert_string_equal(out, "");
}

static void test_base64_matches_rfc_4648(void **state UNUSED)
{
    static const char *const prefixes[] = {"",         "Zg==",     "Zm8=",    "Zm9v",
                                           "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"};
    for (size_t len = 0; len < COUNT_OF(prefixes); len++) {
        AUTO_BUF struct buf decoded = {0};
        expect_encoded(base64_encode, slice_first(SLICE("foobar"), len), prefixes[len]);
        assert_true(base64_decode(&decoded, slice_of(prefixes[len])));
        assert_true(slice_equal(buf_slice(&decoded), slice_first(SLICE("foobar"), len)));
    }
    AUTO_BUF struct buf out = {0};
    expect_encoded(base64url_encode, SLICE("\xfb\xff"), "-_8");
    assert_false(base64_decode(&out, SLICE("Zm9vY")));
    assert_false(base64_decode(&out, SLICE("Zm 9v")));
}

static void test_percent_coding(void **state UNUSED)
{
    expect_encoded(percent_encode, SLICE("a-._~ /\xe9\0"), "a-._~%20%2F%E9%00");
    expect_encoded(percent_decode, SLICE("%2f%zz%4"), "/%zz%4");
}

static void test_json_is_valid_utf8_on_one_line(void **state UNUSED)
{
    expect_encoded(json_quote, SLICE("a\"\\\n\x1b\0"), "\"a\\\"\\\\\\n\\u001b\\u0000\"");
    expect_encoded(json_quote, SLICE("\xc3\xa9\xe2\x80\xa8"), "\"\xc3\xa9\\u2028\"");
    /* An overlong slash, and a surrogate. */
    expect_encoded(json_quote, SLICE("\xc0\xaf"), "\"\xef\xbf\xbd\xef\xbf\xbd\"");
    assert_int_equal(utf8_char_length(SLICE("\xed\xa0\x80")), 0);
    assert_int_equal(utf8_char_length(SLICE("\xf0\x9f\x90\x99")), 4);
}

/* Long text is read eight bytes at a time, and a single byte is not. */
static void test_a_byte_is_treated_alike_at_every_place(void **state UNUSED)
{
    char text[19];
    struct slice all = {text, sizeof text};
    for (size_t place = 0; place < sizeof text; place++)
        for (int byte = 0; byte < 256; byte++) {
            memset(text, 'a', sizeof text);
            text[place] = (char)byte;
            struct slice one = {&text[place], 1};
            assert_int_equal(field_value_valid(all), field_value_valid(one));
            AUTO_BUF struct buf quoted_all = {0};
            AUTO_BUF struct buf quoted_one = {0};
            json_quote(&quoted_all, all);
            json_quote(&quoted_one, one);
            assert_int_equal(quoted_all.len, quoted_one.len + sizeof text - 1);
            assert_memory_equal(buf_text(&quoted_all) + 1 + place, buf_text(&quoted_one) + 1,
                                quoted_one.len - 2);
        }
}

static void test_no_escape_reaches_a_terminal(void **state UNUSED)
{
    expect_encoded(terminal_escape, SLICE("\x1b[2J\xc2\x9b\x9b \xc3\xa9"),
                   "\\x1b[2J\\xc2\\x9b\\x9b \xc3\xa9");
}

static void test_a_token_is_exactly_rfc_9110s(void **state UNUSED)
{
    for (int byte = 0; byte < 256; byte++) {
        char c = (char)byte;
        assert_int_equal(field_name_valid((struct slice){&c, 1}),
                         ascii_alnum(c) || slice_has_byte(SLICE("!#$%&'*+-.^_`|~"), c));
        assert_int_equal(field_value_valid((struct slice){&c, 1}),
                         byte == '\t' || (byte >= ' ' && byte != 0x7f));
    }
}

static void test_timestamps_agree_with_the_c_library(void **state UNUSED)
{
    uint64_t seed = 3339;
    for (int i = 0; i < 20000; i++) {
        int64_t ms = (int64_t)(test_random(&seed) % 20000000000000U), parsed;
        time_t seconds = ms / 1000;
        struct tm parts;
        char ours[RFC3339_BYTES], theirs[32];
        rfc3339_format(ms, ours);
        size_t len = strftime(theirs, sizeof theirs, "%FT%T.", gmtime_r(&seconds, &parts));
        assert_memory_equal(ours, theirs, len);
        assert_true(rfc3339_parse((struct slice){ours, sizeof ours}, &parsed));
        assert_int_equal(parsed, ms);
    }
}

static void test_timestamps_take_offsets_and_refuse_impossible_dates(void **state UNUSED)
{
    int64_t ms;
    assert_true(rfc3339_parse(SLICE("1970-01-01T01:00:01.123456-00:30"), &ms));
    assert_int_equal(ms, 5401123);
    assert_false(rfc3339_parse(SLICE("2025-02-29T00:00:00Z"), &ms));
    assert_false(rfc3339_parse(SLICE("2025-01-01T00:00:00"), &ms));
}

static void test_a_problem_gathers_context(void **state UNUSED)
{
    struct problem problem;
    errno = ENOENT;
    problem_errno(&problem, "cannot read %s", "k");
    assert_false(problem_prefix(&problem, "secret %s", "a"));
    assert_string_equal(problem.text, "secret a: cannot read k: No such file or directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failed_take_leaves_the_rest),
        cmocka_unit_test(test_lists_are_taken_apart),
        cmocka_unit_test(test_numbers_are_plain_and_do_not_overflow),
        cmocka_unit_test(test_text_copies_refuse_a_nul_or_an_overrun),
        cmocka_unit_test(test_base64_matches_rfc_4648),
        cmocka_unit_test(test_percent_coding),
        cmocka_unit_test(test_json_is_valid_utf8_on_one_line),
        cmocka_unit_test(test_no_escape_reaches_a_terminal),
        cmocka_unit_test(test_a_byte_is_treated_alike_at_every_place),
        cmocka_unit_test(test_a_token_is_exactly_rfc_9110s),
        cmocka_unit_test(test_timestamps_agree_with_the_c_library),
        cmocka_unit_test(test_timestamps_take_offsets_and_refuse_impossible_dates),
        cmocka_unit_test(test_a_problem_gathers_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
