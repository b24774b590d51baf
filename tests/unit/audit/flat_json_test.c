#include "lines.h"

#include "audit/read/event.h"

static const char sample[] =
    "{\"v\":1, \"url\": \"https://a.test/?q\",\"usd\":0.000270,\"n\":123456789012345,\"ok\":true,"
    "\"no\":false,\"rule\":null,\"secrets\":[\"a\", \"b\"],\"none\":[],"
    "\"chain\":{\"v\":1,\"url\":\"ab\",\"end\":true},\"v\":20.5}";

static void assert_same_as_jansson(struct slice line, const struct flat_object *flat)
{
    struct audit_event whole = {.json = json_loadb(line.at, line.len, 0, NULL)};
    assert_non_null(whole.json);
    for (size_t i = 0; i < flat->count; i++) {
        AUTO_FREE char *name = slice_duplicate(flat->names[i]);
        struct flat_value ours = flat_find(flat, flat->names[i]),
                          theirs = event_value(&whole, name);
        assert_int_equal(ours.kind, theirs.kind);
        assert_true(slice_equal(ours.text, theirs.text));
        assert_true(ours.number == theirs.number);
    }
    audit_event_release(&whole);
}

static void test_an_ordinary_event_is_flat(UNUSED void **state)
{
    struct flat_object flat;
    assert_true(flat_parse(slice_of(sample), &flat));
    assert_int_equal(flat.count, 11);
    assert_same_as_jansson(slice_of(sample), &flat);
    assert_int_equal(flat_find(&flat, SLICE("absent")).kind, VALUE_ABSENT);
}

static void test_whatever_is_flat_reads_as_jansson_reads_it(UNUSED void **state)
{
    static const char bytes[] = "{}[]\",:\\ 0019.-etn\x01\x7f\xc3";
    unsigned seed = 18;
    size_t accepted = 0;
    for (int round = 0; round < 50000; round++) {
        char line[sizeof sample];
        size_t len = sizeof sample - 1;
        memcpy(line, sample, len);
        for (int edits = 1 + rand_r(&seed) % 3; edits--;) {
            size_t at = rand_r(&seed) % len;
            if (rand_r(&seed) % 2)
                line[at] = bytes[rand_r(&seed) % (sizeof bytes - 1)];
            else
                memmove(line + at, line + at + 1, --len - at);
        }
        struct flat_object flat;
        if (flat_parse((struct slice){line, len}, &flat)) {
            assert_same_as_jansson((struct slice){line, len}, &flat);
            accepted++;
        }
    }
    assert_in_range(accepted, 1000, 49000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_ordinary_event_is_flat),
        cmocka_unit_test(test_whatever_is_flat_reads_as_jansson_reads_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
