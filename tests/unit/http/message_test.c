#include "rig.h"

static void test_fields_are_found_set_and_removed_in_any_case(void **state UNUSED)
{
    AUTO_ARENA struct arena arena = {0};
    struct http_fields fields = {0};
    assert_null(http_field_find(&fields, SLICE("a")));
    for (int i = 0; i < 40; i++)
        http_field_add(&fields, &arena, i % 2 ? SLICE("Odd") : SLICE("even"),
                       arena_printf(&arena, "%d", i));
    assert_int_equal(http_field_count(&fields, SLICE("ODD")), 20);
    assert_slice(http_field_value(&fields, SLICE("odd")), "1");
    assert_slice(http_field_value(&fields, SLICE("od")), "");

    http_field_set(&fields, &arena, SLICE("EVEN"), SLICE("only"));
    assert_int_equal(fields.count, 21);
    assert_slice(fields.at[19].value, "39");
    http_field_remove(&fields, SLICE("odd"));
    assert_int_equal(fields.count, 1);
    assert_slice(fields.at[0].value, "only");
}

static void test_a_list_holds_whole_tokens(void **state UNUSED)
{
    assert_true(http_list_has(SLICE("gzip,, BR ,zstd"), SLICE("br")));
    assert_false(http_list_has(SLICE("gzip, brotli"), SLICE("br")));
    assert_false(http_list_has(SLICE(""), SLICE("br")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_fields_are_found_set_and_removed_in_any_case),
        cmocka_unit_test(test_a_list_holds_whole_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
