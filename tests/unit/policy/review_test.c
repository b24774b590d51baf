#include "verdicts.h"

#include "policy/review.h"

#define SECRETS "\nsecrets: {k: {env: K}}"
#define INJECT "inject: {headers: {x-key: '${k}'}}"

static void review(const char *text, struct buf *warnings)
{
    AUTO_POLICY const struct policy *policy = policy_of(text);
    buf_add(warnings, policy->warnings);
    policy_review(policy, warnings);
}

static void shadowed_and_dangerous_rules_draw_a_warning(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"allow: https://**", "p.yaml:1:8: warning: 'https://**' allows every public host"},
        {"allow: a.test/", "only the root page"},
        {"deny: DELTE a.test", "DELTE is not a usual method"},
        {"allow: GET x.a.test/p/*\ndeny: '**.test/P/**'",
         "refused by the deny '**.test/P/**' (p.yaml:2:7)"},
        {"deny: a.test\npolicies: {ci: {allow: 'tcp://a.test:22'}}", "refused by the deny"},
        {"allow: ['*.a.test', GET x.a.test/p]", "already allowed by '*.a.test'"},
        {"allow: [a.test, a.test]", "p.yaml:1:17: warning: 'a.test' is shadowed"},
        {"allow: [{url: a.test, " INJECT "}, {url: a.test/x, " INJECT "}]" SECRETS, "never sent"},
        {"allow: [{url: a.test/**, models: a}, {url: a.test/x, models: b}]", "only the first"},
        {"allow: [{url: a.test/o/*, git: }, {url: a.test/o/r, git: {push: '**'}}]",
         "only the first"},
        {"allow: {url: '*.a.test', " INJECT "}" SECRETS, "every host that matches"},
        {"allow: {url: 'http://a.test', plaintext: true, " INJECT "}" SECRETS, "without TLS"},
        {"allow: {url: a.test, addresses: 0.0.0.0/0}", "any private address"},
        {"allow: a.test:22", "put tcp://"},
        {"allow: GO https://-a.test/${x}", "braces are plain text"},
        {"deny: a.test/{a}/**", "braces are plain text"},
        {"deny: a.test/x,b.test", "the comma is part of the path"},
        {"allow: {url: g.test/r, git: read}\ndeny: g.test/r", "refused by the deny"},
        {"allow: {preset: github, write: true, git: {push: refs/heads/a}}", "change any ref"},
        {"allow: {url: a.test, headers: {Authorization: made-up-4f9Qz7Lm2Xw8}}", "use 'inject'"},
        {"allow: '**.com'", "top-level domain"},
        {"allow: '*.s3.amazonaws.com'", "anyone can receive data"},
        {"allow: http://localhost:81", "host.internal"},
        {"allow: http://127.0.0.1:80", "allow http://host.internal:80 "},
        {"allow: 'tcp://[::1]:22'", "allow tcp://host.internal:22 "},
        {"allow: host.docker.internal:5432", "allow tcp://host.internal:5432 "},
        {"allow: '**.corp.test'\ndeny: '*.prod.corp.test'", "write **.prod.corp.test"},
        {"allow: '**.eu.prod.corp.test'\ndeny: '*.prod.corp.test/x'", "still allows deeper"},
        {"deny: '*.a.test'\npolicies: {ci: {allow: 'https://**'}}", "still allows deeper"},
        {"routes: {from: 'http://r.internal', to: 'https://a.test'}", "no rule allows a.test"},
        {"routes: {from: 'http://r.internal', to: 'https://a.test/v1'}", "end it in /**"},
        {"gateway: {identity: {sources: {range: 0.0.0.0/0}}}", "narrow the range"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf warnings = {0};
        review(cases[i][0], &warnings);
        expect_holds(buf_slice(&warnings), cases[i][1]);
    }
}

static void sound_policies_draw_none(UNUSED void **state)
{
    static const char *const texts[] = {
        FULL_POLICY,
        "allow: [pypi, go, crates, github, huggingface, openai, anthropic, gemini]",
        ("allow: [{preset: github, write: true, secret: k}, {preset: openai, models: m, write: "
         "true}]" SECRETS),
        "allow: [GET a.test, a.test/x, a.test/*/y, a.test/**/y, '*.b.test', '**.b.test']",
        "allow: [a.test, {url: a.test/x, rate: 1/s}]\ndeny: [DELETE a.test, a.test/x/*]",
        "allow: [{url: a.test, query: {a: b}}, a.test, {url: g.test, git: }, g.test]",
        "allow: '**.corp.test'\ndeny: ['*.prod.corp.test', '**.prod.corp.test', '*.other.test']",
        "allow: ['*.corp.test', db.eu.prod.corp.test]\ndeny: '*.prod.corp.test'",
        "allow: http://127.0.0.1:81\ngateway: {listen: {proxy: 3128}}",
        "allow: {url: host.docker.internal, addresses: 192.168.65.0/24}",
        "allow: storage.googleapis.com/mine/**",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        AUTO_BUF struct buf warnings = {0};
        review(texts[i], &warnings);
        assert_string_equal(buf_text(&warnings), "");
    }
}

static void a_flood_of_warnings_is_cut_short(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf warnings = {0};
    buf_add_text(&text, "allow:\n");
    for (int i = 0; i < 2000; i++)
        buf_add_text(&text, "- a.test/\n");
    review(buf_text(&text), &warnings);
    assert_in_range(warnings.len, 64 * KIB, 130 * KIB);
    expect_holds(buf_slice(&warnings), "further warnings are left out");
}

static void comparing_rules_in_pairs_has_a_bound(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf warnings = {0};
    buf_add_text(&text, "allow:\n");
    for (int i = 0; i < 5000; i++)
        buf_printf(&text, "- {url: a.test, query: {id: %d}}\n", i);
    review(buf_text(&text), &warnings);
    expect_holds(buf_slice(&warnings), "not checked for shadows");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shadowed_and_dangerous_rules_draw_a_warning),
        cmocka_unit_test(sound_policies_draw_none),
        cmocka_unit_test(a_flood_of_warnings_is_cut_short),
        cmocka_unit_test(comparing_rules_in_pairs_has_a_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
