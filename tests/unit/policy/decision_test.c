#include "verdicts.h"

#include "policy/spec/govern.h"

#define SECRETS "\nsecrets: {k: {env: K}}"
#define INJECT "inject: {headers: {x-key: '${k}'}}"

static struct host host_of(const char *name)
{
    struct host host;
    assert_true(host_parse(slice_of(name), &host));
    return host;
}

static bool covers(const struct address_permit *permit, const char *text)
{
    struct address address;
    assert_true(address_parse(slice_of(text), &address));
    return address_permit_covers(permit, &address);
}

static void the_first_allow_with_inject_supplies_the_credential(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy =
        policy_of("allow: [a.test, {url: GET a.test/api/**, " INJECT
                  "}, {url: a.test/api/x, " INJECT "}]" SECRETS);
    struct asked a;
    ask(policy->top, "https://a.test/api/x", &a);
    assert_slice(a.decision.rule->text, "a.test");
    assert_slice(a.decision.inject->text, "GET a.test/api/**");
    ask(policy->top, "POST https://a.test/api/x", &a);
    assert_slice(a.decision.inject->text, "a.test/api/x");
    static const char *const without[] = {"https://a.test/signed", "https://a.test/API/y",
                                          "https://a.test/api/../echo",
                                          "https://a.test/api/y\nX-HTTP-Method: DELETE"};
    for (size_t i = 0; i < COUNT_OF(without); i++) {
        ask(policy->top, without[i], &a);
        assert_int_equal(a.decision.verdict, VERDICT_ALLOW);
        assert_null(a.decision.inject);
    }
}

static void restrictions_cannot_be_shed(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy =
        policy_of("allow:\n- a.test\n- http://a.test:81\n"
                  "- {url: POST a.test/v1/chat, models: m1, meter: openai, rate: 1/s, block: abc}\n"
                  "- {url: a.test/v1/**, models: m2, mcp: {tools: t}, rate: 2/s, block: def}");
    static const char *const requests[] = {
        "POST https://a.test/v1/chat", "POST https://a.test//V1%2fchat;x/",
        "POST http://a.test:81/v1/chat", "GET https://a.test/v1/chat\nX-HTTP-Method: POST"};
    struct asked a;
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        ask(policy->top, requests[i], &a);
        assert_int_equal(a.decision.rate_count, 2);
        assert_int_equal(a.decision.block_count, 2);
        assert_ptr_equal(a.decision.models, policy->top->allows[2]);
        assert_ptr_equal(a.decision.meter, policy->top->allows[2]);
        assert_ptr_equal(a.decision.mcp, policy->top->allows[3]);
    }
    ask(policy->top, "https://a.test/v2", &a);
    assert_true(!a.decision.rate_count && !a.decision.models && a.decision.websocket);
}

static void websocket_needs_leave_from_every_rule_that_reads_bodies(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(
        "allow: [{url: a.test, meter: openai, websocket: true}, {url: a.test/b, block: x},"
        " {url: a.test/m, models: m}, {url: a.test/r, rate: 1/s}]");
    static const char *const requests[] = {"https://a.test/r", "https://a.test/b",
                                           "https://a.test/m"};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct asked a;
        ask(policy->top, requests[i], &a);
        assert_int_equal(a.decision.websocket, i == 0);
    }
}

static void more_limits_than_a_decision_holds_refuse(UNUSED void **state)
{
    static const char *const keys[] = {"rate: 1/s", "block: x"};
    for (size_t kind = 0; kind < COUNT_OF(keys); kind++) {
        AUTO_BUF struct buf text = {0};
        buf_printf(&text, "allow:\n- {url: a.test/over, %s}\n", keys[kind]);
        for (int i = 0; i < DECISION_MAX_RULES; i++)
            buf_printf(&text, "- {url: a.test, %s}\n", keys[kind]);
        AUTO_POLICY const struct policy *policy = policy_of(buf_text(&text));
        static const struct expectation cases[] = {{"https://a.test/", "allow"},
                                                   {"https://a.test/over", "out_of_resources"}};
        expect_in(policy->top, cases, COUNT_OF(cases));
    }
}

static void rate_keys_are_unique_and_survive_other_edits(UNUSED void **state)
{
    AUTO_POLICY const struct policy *before =
        policy_of("allow: [{url: a.test, rate: 1/s}, {url: a.test, rate: 9/min}]");
    AUTO_POLICY const struct policy *after =
        policy_of("allow: [{url: b.test, rate: 1/s}, a.test, {url: a.test, rate: 2/s}]");
    assert_false(slice_equal(before->top->allows[0]->key, before->top->allows[1]->key));
    assert_true(slice_equal(before->top->allows[0]->key, after->top->allows[2]->key));
}

static void the_permit_holds_what_the_matching_rules_name_or_list(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(
        "allow: [a.test, {url: a.test/in/**, addresses: 10.1.0.0/16}, 10.2.0.1, host.internal:81,\n"
        "  {url: 'tcp://db.test:5432', addresses: 10.4.0.0/16}]\n"
        "gateway: {upstream: {addresses: 10.3.0.0/16}}");
    struct asked a;
    const struct address_permit *permit = &a.decision.permit;
    ask(policy->top, "https://a.test/in/x", &a);
    assert_true(covers(permit, "10.1.0.1") && covers(permit, "10.3.0.1"));
    assert_false(covers(permit, "10.2.0.1") || covers(permit, "127.0.0.1"));
    ask(policy->top, "https://a.test/out", &a);
    assert_false(covers(permit, "10.1.0.1"));
    ask(policy->top, "https://10.2.0.1/", &a);
    assert_true(covers(permit, "10.2.0.1") && !covers(permit, "10.2.0.2"));
    ask(policy->top, "http://host.internal:81/", &a);
    assert_true(covers(permit, "127.0.0.1") && covers(permit, "::1"));
    ask(policy->top, "tcp://db.test:5432", &a);
    assert_true(covers(permit, "10.4.0.1"));
    ask(policy->top, "https://other.test/", &a);
    assert_false(covers(permit, "10.3.0.1"));
    struct host host = host_of("a.test");
    name_permit(policy->top, &host, &a.decision.permit);
    assert_true(covers(permit, "10.1.0.1") && !covers(permit, "10.4.0.1"));
}

static void connections_and_names_follow_the_rules(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(
        "allow: [GET a.test/x, '*.w.test', 'tcp://git.test:22', 'tls://pin.test', pin.test,\n"
        "  'tcp://shut.test:443']\n"
        "deny: [no.w.test, part.w.test/x, 'https://shut.test', 'https://tls.w.test']\n"
        "routes: {from: 'http://llm.internal', to: 'https://a.test'}");
    static const struct {
        const char *host;
        unsigned port;
        enum conn_mode conn_mode;
        bool resolves;
    } cases[] = {
        {"a.test", 443, CONN_MODE_HTTP, true},       {"a.test", 80, CONN_MODE_NONE, true},
        {"git.test", 22, CONN_MODE_TCP, true},       {"git.test", 23, CONN_MODE_NONE, true},
        {"pin.test", 443, CONN_MODE_TLS, true},      {"no.w.test", 443, CONN_MODE_NONE, false},
        {"part.w.test", 443, CONN_MODE_HTTP, true},  {"shut.test", 443, CONN_MODE_NONE, false},
        {"tls.w.test", 443, CONN_MODE_NONE, false},  {"llm.internal", 80, CONN_MODE_HTTP, true},
        {"llm.internal", 443, CONN_MODE_NONE, true}, {"yett.internal", 80, CONN_MODE_HTTP, true},
        {"w.test", 443, CONN_MODE_NONE, false},      {"host.internal", 80, CONN_MODE_NONE, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host host = host_of(cases[i].host);
        struct decision decision;
        if (judge_connection(policy->top, &host, (uint16_t)cases[i].port, &decision) !=
                cases[i].conn_mode ||
            (decision.verdict == VERDICT_DENY) != (cases[i].conn_mode == CONN_MODE_NONE) ||
            judge_name(policy->top, &host, NULL) != cases[i].resolves)
            fail_msg("%s:%u", cases[i].host, cases[i].port);
    }
    const struct rule *rule;
    struct host denied = host_of("no.w.test");
    assert_false(judge_name(policy->top, &denied, &rule));
    assert_slice(rule->text, "no.w.test");
    static const struct expectation tunnels[] = {
        {"tls://git.test:22", "allow"},        {"tls://pin.test", "allow"},
        {"tcp://pin.test:443", "not_allowed"}, {"tls://a.test", "not_allowed"},
        {"tcp://shut.test:443", "denied"},     {"http://git.test:22/", "allow"}};
    expect_in(policy->top, tunnels, COUNT_OF(tunnels));
}

static void routes_rewrite_the_path_and_keep_the_query(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy =
        policy_of("routes:\n"
                  "- {from: 'http://r.internal/chat', to: 'https://a.test/v1/chat/completions'}\n"
                  "- {from: 'http://r.internal/p/**', to: 'https://a.test:8443/v2/**'}\n"
                  "- {from: 'http://r.internal/one/**', to: 'https://a.test/'}\n"
                  "- {from: 'http://r.internal/all/**', to: 'https://b.test'}");
    static const char *const cases[][2] = {
        {"http://R.internal/chat?x=%2f", "https://a.test/v1/chat/completions?x=%2f"},
        {"http://r.internal/p/a%2fb/", "https://a.test:8443/v2/a%2fb/"},
        {"http://r.internal/p", "https://a.test:8443/v2"},
        {"http://r.internal/one/x", "https://a.test/"},
        {"http://r.internal/all", "https://b.test/"},
        {"http://r.internal/all/x", "https://b.test/x"},
        {"http://r.internal/chat/x", NULL},
        {"http://r.internal/px", NULL},
        {"https://r.internal/chat", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_ARENA struct arena arena = {0};
        AUTO_BUF struct buf text = {0};
        struct url url;
        assert_true(url_parse(slice_of(cases[i][0]), &url));
        assert_int_equal(route_rewrite(policy->top, &url, &arena), cases[i][1] != NULL);
        url_write(&url, &text);
        assert_string_equal(buf_text(&text), cases[i][1] ? cases[i][1] : cases[i][0]);
    }
}

static void a_named_policy_inherits_only_the_denies(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of(
        "allow: [top.test, {url: a.test, rate: 1/s}]\ndeny: a.test/x\nbudget: {requests: 1}\n"
        "routes: {from: 'http://r.internal', to: 'https://a.test'}\n"
        "policies: {ci: {allow: [{url: a.test, " INJECT "}], deny: top.test}, none: }" SECRETS);
    const struct ruleset *ci = policy_ruleset(policy, SLICE("ci"));
    struct asked a;
    ask(ci, "https://a.test/y", &a);
    assert_true(a.decision.inject && !a.decision.rate_count && !ci->budget);
    ask(ci, "https://a.test/x", &a);
    assert_int_equal(a.decision.fault, FAULT_DENIED);
    ask(policy_ruleset(policy, SLICE("none")), "https://top.test/", &a);
    assert_int_equal(a.decision.fault, FAULT_NOT_ALLOWED);
    ask(policy_ruleset(policy, SLICE("")), "https://top.test/", &a);
    assert_int_equal(a.decision.fault, FAULT_NONE);
    struct host routed = host_of("r.internal");
    assert_false(judge_name(ci, &routed, NULL));
    assert_null(policy_ruleset(policy, SLICE("CI")));
}

static void learning_keeps_denies_restrictions_and_secret_scopes(UNUSED void **state)
{
    AUTO_POLICY_SOURCE struct policy_source source = {.learn = true};
    policy_source_set_text(&source, "p.yaml",
                           SLICE("version: 1\ndeny: [no.test, a.test/x]\nallow: {url: "
                                 "a.test/v1/**, rate: 1/s, " INJECT "}" SECRETS));
    struct problem problem;
    AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
    static const struct expectation cases[] = {{"http://new.test:81/", "allow"},
                                               {"https://no.test/", "denied"},
                                               {"https://a.test/y/../x", "ambiguous_path"},
                                               {"https://192.0.2.1/", "not_allowed"},
                                               {"http://host.internal/", "not_allowed"},
                                               {"tcp://new.test:22", "not_allowed"}};
    expect_in(policy->top, cases, COUNT_OF(cases));
    struct asked a;
    ask(policy->top, "https://a.test/V1/y", &a);
    assert_true(a.decision.learned && !a.decision.inject && a.decision.rate_count == 1);
    struct host fresh = host_of("new.test"), denied = host_of("no.test");
    assert_true(judge_name(policy->top, &fresh, NULL) && !judge_name(policy->top, &denied, NULL));
    assert_int_equal(judge_connection(policy->top, &fresh, 8443, &a.decision), CONN_MODE_HTTP);
    assert_int_equal(judge_connection(policy->top, &denied, 443, &a.decision), CONN_MODE_NONE);
}

static void a_forwarding_gateway_judges_only_names(UNUSED void **state)
{
    AUTO_POLICY_SOURCE struct policy_source source = {.forwards = true};
    AUTO_POLICY_SOURCE struct policy_source copy = {0};
    AUTO_BUF struct buf bytes = {0};
    struct problem problem;
    policy_source_add(&source, SOURCE_ALLOW, "a.test");
    assert_true(policy_source_reread(&source, &problem));
    policy_source_encode(&source, &bytes);
    assert_true(policy_source_decode(&copy, buf_slice(&bytes), &problem));
    AUTO_POLICY const struct policy *policy = policy_compile(&copy, &problem);
    struct asked a;
    ask(policy->top, "tcp://b.test:22", &a);
    assert_slice(a.decision.rule->text, "--gateway");
    assert_false(a.decision.learned || judge_name(policy->top, &a.url.host, NULL));
    struct host self = host_of(SELF_HOST);
    assert_int_equal(judge_connection(policy->top, &self, 80, &a.decision), CONN_MODE_TCP);
}

static void note_host(void *text, struct slice pattern)
{
    buf_printf(text, "%.*s ", SLICE_ARG(pattern));
}

static void note_route(void *text, struct slice from, struct slice to)
{
    buf_printf(text, "%.*s>%.*s", SLICE_ARG(from), SLICE_ARG(to));
}

static void hosts_and_routes_can_be_listed(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy =
        policy_of("allow: ['GET **.A.test./x', 10.0.0.1]\ndeny: b.test\n"
                  "routes: {from: 'http://r.internal/**', to: 'https://x.a.test'}");
    AUTO_BUF struct buf text = {0};
    ruleset_hosts(policy->top, note_host, &text);
    ruleset_routes(policy->top, note_route, &text);
    assert_string_equal(buf_text(&text),
                        "**.a.test r.internal http://r.internal/**>https://x.a.test");
}

static void the_rule_in_a_hint_permits_the_request(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"https://cdn.test/a/b?token=x", "GET https://cdn.test/a/b"},
        {"http://a.test:81/", "GET http://a.test:81"},
        {"POST https://a.test/x\nX-HTTP-Method: PUT", "POST,PUT https://a.test/x"},
        {"https://a.test/d/';reboot;'", "GET https://a.test/d/**"},
        {"G'T https://a.test/a*b", "https://a.test/**"},
        {"tcp://[::2]:22", "tcp://[::2]:22"},
    };
    AUTO_POLICY const struct policy *nothing = policy_of("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct asked a;
        ask(nothing->top, cases[i][0], &a);
        AUTO_BUF struct buf text = {0};
        decision_write_hint(&a.decision, &a.query, &text);
        struct slice hint = buf_slice(&text);
        slice_take_item(&hint, '\'');
        assert_slice(slice_take_item(&hint, '\''), cases[i][1]);
        buf_truncate(&text, 0);
        buf_printf(&text, "allow: '%s'", cases[i][1]);
        AUTO_POLICY const struct policy *policy = policy_of(buf_text(&text));
        expect_in(policy->top, &(struct expectation){cases[i][0], "allow"}, 1);
    }
}

static void every_refusal_has_words_of_its_own(UNUSED void **state)
{
    static const struct {
        enum fault fault;
        const char *reason, *hint;
    } cases[] = {
        {FAULT_NOT_ALLOWED, "no rule allows GET https://a.test/x", "--allow"},
        {FAULT_DENIED, "'a.test/x' matches GET https://a.test/x", "narrow 'a.test/x'"},
        {FAULT_GIT_REFUSED, "not push", "git: {push:"},
        {FAULT_AMBIGUOUS_PATH, "'..'", "whole host"},
        {FAULT_METHOD_REFUSED, "override", "at most one"},
        {FAULT_URL_TOO_LONG, "32768", "body"},
        {FAULT_NO_RESOURCES, "16 rates", "merge"},
    };
    AUTO_POLICY const struct policy *policy = policy_of("deny: a.test/x");
    struct asked a;
    ask(policy->top, "https://a.test/x?key=hunter2", &a);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf text = {0};
        a.decision.fault = cases[i].fault;
        decision_write_reason(&a.decision, &a.query, &text);
        expect_holds(buf_slice(&text), cases[i].reason);
        decision_write_hint(&a.decision, &a.query, &text);
        expect_holds(buf_slice(&text), cases[i].hint);
        assert_null(strstr(buf_text(&text), "hunter2"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_allow_with_inject_supplies_the_credential),
        cmocka_unit_test(restrictions_cannot_be_shed),
        cmocka_unit_test(websocket_needs_leave_from_every_rule_that_reads_bodies),
        cmocka_unit_test(more_limits_than_a_decision_holds_refuse),
        cmocka_unit_test(rate_keys_are_unique_and_survive_other_edits),
        cmocka_unit_test(the_permit_holds_what_the_matching_rules_name_or_list),
        cmocka_unit_test(connections_and_names_follow_the_rules),
        cmocka_unit_test(routes_rewrite_the_path_and_keep_the_query),
        cmocka_unit_test(a_named_policy_inherits_only_the_denies),
        cmocka_unit_test(learning_keeps_denies_restrictions_and_secret_scopes),
        cmocka_unit_test(a_forwarding_gateway_judges_only_names),
        cmocka_unit_test(hosts_and_routes_can_be_listed),
        cmocka_unit_test(the_rule_in_a_hint_permits_the_request),
        cmocka_unit_test(every_refusal_has_words_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
