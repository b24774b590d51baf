/* Costs grow in step with the rules. Only ratios of CPU time are compared, with room for a busy
 * machine; how fast it is in seconds is for bench/ to say. */
#include "verdicts.h"

#include "policy/load/loader.h"
#include "policy/review.h"

#include <time.h>

#if defined(YETT_SANITIZED) || defined(YETT_COVERAGE) || !defined(__OPTIMIZE__)
enum { MANY = 10 * 1000 };
#else
enum { MANY = 100 * 1000 };
#endif
enum { FEW = 10, ROUNDS = 25, VERDICTS_A_ROUND = 2000 };
enum { TENFOLD_COST = 50 }; /* In step would be 10, and pair by pair 100. */

static double cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static const struct policy *load(const char *before, const char *after, int count, double *ms)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "allow:\n");
    for (int i = 0; i < count; i++)
        buf_printf(&text, "- %s%06d%s\n", before, i, after);
    double start = cpu_ms();
    const struct policy *policy = policy_of(buf_text(&text));
    *ms = cpu_ms() - start;
    return policy;
}

static void measure(const char *before, const char *after, const char *request)
{
    double load_ms, tenth_ms, best_ms[2] = {1e9, 1e9};
    policy_release(load(before, after, MANY / 10, &tenth_ms));
    AUTO_POLICY const struct policy *few = load(before, after, FEW, &load_ms);
    AUTO_POLICY const struct policy *many = load(before, after, MANY, &load_ms);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        const struct ruleset *ruleset = (round % 2 ? many : few)->top;
        struct asked a;
        ask(ruleset, request, &a);
        assert_int_equal(a.decision.verdict, VERDICT_ALLOW);
        double start = cpu_ms();
        for (int i = 0; i < VERDICTS_A_ROUND; i++)
            judge(ruleset, &a.query, &a.decision);
        double spent = cpu_ms() - start;
        best_ms[round % 2] = LESSER(best_ms[round % 2], spent);
    }
    AUTO_BUF struct buf warnings = {0};
    policy_review(many, &warnings);
    assert_int_equal(warnings.len, 0);
    assert_true(best_ms[1] < 2 * best_ms[0]);
    assert_true(load_ms < TENFOLD_COST * tenth_ms);
}

static void many_hosts_cost_what_a_few_do(UNUSED void **state)
{
    measure("https://h", ".example.test/api/**", "https://h000007.example.test/api/v1/items");
    measure("https://*.h", ".test", "https://www.h000007.test/api/v1/items");
}

static void many_paths_cost_what_a_few_do(UNUSED void **state)
{
    measure("GET https://a.test/api/p", "/**", "https://a.test/api/p000007/items");
    measure("https://a.test/*/p", "-*.whl", "https://a.test/files/p000007-1.0.whl");
    measure("{url: a.test/p", "/**, rate: 1/s}", "https://a.test/p000007/items");
}

static void the_number_of_rules_has_a_limit(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "deny: [");
    for (int i = 0; i < POLICY_MAX_RULES; i++)
        buf_add_text(&text, "a.t,");
    buf_add_text(&text, "\n  b.t]");
    expect_load_error(buf_text(&text), "p.yaml:2:3: more than 500000 rules");
}

static void the_ports_of_a_host_have_a_limit(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "allow:\n");
    for (int port = 1; port <= HOST_MAX_SITES; port++)
        buf_printf(&text, "- tcp://a.test:%d\n", port);
    policy_release(policy_of(buf_text(&text)));
    buf_add_text(&text, "- tcp://a.test:9999");
    expect_load_error(buf_text(&text), "more than 4096 ports");
}

static double load_tunnels_and_denies(int count)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "allow:\n");
    for (int i = 0; i < count; i++)
        buf_printf(&text, "- tls://*.h%d.test\n", i);
    buf_add_text(&text, "deny:\n");
    for (int i = 0; i < count; i++)
        buf_printf(&text, "- d%d.test/x\n", i);
    double start = cpu_ms();
    policy_release(policy_of(buf_text(&text)));
    return cpu_ms() - start;
}

static void wildcard_tunnels_are_not_compared_with_every_deny(UNUSED void **state)
{
    assert_true(load_tunnels_and_denies(MANY / 5) <
                TENFOLD_COST * load_tunnels_and_denies(MANY / 50));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_hosts_cost_what_a_few_do),
        cmocka_unit_test(many_paths_cost_what_a_few_do),
        cmocka_unit_test(the_number_of_rules_has_a_limit),
        cmocka_unit_test(the_ports_of_a_host_have_a_limit),
        cmocka_unit_test(wildcard_tunnels_are_not_compared_with_every_deny),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
