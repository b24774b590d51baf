#include "ca/leaf_cache.h"

#include "ca/leaf.h"
#include "unit.h"

#include <openssl/pem.h>

enum { DAY = 24 * 60 * 60, MAX_TURNS = 10000 };

/* Both halves on one loop. */
static struct rig {
    struct loop *loop;
    struct channel *to_keeper, *to_worker;
    struct authority *authority;
    struct leaf_cache *cache;
    unsigned requests, messages_to_worker;
    int64_t age; /* Replies claim to have been minted this long ago. */
    bool refusing;
} rig;

struct waiter {
    struct leaf_wait wait;
    unsigned calls;
    bool got_leaf;
};

static void on_keeper_message(UNUSED void *owner, struct message *message)
{
    rig.requests++;
    if (rig.refusing)
        message->bytes.len--;
    assert_true(leaf_serve(rig.authority, rig.to_worker, message));
}

static void on_worker_message(UNUSED void *owner, struct message *message)
{
    static const char *const times[] = {"minted", "expiry"};
    for (size_t i = 0; i < COUNT_OF(times); i++)
        json_object_set_new(message->json, times[i],
                            json_integer(message_number(message, times[i]) - rig.age));
    assert_true(leaf_cache_receive(rig.cache, message));
    rig.messages_to_worker++;
}

static int set_up(UNUSED void **state)
{
    int ends[2];
    struct problem problem;
    rig = (struct rig){.loop = loop_new(), .authority = authority_generate(&problem)};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) != 0)
        return -1;
    rig.to_keeper = channel_open(rig.loop, ends[0], on_worker_message, NULL);
    rig.to_worker = channel_open(rig.loop, ends[1], on_keeper_message, NULL);
    rig.cache = leaf_cache_new(rig.to_keeper);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    leaf_cache_free(rig.cache);
    channel_free(rig.to_keeper);
    channel_free(rig.to_worker);
    authority_free(rig.authority);
    loop_free(rig.loop);
    return 0;
}

static void await_message(void)
{
    unsigned before = rig.messages_to_worker;
    for (int i = 0; i < MAX_TURNS && rig.messages_to_worker == before; i++)
        loop_run_once(rig.loop, 1);
    assert_int_not_equal(rig.messages_to_worker, before);
}

static void on_leaf(void *owner, const struct leaf *leaf, const char *why)
{
    struct waiter *waiter = owner;
    waiter->calls++;
    waiter->got_leaf = leaf != NULL;
    assert_true(leaf ? !why : *why);
}

static const struct host *host_named(const char *name)
{
    static struct host host;
    assert_true(host_parse(slice_of(name), &host));
    return &host;
}

static const struct leaf *find(const char *name)
{
    return leaf_cache_find(rig.cache, host_named(name));
}

static void start_wait(const char *name, struct waiter *waiter)
{
    assert_true(leaf_cache_wait(rig.cache, host_named(name), &waiter->wait, on_leaf, waiter));
}

static bool fetch(const char *name)
{
    struct waiter waiter = {0};
    start_wait(name, &waiter);
    await_message();
    assert_int_equal(waiter.calls, 1);
    return waiter.got_leaf;
}

static bool handshake_verifies(const char *name)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    struct slice pem = authority_pem(rig.authority);
    BIO *input = BIO_new_mem_buf(pem.at, (int)pem.len), *near, *far;
    X509 *root = PEM_read_bio_X509(input, NULL, NULL, NULL);
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root);
    SSL *client = SSL_new(context), *server = SSL_new(context);
    BIO_new_bio_pair(&near, 0, &far, 0);
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    SSL_set_verify(client, SSL_VERIFY_PEER, NULL);
    SSL_set1_host(client, name);
    assert_true(leaf_use(find(name), server));
    int done = 0;
    for (int i = 0; i < 4 && done != 1; i++) {
        done = SSL_connect(client);
        SSL_accept(server);
    }
    SSL_free(client);
    SSL_free(server);
    X509_free(root);
    BIO_free(input);
    SSL_CTX_free(context);
    return done == 1;
}

static void test_waits_for_one_host_share_a_request(UNUSED void **state)
{
    struct waiter waiters[3] = {0};
    assert_null(find("a.test"));
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        start_wait("a.test", &waiters[i]);
    leaf_wait_cancel(&waiters[1].wait);
    await_message();
    assert_true(waiters[0].got_leaf && waiters[2].got_leaf);
    assert_int_equal(waiters[1].calls, 0);
    assert_true(handshake_verifies("a.test"));
    assert_int_equal(rig.requests, 1);
}

static void test_an_ageing_leaf_serves_while_it_is_renewed(UNUSED void **state)
{
    rig.age = 16 * DAY;
    assert_true(fetch("a.test"));
    rig.age = 0;
    X509 *old = find("a.test")->certificate;
    X509_up_ref(old);
    assert_ptr_equal(find("a.test")->certificate, old);
    await_message();
    assert_ptr_not_equal(find("a.test")->certificate, old);
    loop_run_once(rig.loop, 1);
    assert_int_equal(rig.requests, 2);
    X509_free(old);
}

static void test_a_leaf_is_dropped_when_the_clock_jumps_either_way(UNUSED void **state)
{
    static const int64_t jumps[] = {31 * DAY, -8 * DAY};
    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        rig.age = jumps[i];
        assert_true(fetch("a.test"));
        assert_null(find("a.test"));
    }
}

static void test_a_failure_reaches_the_waiters_and_is_not_kept(UNUSED void **state)
{
    rig.refusing = true;
    assert_false(fetch("a.test"));
    assert_null(find("a.test"));
    rig.refusing = false;
    assert_true(fetch("a.test"));
}

static void test_rotation_replaces_the_leaves(UNUSED void **state)
{
    assert_true(fetch("a.test"));
    struct problem problem;
    authority_free(rig.authority);
    rig.authority = authority_generate(&problem);
    assert_false(handshake_verifies("a.test"));
    leaf_announce_rotation(rig.to_worker);
    await_message();
    assert_null(find("a.test"));
    assert_true(fetch("a.test"));
    assert_true(handshake_verifies("a.test"));
}

static void test_past_its_bound_the_least_used_host_goes(UNUSED void **state)
{
    for (int i = 0; i < LEAF_CACHE_HOSTS; i++) {
        char name[32];
        snprintf(name, sizeof name, "h%d.test", i);
        assert_true(fetch(name));
    }
    assert_non_null(find("h0.test"));
    assert_true(fetch("one-more.test"));
    assert_null(find("h1.test"));
    assert_non_null(find("h0.test"));
    assert_non_null(find("h2.test"));
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(test_waits_for_one_host_share_a_request),
        rig_test(test_an_ageing_leaf_serves_while_it_is_renewed),
        rig_test(test_a_leaf_is_dropped_when_the_clock_jumps_either_way),
        rig_test(test_a_failure_reaches_the_waiters_and_is_not_kept),
        rig_test(test_rotation_replaces_the_leaves),
        rig_test(test_past_its_bound_the_least_used_host_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
