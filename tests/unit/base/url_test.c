#include "unit.h"

#include "base/url.h"

static void test_urls_get_one_spelling(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"HTTPS://A.Test.:443", "https://a.test/"},
        {"http://a.test:/x%2F//../?q=%41", "http://a.test/x%2F//../?q=%41"},
        {"wss://a.test:8443?x", "https://a.test:8443/?x"},
        {"http://[0:0::1]:81/", "http://[::1]:81/"},
        {"http://[::ffff:127.0.0.1]/", "http://127.0.0.1/"},
        {"tcp://_db.a-b.test:22/", "tcp://_db.a-b.test:22"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct url url;
        AUTO_BUF struct buf text = {0};
        assert_true(url_parse(slice_of(cases[i][0]), &url));
        url_write(&url, &text);
        assert_string_equal(buf_text(&text), cases[i][1]);
    }
}

static void test_urls_that_could_be_read_two_ways_are_refused(void **state UNUSED)
{
    static const char *const cases[] = {
        "a.test/",          "ftp://a.test/",       "http://u@a.test/",   "http://a.test\\@b.test/",
        "http://a..test/",  "http://.a.test/",     "http://a.test../",   "http:///x",
        "http://a.test:0/", "http://a.test:65536", "http://a.test/a b",  "http://a.test/#f",
        "http://0x7f.1/",   "http://2130706433/",  "http://127.1/",      "http://0177.0.0.1/",
        "http://a.0x/",     "http://[1.2.3.4]/",   "http://[::1%25lo]/", "http://::1/",
        "http://a%2etest/", "tcp://a.test",        "tls://a.test/path",  "http://[::1]x/",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct url url;
        if (url_parse(slice_of(cases[i]), &url))
            fail_msg("%s was accepted", cases[i]);
    }
}

static void test_name_and_label_limits(void **state UNUSED)
{
    char name[HOST_MAX_BYTES + 1];
    struct host host;
    memset(name, 'a', sizeof name);
    assert_true(host_parse((struct slice){name, LABEL_MAX_BYTES}, &host));
    assert_false(host_parse((struct slice){name, LABEL_MAX_BYTES + 1}, &host));
    for (size_t i = LABEL_MAX_BYTES; i < sizeof name; i += LABEL_MAX_BYTES + 1)
        name[i] = '.';
    assert_true(host_parse((struct slice){name, HOST_MAX_BYTES}, &host));
    assert_false(host_parse((struct slice){name, HOST_MAX_BYTES + 1}, &host));
}

static bool in_range(const char *address_text, const char *range_text)
{
    struct address address;
    struct address_range range;
    assert_true(address_parse(slice_of(address_text), &address));
    assert_true(address_range_parse(slice_of(range_text), &range));
    return address_in_range(&address, &range);
}

static void test_ranges_end_at_their_prefix_and_family(void **state UNUSED)
{
    struct address_range range;
    char text[ADDRESS_TEXT_BYTES];
    assert_true(in_range("198.19.255.255", "198.18.0.0/15"));
    assert_false(in_range("198.20.0.0", "198.18.0.0/15"));
    assert_true(in_range("::ffff:10.1.1.1", "10.0.0.0/8"));
    assert_false(in_range("10.1.1.1", "::/0"));
    assert_false(in_range("fd00::1", "0.0.0.0/0"));
    assert_true(in_range("fd00::1", "fc00::/7"));
    assert_false(address_range_parse(SLICE("10.0.0.0/33"), &range));
    assert_true(address_range_parse(SLICE("10.9.9.9/12"), &range));
    assert_string_equal(address_range_format(&range, text), "10.0.0.0/12");
}

static void test_endpoints_survive_the_trip_through_a_sockaddr(void **state UNUSED)
{
    static const char *const cases[] = {"127.0.0.1:0", "[fd00::7]:65535"};
    struct endpoint endpoint, back;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sockaddr_storage raw;
        char text[ADDRESS_TEXT_BYTES];
        assert_true(endpoint_parse(slice_of(cases[i]), &endpoint));
        endpoint_to_sockaddr(&endpoint, &raw);
        assert_true(endpoint_from_sockaddr((struct sockaddr *)&raw, &back));
        assert_string_equal(endpoint_format(&back, text), cases[i]);
    }
    assert_false(endpoint_parse(SLICE("127.0.0.1"), &endpoint));
    assert_false(endpoint_parse(SLICE("::1:80"), &endpoint));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_urls_get_one_spelling),
        cmocka_unit_test(test_urls_that_could_be_read_two_ways_are_refused),
        cmocka_unit_test(test_name_and_label_limits),
        cmocka_unit_test(test_ranges_end_at_their_prefix_and_family),
        cmocka_unit_test(test_endpoints_survive_the_trip_through_a_sockaddr),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
