#include "unit.h"

#include "base/arena.h"
#include "base/buf.h"
#include "base/table.h"
#include "base/throttle.h"

static void test_a_buf_is_a_queue_whatever_the_sizes(void **state UNUSED)
{
    AUTO_BUF struct buf queue = {.sensitive = true};
    uint64_t seed = 1;
    uint8_t added = 0, dropped = 0;
    for (int round = 0; round < 2000; round++) {
        for (size_t n = test_random(&seed) % 900; n > 0; n--)
            buf_add_byte(&queue, (char)added++);
        size_t count = test_random(&seed) % (queue.len + 1);
        for (size_t i = 0; i < count; i++)
            assert_int_equal((uint8_t)buf_slice(&queue).at[i], dropped++);
        buf_drop(&queue, count);
    }
    assert_true(queue.capacity < 64 * KIB);
}

static void test_a_sensitive_buf_wipes_what_it_drops(void **state UNUSED)
{
    AUTO_BUF struct buf secret = {.sensitive = true};
    buf_add_text(&secret, "key-and-more");
    buf_drop(&secret, 3);
    buf_truncate(&secret, 5);
    assert_memory_equal(secret.block, "\0\0\0-and-\0\0\0\0", 12);
}

static void test_failure_sticks(void **state UNUSED)
{
    AUTO_BUF struct buf text = {0};
    AUTO_ARENA struct arena arena = {0};
    buf_add_decimal(&text, 120);
    assert_null(buf_reserve(&text, SIZE_MAX - 1));
    buf_add_text(&text, "lost");
    assert_true(text.failed);
    assert_slice(buf_slice(&text), "120");
    assert_null(arena_array(&arena, SIZE_MAX / 2, 4));
    assert_true(arena.failed);
}

static void test_arena_allocations_are_zeroed_aligned_and_apart(void **state UNUSED)
{
    AUTO_ARENA struct arena arena = {.sensitive = true};
    struct slice names[300];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        names[i] = arena_printf(&arena, "%zu", i);
        char *block = arena_alloc(&arena, i * 7 + 1);
        assert_int_equal((uintptr_t)block % _Alignof(max_align_t), 0);
        assert_int_equal(block[i * 7], 0);
        memset(block, 'x', i * 7 + 1);
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t value;
        assert_true(slice_to_u64(names[i], &value) && value == i);
    }
}

static void test_a_table_finds_and_walks_what_it_holds(void **state UNUSED)
{
    static struct table_entry entries[1000];
    AUTO_ARENA struct arena keys = {0};
    struct table table = {0};
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        assert_true(table_add(&table, &entries[i], arena_printf(&keys, "host-%zu.test", i)));
    for (size_t i = 0; i < COUNT_OF(entries); i += 2)
        table_remove(&table, &entries[i]);
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        assert_ptr_equal(table_find(&table, entries[i].key), i % 2 ? &entries[i] : NULL);
    size_t walked = 0;
    for (struct table_entry *entry = NULL; (entry = table_next(&table, entry));)
        walked++;
    assert_int_equal(walked, COUNT_OF(entries) / 2);
    table_free(&table);
}

static void test_a_throttle_gives_its_rate_to_each_direction(void **state UNUSED)
{
    struct throttle throttle = {.bytes_per_second = 100000};
    size_t moved[2] = {0};
    for (int64_t now_us = 5000000; now_us < 15000000; now_us += 1000)
        for (int direction = THROTTLE_IN; direction <= THROTTLE_OUT; direction++) {
            int64_t wait_ms;
            size_t allowed = throttle_allowance(&throttle, direction, now_us, &wait_ms);
            throttle_charge(&throttle, direction, now_us, allowed);
            moved[direction] += allowed;
        }
    assert_in_range(moved[THROTTLE_IN], 990000, 1020000);
    assert_int_equal(moved[THROTTLE_IN], moved[THROTTLE_OUT]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_buf_is_a_queue_whatever_the_sizes),
        cmocka_unit_test(test_a_sensitive_buf_wipes_what_it_drops),
        cmocka_unit_test(test_failure_sticks),
        cmocka_unit_test(test_arena_allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(test_a_table_finds_and_walks_what_it_holds),
        cmocka_unit_test(test_a_throttle_gives_its_rate_to_each_direction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
