#include "proxy/filter/git_push.h"

#include "unit.h"

#define ZERO "0000000000000000000000000000000000000000"
#define SOME "00000000000000000000000000000000000000aF"
#define UPDATE SOME " " SOME " "
#define LONG_ZERO ZERO "000000000000000000000000"

/* '|' ends a packet, '^' stands for a NUL, and an empty packet is a flush. */
static void frame(const char *script, struct buf *body)
{
    for (struct slice rest = slice_of(script), packet; slice_take_until(&rest, '|', &packet);) {
        buf_printf(body, "%04zx", packet.len ? packet.len + 4 : 0);
        for (size_t i = 0; i < packet.len; i++)
            buf_add_byte(body, packet.at[i] == '^' ? '\0' : packet.at[i]);
    }
}

static void expect_body(struct slice body, const char *expected)
{
    static const char *const endings[] = {"", "more", "done", "malformed"};
    for (size_t split = 0; split <= body.len; split++) {
        AUTO_BUF struct buf seen = {0};
        struct git_push push = {0};
        struct git_command command;
        enum git_read result = GIT_READ_MORE;
        const struct slice arrivals[] = {slice_first(body, split), body};
        for (size_t i = 0; i < COUNT_OF(arrivals); i++)
            while ((result = git_push_next(&push, arrivals[i], &command)) == GIT_READ_COMMAND)
                buf_printf(&seen, "%c%.*s ", command.deletes ? '-' : '+', SLICE_ARG(command.ref));
        buf_printf(&seen, "%s%s%s", push.wants_report ? "report " : "",
                   push.wants_sideband ? "sideband " : "", endings[result]);
        assert_string_equal(buf_text(&seen), expected);
    }
}

static void expect(const char *script, const char *expected)
{
    AUTO_BUF struct buf body = {0};
    frame(script, &body);
    expect_body(buf_slice(&body), expected);
}

static void test_commands_are_read_up_to_the_pack(UNUSED void **state)
{
    expect("|", "done");
    expect(ZERO " " SOME " refs/a^ report-status-v2 side-band-64k|" SOME " " ZERO
                " refs/b\n||PACK|",
           "+refs/a -refs/b report sideband done");
    expect("shallow " SOME "\n|" LONG_ZERO " " LONG_ZERO " refs/c||", "-refs/c done");
    expect(UPDATE "refs/a|", "+refs/a more");
}

static void test_a_signed_push_hides_no_command(UNUSED void **state)
{
    expect("push-cert^report-status|certificate version 0.1\n|\n|" UPDATE "refs/a\n|"
           "-----BEGIN PGP SIGNATURE-----\n|" UPDATE "refs/b\n|push-cert-end\n|" UPDATE "refs/c||",
           "+refs/a +refs/b +refs/c report done");
    expect("push-cert|\n|" SOME "| " SOME " refs/a\n|", "malformed");
    expect("push-cert|x\n" UPDATE "refs/a\n|", "malformed");
    expect("push-cert|0^\n|", "malformed");
    expect("push-cert||", "malformed");
}

static void test_a_name_that_could_stand_for_another_is_refused(UNUSED void **state)
{
    static const char *const scripts[] = {
        UPDATE "refs/heads/agent/../main|",
        UPDATE "refs/heads/agent//x|",
        UPDATE "refs/heads/agent/x refs/heads/main|",
        UPDATE "refs/heads/agent/x\nrefs/b|",
        UPDATE "refs/heads/agent\\x|",
        UPDATE "refs/heads/a@{1}|",
        UPDATE "refs/heads/|",
        UPDATE "HEAD|",
        SOME " refs/a|",
        "0" UPDATE "refs/a|",
    };
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        expect(scripts[i], "malformed");
}

static void test_bad_lengths_are_refused(UNUSED void **state)
{
    static const char *const bodies[] = {"0001", "0004", "fff1", "00g5", " 005x", "PACK"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        expect_body(slice_of(bodies[i]), "malformed");
}

static void test_a_report_is_framed_with_or_without_a_sideband(UNUSED void **state)
{
    AUTO_BUF struct buf lines = {0};
    AUTO_BUF struct buf out = {0};
    git_report_add(&lines, SLICE("refs/a"), "no");
    git_report_finish(buf_slice(&lines), false, &out);
    assert_string_equal(buf_text(&out), "000eunpack ok\n0011ng refs/a no\n0000");
    buf_truncate(&out, 0);
    git_report_finish(buf_slice(&lines), true, &out);
    assert_string_equal(buf_text(&out), "0013\001000eunpack ok\n0016\0010011ng refs/a no\n"
                                        "0009\00100000000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_commands_are_read_up_to_the_pack),
        cmocka_unit_test(test_a_signed_push_hides_no_command),
        cmocka_unit_test(test_a_name_that_could_stand_for_another_is_refused),
        cmocka_unit_test(test_bad_lengths_are_refused),
        cmocka_unit_test(test_a_report_is_framed_with_or_without_a_sideband),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
