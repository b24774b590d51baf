/* Against a real redis-server, on the test's own loopback. */
#include "tenant/store/revocation_feed.h"

#include "base/clock.h"
#include "tenant/store/revoke.h"
#include "unit.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_MS = 20000, HOUR_MS = 3600 * 1000 };

static struct rig {
    struct store_spec spec;
    struct store_access access;
    struct revocation_feed *feed;
    pid_t server;
    int64_t began_ms;
    struct buf heard;
    size_t count, changes;
} rig;

#define RUN_UNTIL(condition)                                                                       \
    for (int64_t deadline_ = clock_ms() + PATIENCE_MS; !(condition);                               \
         loop_run_once(rig.access.loop, 10))                                                       \
    assert_true(clock_ms() < deadline_)

static void start_server(void)
{
    rig.server = fork();
    if (rig.server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("redis-server", "redis-server", "--bind", "127.0.0.1", "--port", "16379", "--save",
               "", "--requirepass", "word", "--logfile", "/dev/null", NULL);
        _exit(127);
    }
}

static void stop_server(void)
{
    if (rig.server > 0) {
        kill(rig.server, SIGKILL);
        waitpid(rig.server, NULL, 0);
    }
    rig.server = 0;
}

static void on_revoked(UNUSED void *owner, struct slice id, int64_t when)
{
    buf_printf(&rig.heard, "%.*s@%d ", SLICE_ARG(id), (int)(when - rig.began_ms));
    rig.count++;
}

static void on_change(UNUSED void *owner)
{
    rig.changes++;
}

static void follow_afresh(void)
{
    revocation_feed_free(rig.feed);
    buf_free(&rig.heard);
    rig.count = rig.changes = 0;
    rig.feed = revocation_feed_new(&rig.access, on_revoked, NULL);
    revocation_feed_watch(rig.feed, on_change);
    RUN_UNTIL(revocation_feed_is_current(rig.feed));
}

static int set_up(UNUSED void **state)
{
    rig = (struct rig){.spec = {.port = 16379, .prefix = "p"}, .began_ms = clock_wall_ms()};
    struct loop *loop = loop_new();
    rig.access = (struct store_access){loop, resolver_new(loop, &(struct resolver_config){0}),
                                       &rig.spec, SLICE("word")};
    assert_true(host_parse(SLICE("127.0.0.1"), &rig.spec.host));
    start_server();
    follow_afresh();
    return 0;
}

static int tear_down(UNUSED void **state)
{
    stop_server();
    revocation_feed_free(rig.feed);
    resolver_free(rig.access.resolver);
    loop_free(rig.access.loop);
    buf_free(&rig.heard);
    return 0;
}

/* `when` counts from the start of the test. */
static bool try_to_revoke(const char *id, int64_t when, int64_t keep_ms, struct problem *problem)
{
    struct store_revocation revocation = {slice_of(id), rig.began_ms + when, keep_ms};
    return store_revoke(&rig.access, &revocation, problem);
}

static void revoke_id(const char *id, int64_t when, int64_t keep_ms)
{
    struct problem problem;
    if (!try_to_revoke(id, when, keep_ms, &problem))
        fail_msg("%s", problem.text);
}

static void test_a_feed_hears_at_once_and_a_late_one_catches_up(UNUSED void **state)
{
    revoke_id("a b\r\n", 1, HOUR_MS);
    RUN_UNTIL(rig.count == 1);
    assert_string_equal(buf_text(&rig.heard), "a b\r\n@1 ");
    for (int i = 0; i < 1100; i++)
        revoke_id("many", i, HOUR_MS);
    follow_afresh();
    assert_int_equal(rig.count, 1101);
}

static void test_old_revocations_are_dropped(UNUSED void **state)
{
    revoke_id("old", 1, HOUR_MS);
    usleep(600 * 1000);
    revoke_id("new", 60000, 500);
    follow_afresh();
    assert_string_equal(buf_text(&rig.heard), "new@60000 ");
}

static void test_a_clock_that_is_far_ahead_drops_none(UNUSED void **state)
{
    revoke_id("needed", 1, HOUR_MS);
    revoke_id("ahead", 7200000, HOUR_MS);
    follow_afresh();
    assert_string_equal(buf_text(&rig.heard), "needed@1 ahead@7200000 ");
}

static void test_an_outage_is_noticed_and_outlived(UNUSED void **state)
{
    stop_server();
    RUN_UNTIL(!revocation_feed_is_current(rig.feed));
    struct problem problem;
    assert_false(try_to_revoke("lost", 1, HOUR_MS, &problem));
    assert_string_equal(problem.text, "the store at 127.0.0.1 port 16379: Connection refused");
    start_server();
    RUN_UNTIL(revocation_feed_is_current(rig.feed));
    revoke_id("after", 2, HOUR_MS);
    RUN_UNTIL(rig.count == 1);
    assert_int_equal(rig.changes, 3);
}

static void test_a_feed_is_kept_only_for_the_same_store(UNUSED void **state)
{
    rig.access.password = SLICE("rotated");
    assert_true(revocation_feed_keep(rig.feed, &rig.access));
    struct problem problem;
    assert_false(try_to_revoke("x", 1, HOUR_MS, &problem));
    assert_non_null(strstr(problem.text, "WRONGPASS"));
    rig.spec.prefix = "other";
    assert_false(revocation_feed_keep(rig.feed, &rig.access));
    rig.access.spec = NULL;
    assert_false(revocation_feed_keep(rig.feed, &rig.access));
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(test_a_feed_hears_at_once_and_a_late_one_catches_up),
        rig_test(test_old_revocations_are_dropped),
        rig_test(test_a_clock_that_is_far_ahead_drops_none),
        rig_test(test_an_outage_is_noticed_and_outlived),
        rig_test(test_a_feed_is_kept_only_for_the_same_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
