/* The client against a run's real keeper. This program is its worker too. */
#include "unit.h"

#include "base/clock.h"
#include "gateway/attachment.h"
#include "gateway/keeper/keeper.h"
#include "gateway/worker/process.h"
#include "policy/policy.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAIT_MS = 20 * 1000 };

static struct rig {
    struct loop *loop;
    struct policy_source source;
    struct keeper_run run;
    pid_t keeper;
    struct attachment *attachment;
    char *first_ca;
    int attached, lost, answers, refusals, failed_reconnects;
    bool final;
} rig;

static void on_attached(UNUSED void *owner, struct message *message, bool resumed)
{
    assert_int_equal(resumed, rig.attached++ > 0);
    if (!resumed)
        rig.first_ca = strdup(message_text(message, "ca"));
    assert_non_null(strstr(rig.first_ca, "BEGIN CERTIFICATE"));
    assert_null(strstr(rig.first_ca, "PRIVATE"));
    assert_string_equal(message_text(message, "ca"), rig.first_ca);
}

static void on_lost(UNUSED void *owner, const char *why, bool final)
{
    assert_non_null(strstr(why, "the gateway is gone"));
    rig.lost++;
    rig.final = final;
}

static int start_keeper(void)
{
    struct problem problem;
    return keeper_fork(&rig.run, &rig.keeper, &problem);
}

static int reconnect(UNUSED void *owner, const char *audit_path)
{
    assert_string_equal(audit_path, rig.run.audit);
    return rig.failed_reconnects++ % 2 ? start_keeper() : -1;
}

static void on_changed(UNUSED void *owner, const char *refusal, UNUSED const json_t *lifted_asks)
{
    rig.answers++;
    rig.refusals += refusal != NULL;
}

static void run_until(const int *count, int wanted)
{
    for (int64_t deadline_ms = clock_ms() + WAIT_MS; *count < wanted && clock_ms() < deadline_ms;)
        loop_run_once(rig.loop, 100);
    assert_int_equal(*count, wanted);
}

static void attach(const struct attachment_hooks *hooks)
{
    struct problem problem;
    rig = (struct rig){.loop = loop_new()};
    rig.run = (struct keeper_run){&rig.source, policy_compile(&rig.source, &problem), "job",
                                  "/dev/null", .quiet = true};
    rig.attachment = attachment_open(rig.loop, start_keeper(),
                                     &(struct attachment_terms){"job", ""}, hooks, NULL);
    run_until(&rig.attached, 1);
}

static void kill_keeper(void)
{
    kill(rig.keeper, SIGKILL);
    waitpid(rig.keeper, NULL, 0);
}

static int tear_down(UNUSED void **state)
{
    loop_free(rig.loop);
    policy_release(rig.run.policy);
    policy_source_free(&rig.source);
    free(rig.first_ca);
    return 0;
}

static void test_a_resumable_sandbox_keeps_its_ca_across_keepers(UNUSED void **state)
{
    static const struct attachment_hooks hooks = {on_attached, on_lost, reconnect};
    attach(&hooks);
    attachment_change_rules(rig.attachment, NULL, on_changed, NULL);
    run_until(&rig.refusals, 1);
    for (int round = 1; round <= 2; round++) {
        kill_keeper();
        attachment_change_rules(rig.attachment, json_object(), on_changed, NULL);
        run_until(&rig.attached, round + 1);
        assert_int_equal(rig.refusals, round + 1);
        assert_int_equal(rig.lost, round);
        assert_false(rig.final);
    }
    struct problem problem;
    assert_true(attachment_end(rig.attachment, &problem));
    waitpid(rig.keeper, NULL, 0);
}

static bool change_is_accepted(const char *op, const char *rule)
{
    int refusals = rig.refusals;
    attachment_change_rules(
        rig.attachment, json_pack("{ss ss si ss}", "op", op, "rule", rule, "for_ms", 0, "by", ""),
        on_changed, NULL);
    run_until(&rig.answers, rig.answers + 1);
    return rig.refusals == refusals;
}

static void test_a_runs_own_rules_start_its_worker_and_outlive_its_keeper(UNUSED void **state)
{
    static const struct attachment_hooks hooks = {on_attached, on_lost, reconnect};
    attach(&hooks);
    assert_true(change_is_accepted("deny", "a.test"));
    kill_keeper();
    run_until(&rig.attached, 2);
    assert_false(change_is_accepted("allow", "a.test/x"));
    assert_true(change_is_accepted("allow", "b.test/x"));
    struct problem problem;
    assert_true(attachment_end(rig.attachment, &problem));
    waitpid(rig.keeper, NULL, 0);
}

static void test_any_other_sandbox_is_lost_with_its_keeper(UNUSED void **state)
{
    static const struct attachment_hooks hooks = {on_attached, on_lost};
    attach(&hooks);
    kill_keeper();
    run_until(&rig.lost, 1);
    assert_true(rig.final);
    attachment_change_rules(rig.attachment, json_object(), on_changed, NULL);
    struct problem problem;
    assert_false(attachment_end(rig.attachment, &problem));
    assert_int_equal(rig.refusals, 1);
}

int main(int argc, UNUSED char **argv)
{
    if (argc > 1) /* A keeper has started this program as its worker. */
        return worker_process_run();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_resumable_sandbox_keeps_its_ca_across_keepers, tear_down),
        cmocka_unit_test_teardown(test_a_runs_own_rules_start_its_worker_and_outlive_its_keeper,
                                  tear_down),
        cmocka_unit_test_teardown(test_any_other_sandbox_is_lost_with_its_keeper, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
