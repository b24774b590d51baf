#include "rig.h"

#include "dns/querier.h"

static struct loop *loop;
static struct mock_dns mock;
static struct resolver *resolver;
static size_t finished;

static struct resolver_config config_for(const struct mock_dns *server, int64_t timeout_ms)
{
    return (struct resolver_config){
        .servers = &server->at, .server_count = 1, .timeout_ms = timeout_ms};
}

static void configure(struct resolver_config config)
{
    assert_true(resolver_configure(resolver, &config));
}

static int set_up(UNUSED void **state)
{
    loop = loop_new();
    mock_dns_start(&mock, loop, "192.0.2.1");
    struct resolver_config config = config_for(&mock, 60000);
    resolver = resolver_new(loop, &config);
    finished = 0;
    return 0;
}

static int tear_down(UNUSED void **state)
{
    resolver_free(resolver);
    mock_dns_stop(&mock);
    loop_free(loop);
    return 0;
}

static void count_finished(UNUSED void *owner)
{
    finished++;
}

static bool begin(struct lookup *lookup, const char *name)
{
    struct host host = host_of(name);
    return resolver_lookup(resolver, lookup, &host, count_finished, NULL);
}

static struct lookup resolve(const char *name)
{
    struct lookup lookup;
    size_t before = finished;
    if (!begin(&lookup, name))
        run_until(loop, finished > before);
    return lookup;
}

static void assert_resolves(const char *name, const char *addresses)
{
    struct lookup lookup = resolve(name);
    assert_int_equal(lookup.fault, FAULT_NONE);
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < lookup.count; i++)
        buf_printf(&text, "%s%s", i ? " " : "",
                   address_format(&lookup.addresses[i], (char[ADDRESS_TEXT_BYTES]){0}));
    assert_slice(buf_slice(&text), addresses);
}

static void test_both_families_are_found_and_cached(UNUSED void **state)
{
    mock.addresses[1] = address_of("2001:db8::1");
    mock.addresses[2] = address_of("192.0.2.2");
    mock.address_count = 3;
    assert_resolves("a.test", "192.0.2.1 192.0.2.2 2001:db8::1");
    assert_resolves("A.test.", "192.0.2.1 192.0.2.2 2001:db8::1");
    assert_int_equal(mock.queries, 2);
}

static void test_lookups_share_a_query_and_leave_it_one_by_one(UNUSED void **state)
{
    struct lookup lookups[100];
    for (size_t i = 0; i < COUNT_OF(lookups); i++)
        assert_false(begin(&lookups[i], "a.test"));
    lookup_cancel(&lookups[0]);
    run_until(loop, finished);
    assert_int_equal(finished, 99);
    assert_int_equal(lookups[0].count, 0);
    assert_address(&lookups[99].addresses[0], "192.0.2.1");
    assert_int_equal(mock.queries, 2);
}

static void cancel_other(void *other)
{
    lookup_cancel(other);
    finished++;
}

static void test_a_callback_may_cancel_another_waiter(UNUSED void **state)
{
    struct lookup first, second;
    struct host host = host_of("a.test");
    assert_false(resolver_lookup(resolver, &first, &host, cancel_other, &second));
    assert_false(begin(&second, "a.test"));
    run_until(loop, finished);
    assert_int_equal(finished, 1);
}

static void test_a_changed_answer_is_seen_once_the_old_one_expires(UNUSED void **state)
{
    mock.ttl_seconds = 0;
    assert_resolves("a.test", "192.0.2.1");
    mock.addresses[0] = address_of("10.0.0.1");
    assert_resolves("a.test", "10.0.0.1");
}

static void test_absence_is_cached_and_failure_is_not(UNUSED void **state)
{
    mock.code = DNS_NXDOMAIN;
    assert_true(resolve("a.test").absent);
    assert_int_equal(resolve("a.test").fault, FAULT_DNS);
    assert_int_equal(mock.queries, 2);

    mock.code = DNS_SERVFAIL;
    struct lookup failed = resolve("b.test");
    assert_int_equal(failed.fault, FAULT_DNS);
    assert_false(failed.absent);
    mock.code = DNS_NOERROR;
    assert_resolves("b.test", "192.0.2.1");
}

static void test_a_silent_server_is_asked_again_and_then_times_out(UNUSED void **state)
{
    configure(config_for(&mock, 2500));
    mock.drops_all = true;
    assert_int_equal(resolve("a.test").fault, FAULT_DNS_TIMEOUT);
    assert_true(mock.queries > 2);
}

static void test_a_server_that_is_down_is_no_timeout_and_is_passed_over(UNUSED void **state)
{
    struct mock_dns down;
    mock_dns_start(&down, loop, "192.0.2.9");
    mock_dns_stop(&down);
    configure(config_for(&down, 0));
    assert_int_equal(resolve("a.test").fault, FAULT_DNS);

    configure((struct resolver_config){(struct endpoint[]){down.at, mock.at}, 2});
    assert_resolves("a.test", "192.0.2.1");
}

static void test_a_server_that_drops_aaaa_delays_little(UNUSED void **state)
{
    mock.drops_aaaa = true;
    assert_resolves("a.test", "192.0.2.1");
}

static void test_new_servers_get_the_queries_that_wait(UNUSED void **state)
{
    assert_resolves("cached.test", "192.0.2.1");
    configure(config_for(&mock, 60000));
    struct lookup lookup;
    assert_true(begin(&lookup, "cached.test"));

    mock.drops_all = true;
    assert_false(begin(&lookup, "a.test"));
    struct mock_dns other;
    mock_dns_start(&other, loop, "192.0.2.7");
    configure(config_for(&other, 60000));
    run_until(loop, lookup.count);
    assert_address(&lookup.addresses[0], "192.0.2.7");
    assert_resolves("cached.test", "192.0.2.7");
    mock_dns_stop(&other);
}

static void test_listed_hosts_and_addresses_need_no_query(UNUSED void **state)
{
    struct resolver_config config = config_for(&mock, 0);
    config.hosts = &(struct resolver_host){SLICE("a.test"), address_of("10.0.0.1")};
    config.host_count = 1;
    config.etc_hosts = SLICE("# 10.9.9.9 b.test\n::1\tB.test  c.test # d.test\r\nnonsense x\n"
                             " 10.0.0.2 a.test b.test b.test *\n");
    configure(config);
    assert_resolves("a.test", "10.0.0.1");
    assert_resolves("b.test", "10.0.0.2 ::1");
    assert_resolves("c.test", "::1");
    assert_resolves("[2001:db8::5]", "2001:db8::5");
    assert_int_equal(mock.queries, 0);
    assert_resolves("d.test", "192.0.2.1");
}

static void test_servers_come_from_resolv_conf(UNUSED void **state)
{
    struct server_list list = server_list_choose(&(struct resolver_config){
        .resolv_conf = SLICE("search corp\n;nameserver 10.9.9.9\nnameserver\t10.0.0.1 # one\n"
                             "nameserver x\nnameserver ::1")});
    assert_int_equal(list.count, 2);
    assert_address(&list.servers[0].address, "10.0.0.1");
    assert_int_equal(list.servers[1].port, 53);
    list = server_list_choose(&(struct resolver_config){0});
    assert_address(&list.servers[0].address, "127.0.0.1");
}

static void test_names_are_bounded_and_the_cache_gives_way(UNUSED void **state)
{
    assert_resolves("cached.test", "192.0.2.1");
    static struct lookup lookups[RESOLVER_NAMES];
    for (size_t i = 0; i < COUNT_OF(lookups); i++) {
        char name[32];
        snprintf(name, sizeof name, "n%zu.test", i);
        assert_false(begin(&lookups[i], name));
    }
    assert_int_equal(resolve("cached.test").fault, FAULT_NO_RESOURCES);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_both_families_are_found_and_cached),
        TEST(test_lookups_share_a_query_and_leave_it_one_by_one),
        TEST(test_a_callback_may_cancel_another_waiter),
        TEST(test_a_changed_answer_is_seen_once_the_old_one_expires),
        TEST(test_absence_is_cached_and_failure_is_not),
        TEST(test_a_silent_server_is_asked_again_and_then_times_out),
        TEST(test_a_server_that_is_down_is_no_timeout_and_is_passed_over),
        TEST(test_a_server_that_drops_aaaa_delays_little),
        TEST(test_new_servers_get_the_queries_that_wait),
        TEST(test_listed_hosts_and_addresses_need_no_query),
        TEST(test_servers_come_from_resolv_conf),
        TEST(test_names_are_bounded_and_the_cache_gives_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
