#include "unit.h"

#include "base/clock.h"
#include "base/file.h"
#include "tenant/revoked_file.h"
#include "tenant/revoked_tokens.h"
#include "tenant/token.h"

#include <unistd.h>

#define NOW INT64_C(1800000000000)

static void test_a_revocation_voids_what_was_issued_until_then(UNUSED void **state)
{
    struct revoked_tokens *set = revoked_tokens_new();
    assert_true(revoked_tokens_add(set, SLICE("job"), NOW));
    assert_false(revoked_tokens_add(set, SLICE("job"), NOW));
    assert_false(revoked_tokens_add(set, SLICE("job"), NOW - 5));
    assert_true(revoked_tokens_cover(set, SLICE("job"), NOW));
    assert_false(revoked_tokens_cover(set, SLICE("job"), NOW + 1));
    assert_false(revoked_tokens_cover(set, SLICE("job2"), NOW));

    /* The wall clock may have jumped, and may come back. */
    revoked_tokens_forget_old(set, clock_ms(), NOW + 2 * TOKEN_REMEMBER_MS);
    assert_true(revoked_tokens_cover(set, SLICE("job"), NOW));

    int64_t later_ms = clock_ms() + TOKEN_REMEMBER_MS + 1;
    revoked_tokens_forget_old(set, later_ms, NOW + TOKEN_REMEMBER_MS);
    assert_true(revoked_tokens_cover(set, SLICE("job"), NOW));
    revoked_tokens_forget_old(set, later_ms, NOW + TOKEN_REMEMBER_MS + 1);
    assert_false(revoked_tokens_cover(set, SLICE("job"), NOW));
    revoked_tokens_free(set);
}

static void test_the_file_keeps_the_latest_of_each_id_while_it_matters(UNUSED void **state)
{
    char folder[] = "/tmp/yett-revocations-XXXXXX";
    struct problem problem;
    assert_non_null(mkdtemp(folder));
    assert_true(revoked_file_add(folder, SLICE("twice"), NOW - 1, &problem));
    assert_true(revoked_file_add(folder, SLICE("twice"), NOW, &problem));
    AUTO_BUF struct buf lines = {0};
    assert_int_equal(revoked_file_read(folder, &lines, &problem), REVOCATIONS_READ);
    assert_slice(buf_slice(&lines), "2027-01-15T08:00:00.000Z twice\n");

    /* A clock that has gone back must not shorten a revocation. */
    assert_true(revoked_file_add(folder, SLICE("twice"), NOW - 9, &problem));
    buf_free(&lines);
    assert_int_equal(revoked_file_read(folder, &lines, &problem), REVOCATIONS_READ);
    struct revoked_tokens *set = revoked_tokens_new();
    assert_true(revoked_tokens_add_lines(set, buf_slice(&lines)));
    assert_true(revoked_tokens_cover(set, SLICE("twice"), NOW));
    revoked_tokens_free(set);

    AUTO_FREE char *path = path_join(folder, REVOCATION_FILE);
    assert_true(file_write(path, SLICE("\njob\n"), 0600, FILE_REPLACE, &problem));
    assert_false(revoked_file_add(folder, SLICE("other"), NOW, &problem));
    assert_non_null(strstr(problem.text, REVOCATION_FILE ":2:"));
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
}

static void test_a_line_is_dropped_only_when_many_later_ones_agree(UNUSED void **state)
{
    char folder[] = "/tmp/yett-revocations-XXXXXX";
    struct problem problem;
    assert_non_null(mkdtemp(folder));
    AUTO_FREE char *path = path_join(folder, REVOCATION_FILE);
    AUTO_BUF struct buf lines = {0};
    buf_add_text(&lines, "2026-01-15T08:00:00.000Z old\n");
    for (int i = 1; i < REVOCATION_RECENT_LINES; i++)
        buf_printf(&lines, "2027-01-15T08:00:00.000Z job%d\n", i);
    assert_true(file_write(path, buf_slice(&lines), 0600, FILE_REPLACE, &problem));

    static const char *const first_lines[] = {"2026-01-15T08:00:00.000Z old\n",
                                              "2027-01-15T08:00:00.000Z job1\n"};
    for (size_t i = 0; i < COUNT_OF(first_lines); i++) {
        assert_true(
            revoked_file_add(folder, SLICE("ahead"), NOW + 9 * TOKEN_REMEMBER_MS, &problem));
        buf_free(&lines);
        assert_int_equal(revoked_file_read(folder, &lines, &problem), REVOCATIONS_READ);
        assert_true(slice_starts(buf_slice(&lines), slice_of(first_lines[i])));
    }
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_revocation_voids_what_was_issued_until_then),
        cmocka_unit_test(test_the_file_keeps_the_latest_of_each_id_while_it_matters),
        cmocka_unit_test(test_a_line_is_dropped_only_when_many_later_ones_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
