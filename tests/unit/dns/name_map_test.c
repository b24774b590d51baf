#include "rig.h"

#include "dns/name_map.h"

#include <pthread.h>

static struct address_range range_of(const char *text)
{
    struct address_range range;
    assert_true(address_range_parse(slice_of(text), &range));
    return range;
}

static struct host numbered(size_t number)
{
    char text[32];
    snprintf(text, sizeof text, "n%zu.test", number);
    return host_of(text);
}

static struct address map_number(struct name_map *map, const char *range_text, size_t number)
{
    struct address_range range = range_of(range_text);
    struct host name = numbered(number);
    struct address address;
    assert_true(name_map_address(map, &range, &name, &address));
    assert_true(address_in_range(&address, &range));
    return address;
}

static bool stands_for(struct name_map *map, struct address address, size_t number)
{
    struct host name, expected = numbered(number);
    return name_map_name(map, &address, &name) && strcmp(name.text, expected.text) == 0;
}

static void test_a_name_has_one_address_in_every_map_and_each_map_knows_its_own(UNUSED void **state)
{
    static struct name_map one, other;
    struct address address = map_number(&one, "198.18.0.0/15", 1);
    assert_true(stands_for(&one, address, 1));
    assert_false(stands_for(&other, address, 1));
    assert_null(other.table);
    map_number(&other, "198.18.0.0/15", 2);
    struct address again = map_number(&other, "198.18.0.0/15", 1);
    assert_true(address_equal(&address, &again));
    name_map_free(&one);
    name_map_free(&other);
}

static void test_past_the_bound_the_longest_unused_name_is_forgotten(UNUSED void **state)
{
    static struct name_map map;
    static struct address addresses[NAME_MAP_NAMES];
    for (size_t i = 0; i < NAME_MAP_NAMES; i++)
        addresses[i] = map_number(&map, "198.18.0.0/15", i);
    for (size_t i = 0; i < NAME_MAP_NAMES; i++)
        assert_true(stands_for(&map, addresses[i], i));
    assert_true(stands_for(&map, addresses[0], 0));
    map_number(&map, "198.18.0.0/15", NAME_MAP_NAMES);
    assert_true(stands_for(&map, addresses[0], 0));
    assert_false(stands_for(&map, addresses[1], 1));
    name_map_free(&map);
}

static void test_any_range_serves_and_may_change(UNUSED void **state)
{
    static const char *const ranges[] = {"10.0.0.0/24", "10.1.0.0/30", "10.2.0.0/31", "10.3.0.1/32",
                                         "0.0.0.0/0"};
    static struct name_map map;
    for (size_t r = 0; r < COUNT_OF(ranges); r++) {
        for (size_t i = 0; i < 600; i++) {
            struct address address = map_number(&map, ranges[r], i % 300);
            assert_true(stands_for(&map, address, i % 300));
            if (r == 0)
                assert_in_range(address.bytes[15], 1, 254);
        }
    }
    name_map_free(&map);
}

static void *map_many(void *map)
{
    for (size_t i = 0; i < 2000; i++)
        if (!stands_for(map, map_number(map, "198.18.0.0/15", i), i))
            return NULL;
    return map;
}

static void test_threads_share_a_map(UNUSED void **state)
{
    static struct name_map map;
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, map_many, &map), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    name_map_free(&map);
}

/* In the small range most names collide, so their addresses could not be worked out again. */
static void test_a_saved_copy_restores_exactly_the_names_that_were_kept(UNUSED void **state)
{
    enum { NAMES_USED = NAME_MAP_NAMES + 100 };
    static const char *const ranges[] = {"198.18.0.0/15", "198.18.0.0/24"};
    static struct address addresses[NAMES_USED];
    for (size_t r = 0; r < COUNT_OF(ranges); r++) {
        AUTO_FREE struct saved_names *saved = must_calloc(1, sizeof *saved);
        struct name_map before = {NULL}, after = {NULL};
        assert_true(name_map_keep_saved(&before, saved));
        for (size_t i = 0; i < NAMES_USED; i++)
            addresses[i] = map_number(&before, ranges[r], i);
        assert_true(name_map_keep_saved(&after, saved));
        for (size_t i = 0; i < NAMES_USED; i++)
            assert_int_equal(stands_for(&after, addresses[i], i),
                             stands_for(&before, addresses[i], i));
        assert_true(stands_for(&after, addresses[NAMES_USED - 1], NAMES_USED - 1));
        assert_true(stands_for(&after, map_number(&after, ranges[r], NAMES_USED), NAMES_USED));
        name_map_free(&before);
        name_map_free(&after);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_has_one_address_in_every_map_and_each_map_knows_its_own),
        cmocka_unit_test(test_past_the_bound_the_longest_unused_name_is_forgotten),
        cmocka_unit_test(test_any_range_serves_and_may_change),
        cmocka_unit_test(test_a_saved_copy_restores_exactly_the_names_that_were_kept),
        cmocka_unit_test(test_threads_share_a_map),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
