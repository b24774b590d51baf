#include "verdicts.h"

#include "base/file.h"
#include "policy/load/loader.h"
#include "policy/quantity.h"
#include "policy/spec/govern.h"
#include "policy/spec/inject.h"

#include <unistd.h>

static void expect_usual_policy(struct slice text)
{
    struct problem problem;
    AUTO_POLICY const struct policy *policy = try_policy(text, &problem);
    if (!policy) {
        fail_msg("%s", problem.text);
        return;
    }
    static const struct expectation cases[] = {{"https://a.test/x/y", "allow"},
                                               {"POST https://a.test/x/y", "not_allowed"},
                                               {"https://a.test/x/no", "denied"}};
    expect_in(policy->top, cases, COUNT_OF(cases));
    assert_int_equal(policy->warnings.len, 0);
}

#define USUAL "version: 1\nallow:\n  - GET https://a.test/x/**\ndeny:\n  - a.test/x/no\n"

static void files_load_as_people_save_them(UNUSED void **state)
{
    static const char *const texts[] = {
        USUAL,
        "\xef\xbb\xbf" USUAL,
        "%YAML 1.1\n---\n" USUAL "...\n---\n",
        USUAL "routes:\nsecrets: {}\ngateway: ~\npolicies: null\nsandbox:\nbudget:\nprices:",
        "version: '1'\r\nallow: get HTTPS://A.test/x/**  \r\ndeny: ' a.test/x/no '\r\n",
        "version: 1.0\rallow:\r-\r- \"GET\\t a.test:443/x/**\"\rdeny: !!str a.test/x/no\r",
        "{\n\t\"version\": 1,\n\t\"allow\": [{\"url\":\"a.test\\/x/**\",\"methods\":\"get, "
        "head\"}],"
        "\n\t\"deny\": [\"a.test/x/no\"]\n}",
        "version: 1\nx-a: &a {methods: GET, url: b.test}\nx-b: &b {methods: POST}\nx-l: &l "
        "[a.test/x/no]\n"
        "allow: [{<<: [*a, *b], url: a.test/x/**}]\ndeny: [*l, c.test]",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        expect_usual_policy(slice_of(texts[i]));
    for (unsigned form = 0; form < 4; form++) {
        bool big_endian = form & 1, marked = form & 2;
        AUTO_BUF struct buf wide = {0};
        if (marked)
            buf_add_u16(&wide, big_endian ? 0xfeff : 0xfffe);
        for (const char *c = USUAL; *c; c++)
            buf_add_u16(&wide, (uint16_t)(big_endian ? *c : *c << 8));
        expect_usual_policy(buf_slice(&wide));
    }
}

static void amounts_are_read_in_their_usual_spellings(UNUSED void **state)
{
    int64_t ms;
    uint64_t n;
    double decimal;
    for (const char *const *t = NAMES("5m", "300s", "300", " 5 Min ", "4m60s", "300_000ms"); *t;
         t++)
        assert_true(duration_parse(slice_of(*t), &ms) && ms == 300000);
    for (const char *const *t = NAMES("", "m", "-5m", "5x", "1h30", "5.s", "999999999d"); *t; t++)
        assert_false(duration_parse(slice_of(*t), &ms));
    for (const char *const *t = NAMES("512m", "512MB", "512 MiB", "0.5g", "536870912"); *t; t++)
        assert_true(size_parse(slice_of(*t), &n) && n == 512 * MIB);
    for (const char *const *t = NAMES("", "MB", "1,5g", "5m5", "99999999999t"); *t; t++)
        assert_false(size_parse(slice_of(*t), &n));
    for (const char *const *t = NAMES("60/min", "60 / minute", "60/60s", "6e1/m"); *t; t++)
        assert_true(rate_parse(slice_of(*t), &n, &ms) && n == 60 && ms == 60000);
    for (const char *const *t = NAMES("60", "0/s", "1.5/s", "1/0s", "1/", "1/s/s"); *t; t++)
        assert_false(rate_parse(slice_of(*t), &n, &ms));
    for (const char *const *t = NAMES("0.25", ".25", "25e-2", "0.025E+1"); *t; t++)
        assert_true(decimal_parse(slice_of(*t), &decimal) && decimal == 0.25);
    for (const char *const *t = NAMES("", "$5", "1e", "1e99", "1x", "nan"); *t; t++)
        assert_false(decimal_parse(slice_of(*t), &decimal));
}

static void every_gateway_setting_is_read(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(FULL_POLICY);
    const struct gateway_spec *g = &policy->gateway;
    char text[ADDRESS_TEXT_BYTES];
    assert_string_equal(endpoint_format(&g->listen.proxy.items[1].endpoint, text), "[::]:3443");
    assert_string_equal(g->listen.proxy.items[1].client_ca, "/etc/yett/c.crt");
    assert_string_equal(endpoint_format(&g->listen.dns.items[0].endpoint, text), "127.0.0.1:5353");
    assert_string_equal(endpoint_format(&g->listen.admin.items[0].endpoint, text),
                        "127.0.0.1:9901");
    assert_true(g->listen.control.user_count == 1 && g->listen.control.group_count == 2);
    assert_true(g->store->port == 6380 && g->store->database == 2 && g->store->password);
    assert_true(g->store->on_error == ON_ERROR_ALLOW && g->audit.on_error == ON_ERROR_ALLOW);
    assert_true(g->timeouts.connect_ms == 5000 && g->timeouts.head_ms == 20000);
    assert_true(g->timeouts.idle_ms == 3600000 && g->timeouts.drain_ms == 60000);
    assert_true(g->limits.connections == 10 && g->limits.streams == 20 && g->workers == 2);
    assert_string_equal(g->ca.also_trust[0], "/etc/yett/old.crt");
    assert_int_equal(g->dns.mode, DNS_FIXED);
    assert_string_equal(address_range_format(&g->dns.range, text), "100.64.0.0/16");
    assert_true(g->upstream.resolvers[0].port == 5300 && g->upstream.resolvers[1].port == 53);
    assert_string_equal(g->upstream.hosts[0].name.text, "wiki.corp.example");
    assert_int_equal(g->upstream.hosts[0].address_count, 2);
    assert_int_equal(policy->named[0]->budget->limits[BUDGET_REQUESTS], 500);

    AUTO_BUF struct buf files = {0};
    for (size_t i = 0; i < policy->private_file_count; i++)
        buf_printf(&files, "%s\n", policy->private_files[i]);
    for (const char *const *path =
             NAMES("/etc/yett/p.yaml\n", "/etc/yett/claude.key\n", "/etc/yett/token.key\n",
                   "/etc/yett/l.key\n", "/etc/yett/yett.sock\n", "/home/u/state\n",
                   "/keys/ca.key\n", "/etc/yett/audit.jsonl\n", "/etc/yett/me.key\n");
         *path; path++)
        expect_holds(buf_slice(&files), *path);
    assert_null(strstr(buf_text(&files), ".crt"));
}

static void the_gateways_lists_answer_questions(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(FULL_POLICY);
    const struct gateway_spec *g = &policy->gateway;
    static const struct {
        const char *host;
        bool bypassed, has_certificate;
    } cases[] = {{"a.b.corp.example", true},
                 {"corp.example"},
                 {"10.1.1.1", true},
                 {"11.1.1.1"},
                 {"x.bank.example", false, true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host host;
        assert_true(host_parse(slice_of(cases[i].host), &host));
        assert_int_equal(parent_proxy_bypassed(g->upstream.proxy, &host), cases[i].bypassed);
        assert_int_equal(!!upstream_spec_certificate(&g->upstream, &host),
                         cases[i].has_certificate);
    }
    assert_string_equal(
        identity_spec_certificate(&g->identity, SLICE("spiffe://corp/ci/7"))->policy, "ci");
    assert_null(identity_spec_certificate(&g->identity, SLICE("spiffe://corp/ci/7/x")));
    struct address wide = address_from_v4(0xac120101), narrow = address_from_v4(0xac120501);
    struct address outside = address_from_v4(0xac130101);
    assert_int_equal(identity_spec_source(&g->identity, &wide)->idle_ms, 7200000);
    assert_null(identity_spec_source(&g->identity, &narrow)->policy);
    assert_null(identity_spec_source(&g->identity, &outside));
}

static void defaults_stand_where_nothing_is_said(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of("gateway: {audit: '-'}");
    const struct gateway_spec *g = &policy->gateway;
    assert_true(g->timeouts.connect_ms == 10000 && g->timeouts.idle_ms == 900000);
    assert_true(!g->audit.path && g->audit.on_error == ON_ERROR_DENY && !g->store && !g->workers);
    assert_true(g->dns.mode == DNS_SYNTHETIC && !gateway_has_identity(g));
    assert_ptr_equal(policy_hold(policy), policy);
    policy_release(policy);
    assert_int_equal(policy->top->allow_count, 0);
}

static const char *swapped_on(const struct policy *policy, const char *request, struct buf *names)
{
    struct asked a;
    ask(policy->top, request, &a);
    buf_truncate(names, 0);
    for (size_t i = 0; a.decision.inject && i < a.decision.inject->inject->secret_count; i++)
        buf_add_text(names, a.decision.inject->inject->secrets[i]->name);
    return buf_text(names);
}

static void flags_add_rules_and_secrets(UNUSED void **state)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    policy_source_set_text(&source, "p.yaml", SLICE("version: 1\nallow: f.test\ndeny: f.test/x"));
    policy_source_add(&source, SOURCE_ALLOW, "GET b.test");
    policy_source_add(&source, SOURCE_DENY, "f.test/y");
    for (const char *const *flag =
             NAMES("A@a.test", "B@a.test/@x/**", "C@a.test", "A@c.test", "D@openai");
         *flag; flag++)
        policy_source_add(&source, SOURCE_SECRET, *flag);
    struct problem problem;
    AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
    static const struct expectation cases[] = {{"https://b.test/", "allow"},
                                               {"https://f.test/", "allow"},
                                               {"https://f.test/x", "denied"},
                                               {"https://f.test/y", "denied"}};
    expect_in(policy->top, cases, COUNT_OF(cases));
    AUTO_BUF struct buf names = {0};
    assert_string_equal(swapped_on(policy, "https://a.test/", &names), "CA");
    assert_string_equal(swapped_on(policy, "https://a.test/@x/1", &names), "BCA");
    assert_string_equal(swapped_on(policy, "https://c.test/", &names), "A");
    assert_string_equal(swapped_on(policy, "https://api.openai.com/v1/models", &names), "D");
    assert_string_equal(swapped_on(policy, "https://b.test/", &names), "");
    assert_slice(secret_specs_find(policy->secrets, SLICE("A"))->variables[0], "A");
}

static void a_bad_flag_is_named_and_its_value_is_not(UNUSED void **state)
{
    static const struct {
        enum source_entry_kind kind;
        const char *text, *message;
    } cases[] = {
        {SOURCE_ALLOW, "a.test?hunter2", "--allow: a rule's URL takes no ?query"},
        {SOURCE_DENY, "", "--deny: this value is empty"},
        {SOURCE_SECRET, "K=hunter2@a.test", "--secret: expected a variable's name"},
        {SOURCE_SECRET, "hunter2", "--secret: expected a variable's name"},
        {SOURCE_SECRET, "K@http://a.test", "without TLS"},
        {SOURCE_SECRET, "K@https://**", "cannot inject"},
        {SOURCE_SECRET, "k@a.test", "defines this name too"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_POLICY_SOURCE struct policy_source source = {0};
        struct problem problem;
        policy_source_set_text(&source, "p.yaml", SLICE("version: 1\nsecrets: {k: {env: K}}"));
        policy_source_add(&source, cases[i].kind, cases[i].text);
        assert_null(policy_compile(&source, &problem));
        expect_holds(slice_of(problem.text), cases[i].message);
        assert_null(strstr(problem.text, "hunter2"));
    }
}

static void a_source_survives_encoding_and_rereading(UNUSED void **state)
{
    char path[] = "/tmp/yett-policy-XXXXXX";
    AUTO_CLOSE int fd = mkstemp(path);
    assert_true(fd_write_all(fd, SLICE("version: 1\nallow: old.test\n")));
    AUTO_POLICY_SOURCE struct policy_source source = {.learn = true};
    struct problem problem;
    assert_true(policy_source_read(&source, path, &problem));
    policy_source_add(&source, SOURCE_DENY, "flag.test");
    assert_true(fd_write_all(fd, SLICE("deny: new.test\ngateway: {audit: a.log}\n")));
    assert_true(policy_source_reread(&source, &problem));
    unlink(path);
    assert_false(policy_source_reread(&source, &problem));
    assert_null(policy_load(path, &problem));

    AUTO_BUF struct buf bytes = {0};
    policy_source_encode(&source, &bytes);
    for (size_t len = 0; len < bytes.len; len++) {
        AUTO_POLICY_SOURCE struct policy_source cut = {0};
        assert_false(policy_source_decode(&cut, slice_first(buf_slice(&bytes), len), &problem));
    }
    AUTO_POLICY_SOURCE struct policy_source copy = {0};
    assert_true(policy_source_decode(&copy, buf_slice(&bytes), &problem));
    AUTO_POLICY const struct policy *policy = policy_compile(&copy, &problem);
    assert_true(policy->learn && policy->top->allow_count == 1 && policy->top->deny_count == 2);
    assert_string_equal(policy->gateway.audit.path, "/tmp/a.log");
}

static void repeat(struct buf *out, const char *text, size_t count)
{
    while (count--)
        buf_add_text(out, text);
}

/* Loads with `most` of `item` between the two ends, and not with one more. */
static void expect_limit(const char *start, const char *item, size_t most, const char *end,
                         const char *message)
{
    for (size_t count = most; count <= most + 1; count++) {
        AUTO_BUF struct buf text = {0};
        buf_add_text(&text, start);
        repeat(&text, item, count);
        repeat(&text, end, item[0] == '[' ? count : 1);
        if (count == most)
            policy_release(policy_of(buf_text(&text)));
        else
            expect_load_error(buf_text(&text), message);
    }
}

static void limits_hold_on_both_sides(UNUSED void **state)
{
    expect_limit("x-a: ", "[", NODE_MAX_DEPTH - 1, "]", "nested more than 32");
    expect_limit("allow: a.test/", "x", RULE_MAX_BYTES - strlen("a.test/"), "", "longer than 4096");
    expect_limit("allow: ", "GET,", 32, " a.test", "more than 32 methods");
    expect_limit("routes: [", "{from: 'http://a.test', to: 'http://b.test'},", RULESET_MAX_ROUTES,
                 "]", "more than 1024 routes");
    expect_load_error(
        "x-a: &a [[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]\nx-b: [[[[[[[[[[[[[[[[*a]]]]]]]]]]]]]]]]",
        "nested more than 32");

    /* Each *b weighs 10,101. */
    AUTO_BUF struct buf start = {0};
    buf_add_text(&start, "x-a: &a [");
    repeat(&start, "x,", 100);
    buf_add_text(&start, "]\nx-b: &b [");
    repeat(&start, "*a,", 100);
    buf_add_text(&start, "]\nx-c: [");
    expect_limit(buf_text(&start), "*b,", (NODE_MAX_WEIGHT - 10210) / 10101, "]",
                 "aliases are written out");
}

static void a_file_has_a_size_limit(UNUSED void **state)
{
    char path[] = "/tmp/yett-policy-XXXXXX";
    AUTO_CLOSE int fd = mkstemp(path);
    for (off_t size = POLICY_MAX_BYTES; size <= POLICY_MAX_BYTES + 1; size++) {
        AUTO_POLICY_SOURCE struct policy_source source = {0};
        struct problem problem;
        assert_int_equal(ftruncate(fd, size), 0);
        assert_int_equal(policy_source_read(&source, path, &problem), size == POLICY_MAX_BYTES);
        if (size > POLICY_MAX_BYTES)
            expect_holds(slice_of(problem.text), "larger than 32 MiB");
    }
    unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_load_as_people_save_them),
        cmocka_unit_test(amounts_are_read_in_their_usual_spellings),
        cmocka_unit_test(every_gateway_setting_is_read),
        cmocka_unit_test(the_gateways_lists_answer_questions),
        cmocka_unit_test(defaults_stand_where_nothing_is_said),
        cmocka_unit_test(flags_add_rules_and_secrets),
        cmocka_unit_test(a_bad_flag_is_named_and_its_value_is_not),
        cmocka_unit_test(a_source_survives_encoding_and_rereading),
        cmocka_unit_test(limits_hold_on_both_sides),
        cmocka_unit_test(a_file_has_a_size_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
