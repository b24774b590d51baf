/* The store and a cache, joined by a real channel on one loop. */
#include "unit.h"

#include "policy/policy.h"
#include "secrets/cache.h"
#include "secrets/protocol.h"
#include "secrets/scrub.h"
#include "secrets/store.h"

#include <sys/socket.h>

#define RULE "version: 1\nallow: [{url: a.test, inject: {swap: sent}}]\n"

struct rig {
    struct loop *loop;
    struct secret_store *store;
    struct secret_cache *cache;
    struct channel *to_worker, *to_keeper;
    bool answered;
    struct problem problem;
    struct secret_bundle *bundle;
    char last_type[32];
};

static void on_keeper_message(void *owner, struct message *message)
{
    struct rig *rig = owner;
    secret_store_receive(rig->store, rig->to_worker, message);
}

static void on_worker_message(void *owner, struct message *message)
{
    struct rig *rig = owner;
    snprintf(rig->last_type, sizeof rig->last_type, "%s", message_text(message, "type"));
    secret_cache_receive(rig->cache, message);
}

static int set_up(void **state)
{
    struct rig *rig = *state = must_calloc(1, sizeof *rig);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    rig->loop = loop_new();
    rig->to_worker = channel_open(rig->loop, ends[0], on_keeper_message, rig);
    rig->to_keeper = channel_open(rig->loop, ends[1], on_worker_message, rig);
    rig->store = secret_store_new(rig->loop, NULL);
    rig->cache = secret_cache_new(rig->loop, rig->to_keeper);
    setenv("ONE", "first-value", 1);
    setenv("TWO", "second-value", 1);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    secret_bundle_release(rig->bundle);
    secret_cache_free(rig->cache);
    secret_store_free(rig->store);
    channel_free(rig->to_worker);
    channel_free(rig->to_keeper);
    loop_free(rig->loop);
    free(rig);
    return 0;
}

static void await(struct rig *rig)
{
    for (int turns = 0; turns < 1000 && !rig->answered; turns++)
        loop_run_once(rig->loop, 10);
    assert_true(rig->answered);
    rig->answered = false;
}

static const struct policy *compile(const char *text)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    struct problem problem;
    policy_source_set_text(&source, "p.yaml", slice_of(text));
    const struct policy *policy = policy_compile(&source, &problem);
    if (!policy)
        fail_msg("%s", problem.text);
    return policy;
}

static void on_done(void *owner, const struct problem *failure)
{
    struct rig *rig = owner;
    rig->problem = failure ? *failure : (struct problem){0};
    rig->answered = true;
}

static const struct policy *load(struct rig *rig, const char *text)
{
    const struct policy *policy = compile(text);
    secret_store_prepare(rig->store, policy, on_done, rig);
    await(rig);
    assert_string_equal(rig->problem.text, "");
    secret_store_commit(rig->store);
    return policy;
}

static void on_bundle(void *owner, struct secret_bundle *bundle, const char *missing UNUSED)
{
    struct rig *rig = owner;
    secret_bundle_release(rig->bundle);
    rig->bundle = bundle;
    rig->answered = true;
}

/* Nothing but a verified peer reveals a value, so this asks what the rule would scrub. */
static bool rule_gets(struct rig *rig, const struct policy *policy, const char *value)
{
    struct secret_need need = {policy->top->allows[0]->inject, 1, "box"};
    struct secret_wait wait;
    secret_cache_wait(rig->cache, &wait, &need, on_bundle, rig);
    await(rig);
    return rig->bundle && scrub_finds(secret_bundle_patterns(rig->bundle), slice_of(value));
}

static void test_a_name_that_is_reused_does_not_reach_the_old_rule(void **state)
{
    struct rig *rig = *state;
    AUTO_POLICY const struct policy *old = load(rig, RULE "secrets: {sent: {env: ONE}}");
    AUTO_POLICY const struct policy *new = load(rig, RULE "secrets: {sent: {env: TWO}}");
    assert_true(rule_gets(rig, new, "second-value"));
    assert_true(rule_gets(rig, old, "first-value"));
    assert_false(rule_gets(rig, old, "second-value"));

    policy_release(load(rig, RULE "secrets: {sent: {env: TWO}}"));
    for (int turns = 0; turns < 100 && strcmp(rig->last_type, "secret_drop") != 0; turns++)
        loop_run_once(rig->loop, 10);
    assert_false(rule_gets(rig, old, "first-value"));
    assert_true(rule_gets(rig, new, "second-value"));
}

/* The test holds the first bundle, so a new one cannot have its address. */
static void test_the_oldest_bundle_goes_when_the_cache_is_full(void **state)
{
    struct rig *rig = *state;
    AUTO_POLICY const struct policy *policy = load(rig, RULE "secrets: {sent: {env: ONE}}");
    assert_true(rule_gets(rig, policy, "first-value"));
    struct secret_need first = {policy->top->allows[0]->inject, 1, "box"};
    struct inject_spec other = *first.inject;
    for (size_t held = 1; held <= SECRET_CACHE_BUNDLES; held++) {
        struct secret_bundle *same = secret_cache_get(rig->cache, &first);
        assert_ptr_equal(same, rig->bundle);
        secret_bundle_release(same);
        other.serial++;
        secret_bundle_release(
            secret_cache_get(rig->cache, &(struct secret_need){&other, 1, "box"}));
    }
    struct secret_bundle *remade = secret_cache_get(rig->cache, &first);
    assert_ptr_not_equal(remade, rig->bundle);
    assert_true(scrub_finds(secret_bundle_patterns(remade), SLICE("first-value")));
    secret_bundle_release(remade);
}

static const char *answer_to(struct rig *rig, const struct secret_source *source, uint64_t sandbox)
{
    struct secret_name name = secret_name_of(source, sandbox);
    rig->last_type[0] = '\0';
    channel_send(rig->to_keeper, (struct message){.json = secret_message("secret_get", &name)});
    for (int turns = 0; turns < 1000 && !rig->last_type[0]; turns++)
        loop_run_once(rig->loop, 10);
    return rig->last_type;
}

static void test_a_worker_may_ask_only_for_what_a_rule_sends(void **state)
{
    struct rig *rig = *state;
    AUTO_POLICY const struct policy *policy =
        load(rig, RULE "secrets:\n"
                       "  sent: {env: ONE}\n"
                       "  unsent: {aws_keys: {access_key_id: a, secret_access_key: {env: TWO}}}\n"
                       "gateway: {store: {url: 'redis://127.0.0.1', password: {env: TWO}}}");
    const struct secret_specs *specs = policy->secrets;
    assert_string_equal(answer_to(rig, specs->named, 0), "secret_value");
    assert_string_equal(answer_to(rig, specs->named->next, 0), "secret_missing");
    assert_string_equal(answer_to(rig, specs->named->next->inputs[1], 0), "secret_missing");
    assert_string_equal(answer_to(rig, specs->gateway, 0), "secret_missing");
    assert_slice(secret_store_read(rig->store, specs->gateway), "second-value");
}

static void test_a_store_can_be_closed_or_freed_while_it_fetches(void **state)
{
    struct rig *rig = *state;
    AUTO_POLICY const struct policy *policy =
        compile(RULE "secrets: {sent: {command: [sleep, 60]}}");
    struct secret_store *other = secret_store_new(rig->loop, NULL);
    secret_store_prepare(rig->store, policy, on_done, rig);
    secret_store_prepare(other, policy, on_done, rig);
    for (int turns = 0; turns < 5; turns++)
        loop_run_once(rig->loop, 1);
    assert_false(rig->answered);
    secret_store_free(other);
    secret_store_close(rig->store, on_done, rig);
    await(rig);
    assert_string_equal(rig->problem.text, "");
}

static void test_one_source_can_be_read_without_the_rest(void **state UNUSED)
{
    AUTO_POLICY const struct policy *policy = compile(
        RULE "secrets: {sent: {env: UNSET}}\n"
             "gateway: {store: {url: 'redis://127.0.0.1', password: {command: [echo, a]}}}");
    AUTO_BUF struct buf value = {0};
    struct problem problem;
    assert_true(secret_read_now(policy, policy->secrets->gateway, &value, &problem));
    assert_slice(buf_slice(&value), "a");
    assert_false(secret_read_now(policy, policy->secrets->named, &value, &problem));
    assert_non_null(strstr(problem.text, "UNSET is not set"));
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_RIG(test_a_name_that_is_reused_does_not_reach_the_old_rule),
        WITH_RIG(test_the_oldest_bundle_goes_when_the_cache_is_full),
        WITH_RIG(test_a_worker_may_ask_only_for_what_a_rule_sends),
        WITH_RIG(test_a_store_can_be_closed_or_freed_while_it_fetches),
        cmocka_unit_test(test_one_source_can_be_read_without_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
