#include "policy/policy.h"
#include "policy/verdict.h"
#include "unit.h"
#include "upstream/guard.h"
#include "upstream/parent.h"

static struct endpoint endpoint(const char *address, uint16_t port)
{
    struct endpoint to = {.port = port};
    assert_true(address_parse(slice_of(address), &to.address));
    return to;
}

static void test_addresses_are_classified_up_to_the_edges_of_their_ranges(void **state UNUSED)
{
    static const char *const by_kind[] = {
        [ADDRESS_PUBLIC] = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 "
                           "126.255.255.255 128.0.0.0 172.15.255.255 172.32.0.0 192.169.0.0 "
                           "198.17.255.255 198.20.0.0 223.255.255.255 ::ffff:11.0.0.1 2001:200:: "
                           "2600::1 64:ff9b::11.0.0.1 2002:b00:1::",
        [ADDRESS_LOOPBACK] = "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1 ::127.0.0.1 "
                             "64:ff9b::127.0.0.1 2002:7f00:1:: 2001::80ff:fffe",
        [ADDRESS_PRIVATE] = "10.0.0.0 172.16.0.0 172.31.255.255 192.168.255.255 fc00:: fdff::1 "
                            "fec0::1 ::ffff:0:10.0.0.1 64:ff9b:1::10.0.0.1 2600::5efe:10.0.0.1 "
                            "2600::200:5efe:10.0.0.1",
        [ADDRESS_LINK_LOCAL] = "169.254.0.1 169.254.169.253 fe80::1 febf::1",
        [ADDRESS_SHARED] = "100.64.0.0 100.127.255.255",
        [ADDRESS_MULTICAST] = "224.0.0.1 239.255.255.255 ff02::1",
        [ADDRESS_RESERVED] = "0.0.0.0 0.255.0.0 192.0.0.1 192.0.2.1 198.18.0.0 198.19.255.255 "
                             "198.51.100.1 203.0.113.1 240.0.0.0 255.255.255.255 :: ::11.0.0.1 "
                             "100::1 2001:db8::1 3fff::1 4000::1 2001::f4ff:fffe",
        [ADDRESS_METADATA] = "169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 "
                             "168.63.129.16 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 "
                             "::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::",
    };
    for (size_t kind = 0; kind < COUNT_OF(by_kind); kind++)
        for (struct slice list = slice_of(by_kind[kind]); list.len;) {
            struct slice text = slice_take_item(&list, ' ');
            struct endpoint to = {.port = 443};
            assert_true(address_parse(text, &to.address));
            struct guard_verdict verdict = guard_judge(&(struct guard){0}, &to);
            if (verdict.kind != kind || verdict.permitted != (kind == ADDRESS_PUBLIC))
                fail_msg("%.*s is of kind %d, not %zu", SLICE_ARG(text), verdict.kind, kind);
        }
}

static const struct policy *compile(const char *text)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    struct problem problem;
    policy_source_set_text(&source, "test.yaml", slice_of(text));
    const struct policy *policy = policy_compile(&source, &problem);
    if (!policy)
        fail_msg("%s", problem.text);
    return policy;
}

static void test_no_permit_covers_metadata_or_the_gateways_own_listeners(void **state UNUSED)
{
    AUTO_POLICY const struct policy *policy =
        compile("version: 1\nallow: [{url: a.test, addresses: [0.0.0.0/0, '::/0']}]\n");
    struct host host;
    struct address_permit permit;
    assert_true(host_parse(SLICE("a.test"), &host));
    name_permit(policy->top, &host, &permit);
    const struct endpoint listeners[] = {endpoint("10.0.0.1", 3128), endpoint("::", 9901)};
    const struct guard guard = {&permit, listeners, COUNT_OF(listeners)};
    static const struct {
        const char *address;
        uint16_t port;
        bool permitted;
    } cases[] = {
        {"10.0.0.1", 3129, true},  {"10.0.0.2", 3128, true},
        {"169.254.0.1", 80, true}, {"::1", 80, true},
        {"10.0.0.1", 3128},        {"0.0.0.0", 3128},
        {"127.9.9.9", 9901},       {"::1", 9901},
        {"169.254.169.254", 80},   {"64:ff9b::a9fe:a9fe", 80},
        {"fd00:ec2::254", 80},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct endpoint to = endpoint(cases[i].address, cases[i].port);
        assert_int_equal(guard_judge(&guard, &to).permitted, cases[i].permitted);
    }
    assert_true(guard_wildcard_listener(&guard, 9901));
    assert_false(guard_wildcard_listener(&guard, 3128));
}

static void test_a_refusal_says_what_would_permit_it(void **state UNUSED)
{
    AUTO_BUF struct buf reason = {0}, hint = {0};
    struct host host;
    assert_true(host_parse(SLICE("a.test"), &host));
    struct endpoint to = endpoint("10.1.2.3", 443);
    guard_explain(&host, &to, ADDRESS_PRIVATE, &reason, &hint);
    assert_string_equal(buf_text(&reason),
                        "a.test resolves to 10.1.2.3, which is a private address");
    assert_non_null(strstr(buf_text(&hint), "addresses: [\"10.1.2.3/32\"]"));
    buf_free(&hint);
    guard_explain(&host, &to, ADDRESS_METADATA, &reason, &hint);
    assert_string_equal(buf_text(&hint), "no rule can permit this address");
}

static void test_what_means_this_machine_is_not_left_to_a_parent(void **state UNUSED)
{
    const struct parent_proxy_spec parent = {0};
    const struct policy company = {.gateway.upstream.proxy = &parent};
    const struct policy remote = {.gateway.upstream.proxy = &parent, .forwards = true};
    static const struct {
        const char *host;
        bool carried;
    } cases[] = {{"a.test", true},
                 {"10.0.0.1", true},
                 {"host.internal"},
                 {"localhost"},
                 {"a.localhost"},
                 {"metadata.google.internal"},
                 {"127.0.0.1"},
                 {"169.254.169.254"},
                 {"100.100.100.200"},
                 {"0.0.0.0"},
                 {"[::1]"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host host;
        assert_true(host_parse(slice_of(cases[i].host), &host));
        assert_int_equal(parent_carries(&company, &host), cases[i].carried);
        assert_true(parent_carries(&remote, &host));
    }
}

static void test_a_parents_answer_is_read_at_every_split(void **state UNUSED)
{
    const struct slice answer =
        SLICE("HTTP/1.1 100\r\n\r\nHTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nSSH");
    unsigned status;
    for (size_t len = 0; len <= answer.len; len++) {
        struct slice input = slice_first(answer, len);
        bool whole = len >= answer.len - 3;
        assert_int_equal(parent_take_answer(&input, &status),
                         whole ? PARENT_ANSWERED : PARENT_INCOMPLETE);
        if (whole)
            assert_true(status == 200 && slice_starts(SLICE("SSH"), input));
    }
    assert_int_equal(parent_take_answer(&SLICE("no\r\n\r\n"), &status), PARENT_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_addresses_are_classified_up_to_the_edges_of_their_ranges),
        cmocka_unit_test(test_no_permit_covers_metadata_or_the_gateways_own_listeners),
        cmocka_unit_test(test_a_refusal_says_what_would_permit_it),
        cmocka_unit_test(test_what_means_this_machine_is_not_left_to_a_parent),
        cmocka_unit_test(test_a_parents_answer_is_read_at_every_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
