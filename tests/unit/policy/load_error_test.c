#include "verdicts.h"

#define SECRETS "\nsecrets: {k: {env: K}}"
#define INJECT "inject: {headers: {x-key: '${k}'}}"

#define EXPECT_ERRORS(...)                                                                         \
    do {                                                                                           \
        static const char *const cases_[][2] = {__VA_ARGS__};                                      \
        for (size_t i = 0; i < COUNT_OF(cases_); i++)                                              \
            expect_load_error(cases_[i][0], cases_[i][1]);                                         \
    } while (0)

static void yaml_mistakes_name_the_place_and_the_fix(UNUSED void **state)
{
    EXPECT_ERRORS(
        {"allow:\n\t- a.test", "p.yaml:2:1: YAML does not allow a tab"},
        {"allow:\n  - *.a.test", "p.yaml:2:5: YAML reads a leading * as an alias"},
        {"allow: [**.a.test]", "put the value in quotes"}, {"```yaml", "Markdown fence"},
        {"allow:\xc2\xa0x.test\ndeny: y.test", "p.yaml:1:7: this is a no-break"},
        {"allow: *nothing", "no anchor &nothing"}, {"allow: &a [*a]", "no anchor &a"},
        {"allow:\n  - !a.test", "leading ! as a tag"},
        {"allow: [a.test\ndeny: b: c", "close the bracket opened on line 1"},
        {"allow: \"a.test", "close the quote"}, {"allow:\n  - a.test\n deny: x", "p.yaml:3:2: "},
        {"allow: a.test\nallow: b.test", "p.yaml:2:1: the key 'allow' is repeated"},
        {"# x\n# caf\xe9 x", "p.yaml:2:7: this is not plain text"}, {"allow: \"a\\0.test\"", "NUL"},
        {"[a]: b", "a key must be text"}, {"<<: x", "merges mappings only"},
        {"allow: a.test\n---", "a second YAML document"});
}

static void an_unknown_key_gets_the_nearest_spelling(UNUSED void **state)
{
    EXPECT_ERRORS({"alow: a.test", "p.yaml:1:1: unknown key 'alow'; did you mean 'allow'?"},
                  {"allow:\n- url: a.test\n  method: GET",
                   "p.yaml:3:3: unknown key 'method'; did you mean 'methods'?"},
                  {"gateway: {lisetn: {}}", "did you mean 'listen'?"},
                  {"gateway: {Workers: 1}", "did you mean 'workers'?"},
                  {"gateway: {ca: {zzzzzzzz: 1}}", "use one of: cert, key, also_trust"},
                  {"deny: {url: a.test, rate: 1/s}", "unknown key 'rate'"},
                  {"policies: {ci: {secrets: {}}}", "unknown key 'secrets'"},
                  {"allow: pipy", "did you mean 'pypi'?"});
}

static void the_version_is_required(UNUSED void **state)
{
    static const char *const texts[] = {"", "allow: a.test", "- a.test", "version: 2",
                                        "version: x"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct problem problem;
        assert_null(try_policy(slice_of(texts[i]), &problem));
        expect_holds(slice_of(problem.text), "p.yaml:1:");
        expect_holds(slice_of(problem.text), "'version: 1'");
    }
}

static void ambiguous_rules_are_refused(UNUSED void **state)
{
    EXPECT_ERRORS(
        {"allow: a.test/x?y=1", "query: {name: value}"},
        {"allow: b\xc3\xbc"
         "cher.test",
         "xn--"},
        {"allow: .a.test", "\"**.a.test\""}, {"allow: a*.test", "one whole label"},
        {"allow: a.**.test", "only come first"}, {"allow: '*'", "https://**"},
        {"deny: 10.0.*.*", "matches no IP address"}, {"deny: 10.0.0.0/8", "not a range"},
        {"allow: a..test", "is not a host"}, {"allow: 0x7f.1", "is not a host"},
        {"allow: a.test:0", "1 to 65535"}, {"allow: a.test:65536", "1 to 65535"},
        {"allow: ftp://a.test", "tcp://HOST:PORT"}, {"allow: tcp://a.test", "no usual port"},
        {"allow: a.test/x**", "stands alone"}, {"allow: a.test/a/../b", "'..' segment"},
        {"allow: a.test b.test", "rule of its own"}, {"allow: a.test/a b", "%20"},
        {"allow: GET pypi", "a preset stands alone"},
        {"allow: [GET,HEAD a.test]", "whole rule in quotes"}, {"allow: localhost", "host.internal"},
        {"deny: ANY a.test", "name none"}, {"allow: CONNECT a.test", "tcp://"},
        {"allow: ['']", "empty"}, {"allow: {url: GET a.test, methods: POST}", "keep one"},
        {"allow: {url: a.test, methods: []}", "no method is named"},
        {"allow: {url: a.test, models: }", "has no value"},
        {"allow: {url: [a.test]}", "expected a single value"},
        {"allow: {url: pypi}", "write preset:"}, {"allow: {rate: 1/s}", "no destination"},
        {"allow: {url: a.test, preset: pypi}", "split this one"},
        {"allow: {url: a.test, secret: k}", "only a preset"},
        {"allow: {preset: pypi, budget: {}}", "whole sandbox"},
        {"allow: {url: a.test, query: {a: }}", "needs a value"},
        {"allow: {url: a.test, query: {a: {b: c}}}", "a value or a list"},
        {"allow: {url: a.test, query: a}", "expected a mapping"},
        {"allow: {url: a.test, headers: {Host: x}}", "other than Host"},
        {"allow: {url: a.test, headers: {a: '${k}'}}", "under 'inject'"},
        {"allow: {url: a.test, addresses: x}", "10.0.0.0/8"},
        {"allow: {url: a.test, websocket: maybe}", "true or false"},
        {"allow: {url: a.test, rate: fast}", "60/min"}, {"policies: {'a b': {}}", "rename it"});
}

static void a_rule_that_would_match_nothing_is_refused(UNUSED void **state)
{
    EXPECT_ERRORS(
        {"deny:\n  -a.test", "a space after the dash"},
        {"deny:\n- github\n  a.test", "rule of its own"},
        {"deny: https://10.0.0.0/8", "not a range"}, {"deny: a.test/${ORG}/**", "no ${variable}"},
        {"deny: a.test/x\u200b", "invisible"}, {"deny: a.test/x\u00a0", "invisible"},
        {"deny: \u201ca.test\u201d", "curly quote"}, {"deny: DELETE /x", "** for every host"},
        {"allow: {url: g.test/r.git/*, git: read}", "end it at its name"},
        {"allow: {url: g.test/r/git-receive-pack, git: read}", "end it at its name"});
}

static void a_guess_at_the_syntax_gets_the_right_form(UNUSED void **state)
{
    EXPECT_ERRORS({"allow: {url: a.test, path: /x}", "part of 'url'"},
                  {"allow: {openai: {rate: 1/s}}", "'preset: '"},
                  {"allow: {a.test: {rate: 1/s}}", "'url: '"},
                  {"allow: {GET: a.test}", "write GET and then the URL"},
                  {"allow: {preset: github, methods: POST}", "'write: true'"},
                  {"allow: cargo", "did you mean 'crates'?"},
                  {"rules: []", "The choices are: version, allow"},
                  {"allow: [a.test]\ndeny", "p.yaml:2:1: this is neither"},
                  {"allow:\r  - a.test\n\t\n", "does not allow a tab"});
}

static void a_key_is_cut_short_wherever_it_is_pasted(UNUSED void **state)
{
    static const char *const keys[] = {"sk-made-up-4f9Qz7Lm2Xw8", "madeUPmadeUPmadeUPmade"};
    static const char *const places[][2] = {{"allow: ", ""},
                                            {"allow: K=", ".x"},
                                            {"", ": x"},
                                            {"secrets: {k: {", "}}"},
                                            {"allow: {url: a.test, meter: ", "}"},
                                            {"allow: {url: a.test, inject: {swap: ", "}}"}};
    for (size_t i = 0; i < COUNT_OF(places) * COUNT_OF(keys); i++) {
        AUTO_BUF struct buf text = {0};
        struct problem problem;
        const char *key = keys[i % COUNT_OF(keys)], *const *place = places[i / COUNT_OF(keys)];
        buf_printf(&text, "version: 1\n%s%s%s", place[0], key, place[1]);
        assert_null(try_policy(buf_slice(&text), &problem));
        expect_holds(slice_of(problem.text), "p.yaml:2:");
        assert_null(strstr(problem.text, key + 10));
    }
    EXPECT_ERRORS({"gateway: {client_certificate_file: x}", "'client_certificate_file'"});
}

static void a_pasted_secret_is_not_repeated(UNUSED void **state)
{
    static const char *const texts[] = {
        "allow: https://u:hunter2@a.test/",
        "allow: a.test/?key=hunter2",
        "allow: {preset: openai, secret: hunter2}",
        "secrets: {k: hunter2}",
        "allow: {preset: npm, registry: 'https://u:hunter2@a.test'}",
        "gateway: {store: 'redis://:hunter2@a.test'}",
        "gateway: {store: {url: 'redis://a.test', password: hunter2}}",
        "gateway: {upstream: {proxy: 'http://u:hunter2@a.test'}}",
        "routes: {from: 'http://a.test', to: 'https://u:hunter2@b.test'}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        AUTO_BUF struct buf text = {0};
        struct problem problem;
        buf_printf(&text, "version: 1\n%s", texts[i]);
        assert_null(try_policy(buf_slice(&text), &problem));
        expect_holds(slice_of(problem.text), "p.yaml:2:");
        assert_null(strstr(problem.text, "hunter2"));
    }
}

static void injection_needs_tls_and_a_host(UNUSED void **state)
{
    EXPECT_ERRORS({"allow: {url: 'http://a.test', " INJECT "}" SECRETS, "'plaintext: true'"},
                  {"allow: {url: 'host.internal:81', " INJECT "}" SECRETS, "'plaintext: true'"},
                  {"allow: {url: 'https://**/x', " INJECT "}" SECRETS, "cannot inject"});
    policy_release(policy_of("allow: {url: 'http://a.test', plaintext: yes, " INJECT "}" SECRETS));
}

static void a_tunnel_may_not_get_round_another_rule(UNUSED void **state)
{
    EXPECT_ERRORS(
        {"allow: tls://a.test/x", "no path or method"},
        {"allow: GET tcp://a.test:1", "no path or method"},
        {"allow: {url: 'tls://a.test', rate: 1/s}", "only 'url' and 'addresses'"},
        {"allow: tls://a.test\ndeny: https://a.test/x",
         "get round the deny 'https://a.test/x' (p.yaml:2:7)"},
        {"allow: tls://a.test\ndeny: DELETE https://**", "get round the deny"},
        {"allow: tcp://a.test:22\ndeny: a.test/x", "put https:// before it"},
        {"allow: ['tls://*.a.test', {url: x.*.test, rate: 1/s}]", "get round the restriction"},
        {"allow: ['tcp://**.test:443', {url: x.y.test/v, " INJECT "}]" SECRETS, "the injection"},
        {"deny: a.test/x\npolicies: {ci: {allow: 'tls://a.test'}}", "get round the deny"});
    policy_release(
        policy_of("allow: ['tcp://a.test:22', 'tls://*.b.test/', 'tls://c.test', c.test/x,\n"
                  "  {url: a.test, " INJECT "}]\n"
                  "deny: ['https://a.test/x', b.test/x, x.y.b.test/x, x.b.test, x.c.test/x,\n"
                  "  'http://x.b.test/x']" SECRETS));
}

static void routes_are_checked(UNUSED void **state)
{
    EXPECT_ERRORS({"routes: {from: 'http://a.test'}", "'to' is missing"},
                  {"routes: {from: 'tcp://a.test:1', to: 'https://b.test'}", "http:// or https://"},
                  {"routes: {from: 'http://a.test/*/x', to: 'https://b.test'}", "only wildcard"},
                  {"routes: {from: 'http://yett.internal', to: 'https://b.test'}", "own page"});
}

static void a_listener_beyond_loopback_needs_an_identity(UNUSED void **state)
{
    EXPECT_ERRORS(
        {"gateway: {listen: {proxy: '0.0.0.0:3128'}}", "open proxy"},
        {"gateway: {listen: {proxy: ['[::1]:1', {address: '[::]:1'}]}}", "open proxy"},
        {"gateway: {listen: {transparent: '10.0.0.1:1'}, identity: {sources: []}}", "open proxy"},
        {"gateway: {listen: {dns: '10.0.0.1:53'}}", "open proxy"});
    policy_release(policy_of("gateway: {listen: {proxy: '127.0.0.2:1', admin: '0.0.0.0:2'}}"));
}

static void gateway_settings_are_checked(UNUSED void **state)
{
    EXPECT_ERRORS(
        {"gateway: {listen: {proxy: ':3128'}}", "an IP address and a port"},
        {"gateway: {listen: {proxy: {address: 1, client_ca: c}}}", "need TLS"},
        {"gateway: {listen: {dns: [1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17]}}", "more than 16"},
        {"gateway: {listen: {control: {users: u}}}", "'path' is missing"},
        {"gateway: {ca: {cert: c}}", "come together"}, {"gateway: {workers: 0}", "1 to 256"},
        {"gateway: {workers: 1.5}", "whole number"},
        {"gateway: {timeouts: {idle: 0s}}", "above zero"},
        {"gateway: {identity: {sources: {range: 10.0.0.0/8, policy: cj}}}\npolicies: {ci: }",
         "did you mean 'ci'?"},
        {"gateway: {identity: {certificates: {name: n, policy: ci}}}", "none is defined"},
        {"gateway: {identity: {sources: {range: x}}}", "one range"},
        {"gateway: {identity: {tokens: {}}}", "'keys' is missing"},
        {"gateway: {store: 'http://a.test'}", "redis://"},
        {"gateway: {audit: {on_error: ignore}}", "deny, allow"},
        {"gateway: {dns: fixed}", "come together"}, {"gateway: {dns: {address: x}}", "IP address"},
        {"gateway: {dns: {range: 'fd00::/64'}}", "IPv4 range"},
        {"gateway: {upstream: {proxy: 'socks5://a.test'}}", "http://HOST:PORT"},
        {"gateway: {upstream: {proxy: {url: 'http://a.test', password: {env: P}}}}",
         "needs a 'user'"},
        {"gateway: {upstream: {proxy: {url: 'http://a.test', bypass: .x.test}}}", "**.x.test"},
        {"gateway: {upstream: {resolvers: dns.test}}", "IP address"},
        {"gateway: {upstream: {hosts: {'*.test': 10.0.0.1}}}", "no wildcard"},
        {"gateway: {upstream: {hosts: {a.test: }}}", "no address"},
        {"gateway: {upstream: {client_certificates: {host: a.test}}}", "'cert' is missing"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(yaml_mistakes_name_the_place_and_the_fix),
        cmocka_unit_test(an_unknown_key_gets_the_nearest_spelling),
        cmocka_unit_test(the_version_is_required),
        cmocka_unit_test(ambiguous_rules_are_refused),
        cmocka_unit_test(a_rule_that_would_match_nothing_is_refused),
        cmocka_unit_test(a_guess_at_the_syntax_gets_the_right_form),
        cmocka_unit_test(a_key_is_cut_short_wherever_it_is_pasted),
        cmocka_unit_test(a_pasted_secret_is_not_repeated),
        cmocka_unit_test(injection_needs_tls_and_a_host),
        cmocka_unit_test(a_tunnel_may_not_get_round_another_rule),
        cmocka_unit_test(routes_are_checked),
        cmocka_unit_test(a_listener_beyond_loopback_needs_an_identity),
        cmocka_unit_test(gateway_settings_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
