#include "proxy/filter/json_scan.h"

#include "unit.h"

#include <jansson.h>

static const struct json_watch inner[] = {{SLICE_INIT("key"), 3}, {{0}}};
static const struct json_watch members[] = {
    {SLICE_INIT("model"), 1},
    {SLICE_INIT("params"), 2, inner},
    {{0}},
};
static const struct json_watch root = {.members = members};

/* Writes "ID:TEXT" for a scalar and "ID" and a bracket for a container, below the root. */
static void trace(void *out, const struct json_value *value)
{
    static const char *const marks[] = {"{", "}", "[", "]", ":", "#", "=", "=", "="};
    if (value->id)
        buf_printf(out, "%u%s%.*s%s ", value->id, marks[value->kind], SLICE_ARG(value->text),
                   value->cut ? "..." : "");
}

/* In pieces of `step` bytes after a first one of `first`. */
static void scan_pieces(struct slice text, bool strict, size_t first, size_t step, struct buf *out)
{
    struct json_scan scan = {.terms = {&root, trace, out, 64, strict}};
    for (size_t size = first; text.len; text = slice_after(text, size), size = step)
        json_scan_feed(&scan, slice_first(text, size));
    if (strict && !json_scan_finish(&scan))
        buf_printf(out, "! %s", scan.error);
    json_scan_free(&scan);
}

static void expect_at_every_split(const char *json, bool strict, const char *expected)
{
    struct slice text = slice_of(json);
    for (size_t first = 0; first <= text.len; first++) {
        AUTO_BUF struct buf out = {0};
        scan_pieces(text, strict, first, first ? text.len : 1, &out);
        if (strcmp(buf_text(&out), expected) != 0)
            fail_msg("%s split at %zu gave \"%s\"", json, first, buf_text(&out));
    }
}

static void test_watched_values_are_reported_and_no_others(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"{\"model\":\"a\"}", "1:a "},
        {" {\r\n\t\"model\" : -1.5e+3 } ", "1#-1.5e+3 "},
        {"{\"model\":[true,null,[false]]}", "1[ 1=true 1=null 1[ 1=false 1] 1] "},
        {"{\"x\":{\"model\":\"no\"},\"y\":[{\"model\":1}],\"model\":\"b\"}", "1:b "},
        {"{\"x\":[\"\\\\\",\"\\\"}],\\\"model\\\":1\"],\"model\":{}}", "1{ 1} "},
        {"{\"params\":{\"z\":{\"key\":1},\"key\":2},\"key\":3}", "2{ 3#2 2} "},
        {"[{\"model\":1},{\"model\":2}]", "1#1 1#2 "},
        {"{\"model\":\"\\u00e9\\n\\/\\ud83d\\ude00\\u20ac\"}", "1:\u00e9\n/\U0001f600\u20ac "},
        {"{\"model\":\"\\ud83dx\\ude00\\ud83d\"}", "1:\ufffdx\ufffd\ufffd "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_at_every_split(cases[i][0], true, cases[i][1]);
        expect_at_every_split(cases[i][0], false, cases[i][1]);
    }
}

#define SIXTEEN "0123456789abcdef"
#define SIXTY_FOUR SIXTEEN SIXTEEN SIXTEEN SIXTEEN

static void test_a_long_string_is_cut_and_marked(UNUSED void **state)
{
    expect_at_every_split("{\"model\":\"" SIXTY_FOUR "\"}", true, "1:" SIXTY_FOUR " ");
    expect_at_every_split("{\"model\":\"" SIXTY_FOUR "x\"}", true, "1:" SIXTY_FOUR "... ");
}

static void test_a_key_that_parsers_could_disagree_on_is_refused(UNUSED void **state)
{
    const char *disputed = "! spells a key in a way that parsers disagree on";
    expect_at_every_split("{\"model\":1,\"model\":2}", true, "1#1 ! repeats a key");
    expect_at_every_split("{\"model\":1,\"m\\u006fdel\":2}", true, "1#1 ! repeats a key");
    expect_at_every_split("{\"x\":1,\"x\":2}", true, "! repeats a key");
    expect_at_every_split("{\"Model\":1}", true, disputed);
    expect_at_every_split("{\"model\\u0000x\":1}", true, disputed);
    expect_at_every_split("{\"mod\xff\x65l\":1}", true, disputed);
    expect_at_every_split("{\"param\u017f\":1}", true, disputed);
    expect_at_every_split("{\"models\":1,\"mode\":2}", true, "");
    assert_true(json_name_resembles(SLICE("\u212aey"), SLICE("key")));
}

static void test_what_is_not_json_is_refused(UNUSED void **state)
{
    static const char *const cases[] = {
        "",           "{",     "{}}",    "{}{}",           "[1,]",      "{\"a\":1,}",
        "{\"a\" 1}",  "[}",    "{1:2}",  "[01]",           "[1.]",      "[-]",
        "[1e]",       "[NaN]", "[tru]",  "['a']",          "[\"\\x\"]", "[\"\\u12g4\"]",
        "[\"a\nb\"]", "[1 2]", "/**/{}", "\xef\xbb\xbf{}",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_at_every_split(cases[i], true, "! is not valid JSON");
}

static void test_nesting_is_bounded(UNUSED void **state)
{
    for (size_t depth = JSON_MAX_DEPTH; depth <= JSON_MAX_DEPTH + 1; depth++) {
        AUTO_BUF struct buf text = {0};
        buf_add_text(&text, "{\"x\":");
        for (size_t i = 0; i < 2 * (depth - 1); i++)
            buf_add_byte(&text, i < depth - 1 ? '[' : ']');
        buf_add_text(&text, ",\"model\":1}");
        expect_at_every_split(buf_text(&text), true,
                              depth > JSON_MAX_DEPTH ? "! nests too deeply" : "1#1 ");
        expect_at_every_split(buf_text(&text), false, "1#1 ");
    }
}

static void test_it_agrees_with_jansson_on_damaged_documents(UNUSED void **state)
{
    static const char original[] =
        "{\"a\":[1,-2.5,true,{\"b\":null}],\"c\":\"x\\n\\u0041\",\"d\":{}}";
    static const char alphabet[] = "{}[]\",:\\ 01-.ue\n";
    uint64_t seed = 11;
    size_t accepted = 0;
    for (int round = 0; round < 30000; round++) {
        char text[sizeof original];
        memcpy(text, original, sizeof text);
        for (uint64_t edits = 1 + test_random(&seed) % 2; edits; edits--)
            text[test_random(&seed) % (sizeof text - 1)] =
                alphabet[test_random(&seed) % (sizeof alphabet - 1)];
        AUTO_BUF struct buf out = {0};
        scan_pieces(slice_of(text), true, test_random(&seed) % sizeof text, 7, &out);
        json_t *parsed =
            json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
        if ((parsed != NULL) != (out.len == 0))
            fail_msg("%s gave \"%s\"", text, buf_text(&out));
        accepted += parsed != NULL;
        json_decref(parsed);
    }
    assert_in_range(accepted, 1000, 29000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_watched_values_are_reported_and_no_others),
        cmocka_unit_test(test_a_long_string_is_cut_and_marked),
        cmocka_unit_test(test_a_key_that_parsers_could_disagree_on_is_refused),
        cmocka_unit_test(test_what_is_not_json_is_refused),
        cmocka_unit_test(test_nesting_is_bounded),
        cmocka_unit_test(test_it_agrees_with_jansson_on_damaged_documents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
