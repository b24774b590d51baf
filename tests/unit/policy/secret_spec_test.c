#include "unit.h"

#include "policy/policy.h"
#include "policy/spec/inject.h"

#define VAULT "backends: {vault: {address: 'https://v.test/'}}\n"
#define SECRET(source) VAULT "secrets: {k: " source "}"
#define INJECT(text) "secrets: {k: {env: K}}\nallow: [{url: a.test, inject: " text "}]"
#define BACKEND(text) "backends: {" text "}"
#define APP "app_id: 1, private_key: {file: p}"

static const struct policy *try_policy(const char *text, struct problem *problem)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    AUTO_BUF struct buf whole = {0};
    buf_printf(&whole, "version: 1\n%s\n", text);
    policy_source_set_text(&source, "p.yaml", buf_slice(&whole));
    return policy_compile(&source, problem);
}

static const struct policy *good_policy(const char *text)
{
    struct problem problem;
    const struct policy *policy = try_policy(text, &problem);
    if (!policy)
        fail_msg("%s: %s", text, problem.text);
    return policy;
}

static const char *const mistakes[][2] = {
    {SECRET("hidden-key"), "never its value"},
    {SECRET("{env: hidden-key}"), "name of a variable"},
    {SECRET("{env: ghp_hidden0123456789abcdef}"), "looks like the key"},
    {SECRET("{enf: K}"), "env"},
    {SECRET("{env: K, file: f}"), "one source"},
    {SECRET("{env: K, refesh: 1m}"), "refresh"},
    {SECRET("{env: K, refresh: 1ms}"), "at least"},
    {SECRET("{env: K, refresh: 1m, ttl: 1m}"), "longer than"},
    {SECRET("{env: K, placeholder: {env: K, prefix: 'a b'}}"), "prefix"},
    {SECRET("{env: K, placeholder: [A, 1B]}"), "name of a variable"},
    {SECRET("{env: K, hand_in: {env: K}}"), "only a lease"},
    {SECRET("{sts: role, hand_in: {env: K}}"), "only a lease"},
    {SECRET("{vault_lease: a/b, hand_in: {policies: ci}}"), "needs 'env' or 'file'"},
    {SECRET("{vault_lease: a/b, hand_in: {env: K, policies: ci}}"), "unknown policy 'ci'"},
    {SECRET("{vault_lease: a/b, hand_in: {env: K, policies: [ci, cj]}}") "\npolicies: {ci: {}}",
     "'cj'; did you mean 'ci'"},
    {SECRET("{vault_lease: a/b, hand_in: {file: ../etc/x}}"), "plain file name"},
    {SECRET("{vault_lease: a/b, hand_in: {env: {A: 'x${'}}}"), "field's name"},
    {SECRET("{command: pass show k}"), "no shell"},
    {SECRET("{command: [a, [b]]}"), "argument is text"},
    {SECRET("{vault: secret}"), "MOUNT/PATH"},
    {SECRET("{vault: a/b, version: 1, revision: 2}"), "for KV 2"},
    {SECRET("{vault: a/b, key: x, field: y}"), "twice"},
    {SECRET("{sts: role, duration: 1m}"), "15m to 12h"},
    {SECRET("{sts: role, policy: null}"), "'policy' is empty"},
    {SECRET("{gcp_secret: name}"), "add 'project'"},
    {SECRET("{oauth2: {url: 'http://a.test'}}"), "loopback only"},
    {SECRET("{oauth2: {url: 'https://a.test', client_id: a, client_secret: hidden}}"), "never its"},
    {SECRET("{github_app: {" APP "}}"), "installation_id"},
    {SECRET("{github_app: {" APP ", owner: o, repositories: []}}"), "is empty"},
    {SECRET("{aws_keys: a, secret_access_key: '${k}'}"), "stands above"},
    {SECRET("{aws_keys: a, secret_access_key: {sts: role}}"), "belongs to a sandbox"},
    {SECRET("{aws_keys: a, secret_access_key: {env: K, placeholder: K}}"), "gateway's own"},
    {SECRET("{aws_keys: {access_key_id: {aws_keys: {access_key_id: {aws_keys: {access_key_id: "
            "{aws_keys: {access_key_id: {aws_keys: a}}}}}}}}}"),
     "nest more"},
    {"secrets: {k: {vault: a/b}}", "no Vault is known"},
    {"secrets: {a.b: {env: K}}", "a secret's name"},
    {BACKEND("vault: {address: 'http://10.0.0.1'}"), "loopback only"},
    {BACKEND("vault: {address: 'https://v.test', token: {env: T}, approle: {role_id: r}}"),
     "one login"},
    {BACKEND("aws: {secret_access_key: {env: K}}"), "access_key_id"},
    {BACKEND("aws: {instance_role: {endpoint: nowhere}}"), "is a URL"},
    {BACKEND("azure: {}"), "azure"},
    {INJECT("{scrub: true}"), "needs headers"},
    {INJECT("{headers: {A: '${kk}'}}"), "'k'"},
    {"allow: [{url: a.test, inject: {swap: k}}]", "add it under 'secrets'"},
    {INJECT("{headers: {A: '${k'}}"), "expected ${NAME}"},
    {INJECT("{headers: {A: \"a\\nb\"}}"), "control character"},
    {INJECT("{headers: {'A B': x}}"), "legal header name"},
    {INJECT("{headers: {Host: x}}"), "belongs to the connection"},
    {INJECT("{headers: {A: x, a: y}}"), "twice"},
    {INJECT("{headers: {authorization: x}, basic: 'u:${k}'}"), "keep one"},
    {INJECT("{headers: {A: x}, swap_in: query}"), "add 'swap'"},
    {INJECT("{swap: k, swap_in: body}"), "body"},
    {INJECT("{swap: k, or_bearer: x}"), "one header"},
    {INJECT("{sigv4: {region: r}}"), "add 'secret'"},
    {INJECT("{sigv4: {access_key_id: a, secret_access_key: hidden}}"), "holds no key"},
};

static void test_mistakes_say_where_and_what_but_show_no_key(void **state UNUSED)
{
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct problem problem = {0};
        AUTO_POLICY const struct policy *policy = try_policy(mistakes[i][0], &problem);
        if (policy || !strstr(problem.text, mistakes[i][1]) || strstr(problem.text, "hidden") ||
            !slice_starts(slice_of(problem.text), SLICE("p.yaml:")))
            fail_msg("%s: \"%s\"", mistakes[i][0], problem.text);
    }
}

static void test_a_key_that_is_written_in_a_rule_draws_a_warning(void **state UNUSED)
{
    AUTO_POLICY const struct policy *pasted =
        good_policy(INJECT("{headers: {A: 'Bearer sk-Zq8vN3wTr7Kd0xYb5'}}"));
    AUTO_POLICY const struct policy *plain =
        good_policy(INJECT("{headers: {A: '${k}', V: 2023-06-01}}"));
    assert_true(slice_find(pasted->warnings, SLICE("not be scrubbed")) < pasted->warnings.len);
    assert_int_equal(plain->warnings.len, 0);
}

static bool same_key(const char *first, const char *second)
{
    AUTO_POLICY const struct policy *a = good_policy(first);
    AUTO_POLICY const struct policy *b = good_policy(second);
    return strcmp(a->secrets->named->key, b->secrets->named->key) == 0;
}

static void test_other_spellings_mean_the_same_source(void **state UNUSED)
{
    static const char *const pairs[][2] = {
        {SECRET("{vault: m/a/b, key: x}"), SECRET("{openbao: {mount: m, path: a/b, field: x}}")},
        {SECRET("{vault_lease: a/b}"), SECRET("{vault: a/b, dynamic: true}")},
        {SECRET("{sts: r, policy: {A: [b]}}"),
         SECRET("{assume_role: {role: r, session_policy: '{\"A\":[\"b\"]}', duration: 900s}}")},
        {SECRET("{gcp_secret: s, project: p}"),
         SECRET("{gcp_secret: projects/p/secrets/s/versions/latest}")},
        {SECRET("{env: K}"), SECRET("{env: K, placeholder: V}")},
        {INJECT("{sigv4: k}"), INJECT("{sigv4: {credentials: '${k}'}}")},
        {INJECT("{basic: 'u:${k}'}"), INJECT("{basic: {username: u, password: '${k}'}}")},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (!same_key(pairs[i][0], pairs[i][1]))
            fail_msg("%s", pairs[i][1]);
}

static void test_a_key_changes_with_all_that_decides_the_value(void **state UNUSED)
{
    assert_false(same_key(SECRET("{env: K}"), SECRET("{env: L}")));
    assert_false(same_key(SECRET("{command: [a, bc]}"), SECRET("{command: [ab, c]}")));
    assert_false(same_key(SECRET("{vault: a/b}"), SECRET("{vault: a/b, revision: 1}")));
    assert_false(same_key(SECRET("{vault: a/b}"),
                          "secrets: {k: {vault: a/b}}\n" BACKEND(
                              "vault: {address: 'https://v.test', kubernetes: {role: r}}")));
    assert_false(same_key(INJECT("{swap: k}"), INJECT("{query: {a: '${k}'}}")));
}

static void add_name(void *context, const char *variable, const char *value UNUSED)
{
    buf_printf(context, "%s ", variable);
}

static void test_a_named_policy_gets_only_what_is_its_own(void **state UNUSED)
{
    AUTO_POLICY const struct policy *policy = good_policy(
        VAULT "secrets:\n"
              "  a: {vault_lease: x/y, hand_in: {env: A}, placeholder: [A, B]}\n"
              "  b: {vault_lease: x/y, hand_in: {file: b, policies: ci}, placeholder: B}\n"
              "  c: {aws_keys: id, secret_access_key: {env: C}, placeholder: {prefix: sk-}}\n"
              "policies: {ci: {allow: [{url: a.test, inject: {swap: '${b}', sigv4: c}}]}}");
    const struct secret_source *a = policy->secrets->named, *b = a->next;
    AUTO_BUF struct buf names = {0};
    ruleset_placeholders(policy->top, add_name, &names);
    ruleset_placeholders(policy->named[0], add_name, &names);
    assert_slice(buf_slice(&names), "A B AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY B ");
    assert_true(secret_is_handed_to(a, "") && !secret_is_handed_to(a, "ci"));
    assert_true(secret_is_handed_to(b, "ci") && !secret_is_handed_to(b, ""));
    assert_true(slice_starts(slice_of(b->next->placeholder), SLICE("sk-yett-placeholder-c-")));
}

/* The parts are a beginning, what stands before and after each number, and an end. */
static bool loads_with(size_t count, const char *const parts[4])
{
    AUTO_BUF struct buf text = {0};
    struct problem problem;
    buf_add_text(&text, parts[0]);
    for (size_t i = 0; i < count; i++)
        buf_printf(&text, "%s%zu%s", parts[1], i, parts[2]);
    buf_add_text(&text, parts[3]);
    AUTO_POLICY const struct policy *policy = try_policy(buf_text(&text), &problem);
    return policy != NULL;
}

static void test_both_sides_of_each_bound(void **state UNUSED)
{
#define HEADERS "secrets: {k: {env: K}}\nallow: [{url: a.test, inject: {headers: {"
    static const struct {
        size_t most;
        const char *parts[4];
    } bounds[] = {
        {SECRET_MAX_SOURCES, {"secrets: {", "s", ": {env: K},", "}"}},
        {INJECT_MAX_TEXTS, {HEADERS, "h", ": x,", "}}}]"}},
        {SECRET_MAX_FIELDS, {HEADERS "a: '", "${k.f", "}", "'}}}]"}},
    };
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        assert_true(loads_with(bounds[i].most, bounds[i].parts));
        assert_false(loads_with(bounds[i].most + 1, bounds[i].parts));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_mistakes_say_where_and_what_but_show_no_key),
        cmocka_unit_test(test_a_key_that_is_written_in_a_rule_draws_a_warning),
        cmocka_unit_test(test_other_spellings_mean_the_same_source),
        cmocka_unit_test(test_a_key_changes_with_all_that_decides_the_value),
        cmocka_unit_test(test_a_named_policy_gets_only_what_is_its_own),
        cmocka_unit_test(test_both_sides_of_each_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
