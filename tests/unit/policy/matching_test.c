#include "verdicts.h"

static void hosts_ignore_case_and_a_final_dot(UNUSED void **state)
{
    EXPECT("allow: '*.a.test'\ndeny: X.a.test.", {"https://Y.A.TEST./", "allow"},
           {"https://x.a.test./", "denied"}, {"https://ba.test/", "not_allowed"},
           {"https://a.test/", "not_allowed"}, {"https://z.y.a.test/", "not_allowed"},
           {"https://y.a.test.evil.test/", "not_allowed"});
}

static void host_wildcards_count_labels(UNUSED void **state)
{
    EXPECT("allow: [ec2.*.aws.test, '**.b.test']", {"https://ec2.r1.aws.test/", "allow"},
           {"https://ec2.a.b.aws.test/", "not_allowed"}, {"https://ec2.aws.test/", "not_allowed"},
           {"https://x.b.test/", "allow"}, {"https://x.y.z.b.test/", "allow"},
           {"https://b.test/", "not_allowed"});
}

static void the_port_is_the_schemes_unless_given(UNUSED void **state)
{
    EXPECT("allow: [a.test, 'http://b.test', 'c.test:8443', 'wss://d.test', 'ws://e.test']",
           {"https://a.test:443/", "allow"}, {"http://a.test/", "not_allowed"},
           {"http://a.test:443/", "not_allowed"}, {"https://a.test:8443/", "not_allowed"},
           {"http://b.test/", "allow"}, {"https://b.test/", "not_allowed"},
           {"https://c.test:8443/", "allow"}, {"https://c.test/", "not_allowed"},
           {"https://d.test/", "allow"}, {"http://e.test/", "allow"});
}

static void no_wildcard_allows_an_address_or_the_hosts_loopback(UNUSED void **state)
{
    EXPECT("allow: ['https://**', 'http://*.internal', 'https://[2001:DB8::1]', '10.0.0.1', '::2']",
           {"https://any.test/", "allow"}, {"https://single/", "allow"},
           {"http://any.test/", "not_allowed"}, {"https://192.0.2.1/", "not_allowed"},
           {"https://host.internal/", "not_allowed"}, {"http://host.internal/", "not_allowed"},
           {"http://other.internal/", "allow"}, {"https://[2001:db8:0::1]/", "allow"},
           {"https://[::ffff:10.0.0.1]/", "allow"}, {"https://[::2]/", "allow"});
    EXPECT("allow: [10.0.0.1]\ndeny: ['DELETE https://**', '*.*.*.test']",
           {"DELETE https://10.0.0.1/", "denied"}, {"https://10.0.0.1/", "allow"});
}

static void one_port_of_the_hosts_loopback_is_granted(UNUSED void **state)
{
    EXPECT("allow: host.internal:8080", {"http://host.internal:8080/", "allow"},
           {"https://host.internal:8080/", "allow"}, {"http://host.internal:8081/", "not_allowed"},
           {"tcp://host.internal:8080", "not_allowed"});
}

static void a_path_matches_by_segment(UNUSED void **state)
{
    EXPECT("allow: [a.test/pub/**, a.test/r/*/x, a.test/**/*.whl, a.test/exact, 'a.test/s\\*']",
           {"https://a.test/pub/a", "allow"}, {"https://a.test/pub", "allow"},
           {"https://a.test/pub/", "allow"}, {"https://a.test/pub/a/b?q=/..", "allow"},
           {"https://a.test/public", "not_allowed"}, {"https://a.test/pub/../b", "ambiguous_path"},
           {"https://a.test/r/1/x", "allow"}, {"https://a.test/r/1/2/x", "not_allowed"},
           {"https://a.test/r//x", "not_allowed"}, {"https://a.test/p.whl", "allow"},
           {"https://a.test/d/e/p.whl", "allow"}, {"https://a.test/p.whl/x", "not_allowed"},
           {"https://a.test/exact?q", "allow"}, {"https://a.test/exact/", "not_allowed"},
           {"https://a.test/s*", "allow"}, {"https://a.test/sx", "not_allowed"});
}

static void a_lone_slash_is_the_root_in_an_allow_and_everything_in_a_deny(UNUSED void **state)
{
    EXPECT("allow: [a.test/, b.test]\ndeny: b.test/", {"https://a.test/", "allow"},
           {"https://a.test/x", "not_allowed"}, {"https://b.test/x", "denied"});
}

static void an_allow_decodes_only_unreserved_characters(UNUSED void **state)
{
    EXPECT("allow: [a.test/*, a.test/pub/x, b.test/@s%2fp, b.test/caf\xc3\xa9]",
           {"https://a.test/@scope%2fpkg", "allow"}, {"https://a.test/@scope/pkg", "not_allowed"},
           {"https://a.test/%70ub/%78", "allow"}, {"https://a.test/PUB/x", "not_allowed"},
           {"https://a.test//pub/x", "not_allowed"}, {"https://a.test/pub;v/x", "not_allowed"},
           {"https://b.test/@s%2Fp", "allow"}, {"https://b.test/@s/p", "not_allowed"},
           {"https://b.test/%40s%2fp", "not_allowed"}, {"https://b.test/caf%C3%A9", "allow"});
}

static void a_deny_matches_whatever_an_origin_might_read(UNUSED void **state)
{
    EXPECT("allow: a.test\ndeny: [a.test/admin/x, a.test/r/*/key, a.test/@s%2fp, a.test/dir/]",
           {"https://a.test/ADMIN/X", "denied"}, {"https://a.test//admin//x", "denied"},
           {"https://a.test/admin/x/", "denied"}, {"https://a.test/admin%2Fx", "denied"},
           {"https://a.test/admin\\x", "denied"}, {"https://a.test/admin%5cx", "denied"},
           {"https://a.test/admin;v=1/x;y", "denied"}, {"https://a.test/%61dmin/x", "denied"},
           {"https://a.test/admin%252fx", "denied"}, {"https://a.test/admin/x%00.png", "denied"},
           {"https://a.test/admin/x%3Fy", "denied"}, {"https://a.test/;/admin/x", "denied"},
           {"https://a.test/admin;a%2fb/x", "denied"}, {"https://a.test/admin%3ba%2fx", "denied"},
           {"https://a.test/r/a%2fb/key", "denied"}, {"https://a.test/r/a%2fb\\key", "denied"},
           {"https://a.test/@s/p", "denied"}, {"https://a.test/%40s%2fp", "denied"},
           {"https://a.test/dir", "denied"}, {"https://a.test/admin/xy", "allow"},
           {"https://a.test/admin", "allow"}, {"https://a.test/100%25", "allow"});
}

static void a_deny_with_no_scheme_covers_all_schemes_and_ports(UNUSED void **state)
{
    EXPECT("allow: ['http://*.test:81', 'https://*.test', 'tcp://*.test:22']\n"
           "deny: [a.test, 'https://b.test', 'c.test:81', 'tcp://d.test', 'tls://e.test']",
           {"http://a.test:81/", "denied"}, {"tcp://a.test:22", "denied"},
           {"https://b.test/", "denied"}, {"http://b.test:81/", "allow"},
           {"tcp://b.test:22", "allow"}, {"http://c.test:81/", "denied"},
           {"https://c.test/", "allow"}, {"https://d.test/", "denied"},
           {"https://e.test/", "denied"});
}

static void a_dot_segment_passes_only_where_no_path_matters(UNUSED void **state)
{
    EXPECT(
        "allow: [a.test, b.test, c.test/p/**, d.test, {url: d.test/v1/**, rate: 1/s}]\n"
        "deny: [POST b.test/admin, DELETE a.test]",
        {"https://a.test/x/../y", "allow"}, {"https://b.test/x/../y", "ambiguous_path"},
        {"https://d.test/x/../v1/y", "ambiguous_path"}, {"https://e.test/..", "not_allowed"},
        {"https://c.test/p/./x", "ambiguous_path"}, {"https://c.test/p/%2e%2E/x", "ambiguous_path"},
        {"https://c.test/p/..%2fx", "ambiguous_path"}, {"https://c.test/p/..\\x", "ambiguous_path"},
        {"https://c.test/p/..;/x", "ambiguous_path"}, {"https://c.test/p/..", "ambiguous_path"},
        {"https://c.test/p/%252e%252e/x", "ambiguous_path"},
        {"https://c.test/p/..%00", "ambiguous_path"}, {"https://c.test/p/.git/a..b/...", "allow"});
}

static void an_override_is_judged_as_the_method_too(UNUSED void **state)
{
    EXPECT("allow: ['get, Post a.test', PUT a.test/p, b.test, '* c.test']\ndeny: DELETE b.test",
           {"POST https://a.test/", "allow"}, {"HEAD https://a.test/", "not_allowed"},
           {"get https://a.test/", "not_allowed"}, {"delete https://b.test/", "denied"},
           {"POST https://a.test/\nX-HTTP-Method-Override: PUT", "not_allowed"},
           {"POST https://a.test/p\nX-HTTP-Method-Override: put", "allow"},
           {"PATCH https://a.test/\nX-HTTP-Method-Override: GET", "not_allowed"},
           {"POST https://b.test/\nx-http-method: delete", "denied"},
           {"POST https://b.test/\nX_Method_Override: GET, DELETE", "denied"},
           {"POST https://c.test/\nX-HTTP-Method: A,B,C,a,", "allow"},
           {"POST https://c.test/\nX-HTTP-Method: A,B,C,D", "method_refused"});
}

static void a_required_parameter_must_match_every_time(UNUSED void **state)
{
    EXPECT("allow: [{url: a.test, query: {org: [acme, 'x y*', 'a;b', '\\*'], v: '*'}}, b.test]\n"
           "deny: {url: b.test, query: {op: drop}}",
           {"https://a.test/?org=acme&v=1", "allow"}, {"https://a.test/?v&o%72g=x+y%21", "allow"},
           {"https://a.test/?org=a;b&v=", "allow"}, {"https://a.test/?org=*&v", "allow"},
           {"https://a.test/?org=acme", "not_allowed"},
           {"https://a.test/?org=ACME&v", "not_allowed"},
           {"https://a.test/?ORG=acme&v", "not_allowed"},
           {"https://a.test/?org=acme&v&org=evil", "not_allowed"},
           {"https://a.test/?org=acme&v&ORG=evil", "not_allowed"},
           {"https://a.test/?org=acme&v=1;org=evil", "not_allowed"},
           {"https://b.test/?op=keep&OP=Dr%6fp", "denied"}, {"https://b.test/?op=drop;x", "denied"},
           {"https://b.test/?x;op=drop", "denied"}, {"https://b.test/?op=drops%", "allow"});
}

static void a_required_header_must_match_every_time(UNUSED void **state)
{
    EXPECT("allow: [{url: a.test, headers: {X-Org: acme-*}}, b.test]\n"
           "deny: {url: b.test, headers: {x-debug: 'on'}}",
           {"https://a.test/\nx-org: acme-1", "allow"}, {"https://a.test/", "not_allowed"},
           {"https://a.test/\nx_org: acme-1", "not_allowed"},
           {"https://a.test/\nX-Org: acme-1\nX_Org: evil", "not_allowed"},
           {"https://b.test/\nX_Debug: off, ON", "denied"},
           {"https://b.test/\nX-Debug: no", "allow"});
}

static void a_git_rule_allows_what_git_asks_for(UNUSED void **state)
{
    EXPECT("allow: [{url: g.test/o/r, git: }, {url: g.test/o/w.git/, git: {push: refs/heads/a}}]",
           {"https://g.test/o/r/info/refs?service=git-upload-pack", "allow"},
           {"https://g.test/o/r.git/info/refs?service=git-upload-pack", "allow"},
           {"POST https://g.test/o/r/git-upload-pack", "allow"},
           {"POST https://g.test/o/r.git/git-upload-pack", "allow"},
           {"POST https://g.test/o/r.git/info/lfs/objects/batch", "allow"},
           {"https://g.test/o/r.git/info/lfs/objects/abc", "allow"},
           {"https://g.test/o/r/objects/ab/cdef", "allow"},
           {"https://g.test/o/r/info/refs?service=git-receive-pack", "git_refused"},
           {"POST https://g.test/o/r.git/git-receive-pack", "git_refused"},
           {"PUT https://g.test/o/r.git/info/lfs/objects/abc", "git_refused"},
           {"DELETE https://g.test/o/r/HEAD", "not_allowed"},
           {"https://g.test/o/r/settings", "not_allowed"},
           {"POST https://g.test/o/r2/git-upload-pack", "not_allowed"},
           {"POST https://g.test/o/w/git-receive-pack", "allow"},
           {"https://g.test/o/w.git/info/refs?service=git-receive-pack", "allow"});
    EXPECT("allow: [g.test, {url: g.test/o/r, git: read}]",
           {"POST https://g.test/O/R.GIT//git-receive-pack/", "git_refused"},
           {"POST https://g.test/o/r/.git/git-receive-pack", "git_refused"},
           {"POST https://g.test/o/other/git-receive-pack", "allow"},
           {"POST https://g.test/o/r/issues", "allow"});
}

static void a_repository_is_the_same_with_and_without_its_suffix(UNUSED void **state)
{
    EXPECT("allow: g.test\ndeny: [g.test/o/a/**, g.test/o/b.git/**, g.test/p/*.git/**, "
           "g.test/q/.git/**]",
           {"POST https://g.test/o/a.git/git-upload-pack", "denied"},
           {"POST https://g.test/o/a%2eGIT%2fgit-upload-pack", "denied"},
           {"POST https://g.test/o/b/git-upload-pack", "denied"},
           {"https://g.test/p/x.git/HEAD", "denied"}, {"https://g.test/p/x/y", "allow"},
           {"https://g.test/q/.git/config", "denied"}, {"https://g.test/q/config", "allow"},
           {"https://g.test/o/a.github/x", "allow"}, {"https://g.test/o/..git/x", "allow"});
    EXPECT("allow: [g.test, {url: g.test/o/r.git/**, git: read}]",
           {"POST https://g.test/o/r.git/git-receive-pack", "git_refused"},
           {"POST https://g.test/o/r/git-receive-pack", "git_refused"});
    EXPECT("allow: g.test/o/a/**", {"https://g.test/o/a.git/HEAD", "not_allowed"});
}

static void a_deny_of_a_repository_shuts_it_to_a_git_rule(UNUSED void **state)
{
    EXPECT(
        "allow: {url: g.test/o/*, git: read}\ndeny: [g.test/o/a, g.test/o/b.git, POST g.test/o/c]",
        {"POST https://g.test/o/a/git-upload-pack", "denied"},
        {"https://g.test/o/A.git/info/refs", "denied"},
        {"POST https://g.test/o/b/git-upload-pack", "denied"},
        {"POST https://g.test/o/c/git-upload-pack", "allow"});
}

static void expect_long_path(const struct policy *policy, const char *start, size_t len,
                             const char *outcome)
{
    AUTO_BUF struct buf url = {0};
    buf_printf(&url, "https://a.test%s%0*d", start, (int)(len - strlen(start)), 0);
    expect_in(policy->top, &(struct expectation){buf_text(&url), outcome}, 1);
}

static void long_paths_are_judged_within_bounds(UNUSED void **state)
{
    AUTO_POLICY const struct policy *policy = policy_of("allow: a.test/p/**");
    expect_long_path(policy, "/p/", JUDGE_MAX_PATH_BYTES, "allow");
    expect_long_path(policy, "/p/", JUDGE_MAX_PATH_BYTES + 1, "url_too_long");
    expect_long_path(policy, "/p/a%2fb%2541", JUDGE_MAX_PATH_BYTES, "allow");
    expect_long_path(policy, "/p/a%2fb\\c%5cd%2541%00;", 2000, "allow");
    expect_long_path(policy, "/p/a%2fb\\c%5cd%2541%00;", 2100, "ambiguous_path");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_ignore_case_and_a_final_dot),
        cmocka_unit_test(host_wildcards_count_labels),
        cmocka_unit_test(the_port_is_the_schemes_unless_given),
        cmocka_unit_test(no_wildcard_allows_an_address_or_the_hosts_loopback),
        cmocka_unit_test(one_port_of_the_hosts_loopback_is_granted),
        cmocka_unit_test(a_path_matches_by_segment),
        cmocka_unit_test(a_lone_slash_is_the_root_in_an_allow_and_everything_in_a_deny),
        cmocka_unit_test(an_allow_decodes_only_unreserved_characters),
        cmocka_unit_test(a_deny_matches_whatever_an_origin_might_read),
        cmocka_unit_test(a_deny_with_no_scheme_covers_all_schemes_and_ports),
        cmocka_unit_test(a_dot_segment_passes_only_where_no_path_matters),
        cmocka_unit_test(an_override_is_judged_as_the_method_too),
        cmocka_unit_test(a_required_parameter_must_match_every_time),
        cmocka_unit_test(a_required_header_must_match_every_time),
        cmocka_unit_test(a_git_rule_allows_what_git_asks_for),
        cmocka_unit_test(a_repository_is_the_same_with_and_without_its_suffix),
        cmocka_unit_test(a_deny_of_a_repository_shuts_it_to_a_git_rule),
        cmocka_unit_test(long_paths_are_judged_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
