#include "unit.h"

#include "upstream/client.h"

enum { HOUR_MS = 60 * 60 * 1000 };

static int64_t wait_for(const char *value)
{
    struct arena arena = {0};
    struct client_response response = {0};
    assert_non_null(
        http_field_add(&response.fields, &arena, SLICE("retry-after"), slice_of(value)));
    int64_t ms = client_retry_after_ms(&response, HOUR_MS);
    arena_free(&arena);
    return ms;
}

static void test_seconds_and_dates_are_read_and_bounded(UNUSED void **state)
{
    assert_int_equal(wait_for("7"), 7000);
    assert_int_equal(wait_for("18446744073709551615"), HOUR_MS);
    assert_int_equal(wait_for("Fri, 31 Dec 9999 23:59:59 GMT"), HOUR_MS);
    assert_int_equal(wait_for("Sun, 06 Nov 1994 08:49:37 GMT"), 0);
    assert_int_equal(wait_for("soon"), 0);
    assert_int_equal(client_retry_after_ms(&(struct client_response){0}, HOUR_MS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_seconds_and_dates_are_read_and_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
