/* This program links its own arena, in which one chosen allocation fails. */
#include "verdicts.h"

struct arena_block {
    struct arena_block *older;
    max_align_t bytes[];
};

static size_t allocations_left = SIZE_MAX;

void *arena_alloc(struct arena *arena, size_t size)
{
    if (allocations_left-- == 0) {
        arena->failed = true;
        return NULL;
    }
    struct arena_block *block = must_calloc(1, sizeof *block + size);
    block->older = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    return arena_alloc(arena, count * size);
}

struct slice arena_copy(struct arena *arena, struct slice s)
{
    char *copy = arena_alloc(arena, s.len + 1);
    return copy ? (struct slice){memcpy(copy, s.at ? s.at : "", s.len), s.len} : SLICE("");
}

struct slice arena_printf(struct arena *arena, const char *format, ...)
{
    AUTO_BUF struct buf text = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    return arena_copy(arena, buf_slice(&text));
}

void arena_free(struct arena *arena)
{
    for (struct arena_block *block = arena->blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *arena = (struct arena){0};
}

static void a_failed_allocation_never_yields_a_policy(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "version: 1\n%s", FULL_POLICY);
    for (size_t failing = 0;; failing++) {
        allocations_left = failing;
        AUTO_POLICY_SOURCE struct policy_source source = {.path = "/p.yaml", .home = "/home/u"};
        policy_source_set_text(&source, "p.yaml", buf_slice(&text));
        policy_source_add(&source, SOURCE_DENY, "flag.test");
        policy_source_add(&source, SOURCE_SECRET, "K@k.test");
        struct problem problem;
        AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
        if (allocations_left <= failing) {
            assert_true(policy && failing > 500);
            return;
        }
        if (policy)
            fail_msg("allocation %zu failed unnoticed", failing);
        expect_holds(slice_of(problem.text), "out of memory");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_allocation_never_yields_a_policy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
