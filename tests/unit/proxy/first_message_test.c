/* The two parsers that read a connection before it is HTTP: ClientHello and SOCKS5. */
#include "unit.h"

#include "proxy/conn/client_hello.h"
#include "proxy/conn/socks5.h"

static void add_server_name(struct buf *extensions, const char *name)
{
    uint16_t len = (uint16_t)strlen(name);
    buf_add_u16(extensions, 0);
    buf_add_u16(extensions, (uint16_t)(len + 5));
    buf_add_u16(extensions, (uint16_t)(len + 3));
    buf_add_byte(extensions, 0);
    buf_add_u16(extensions, len);
    buf_add_text(extensions, name);
}

static void add_padding(struct buf *extensions, uint16_t len)
{
    buf_add_u16(extensions, 21);
    buf_add_u16(extensions, len);
    while (len--)
        buf_add_byte(extensions, 0);
}

static void write_hello(struct buf *wire, const struct buf *extensions, size_t record_bytes)
{
    static const char start[] = "\3\3"
                                "0123456789abcdef0123456789abcdef"
                                "\0\0\2\x13\1\1\0";
    AUTO_BUF struct buf message = {0};
    buf_add_u32(&message, (uint32_t)(1U << 24 | (sizeof start + 1 + extensions->len)));
    buf_add(&message, (struct slice){start, sizeof start - 1});
    buf_add_u16(&message, (uint16_t)extensions->len);
    buf_add(&message, buf_slice(extensions));
    for (struct slice rest = buf_slice(&message); rest.len;
         rest = slice_after(rest, record_bytes)) {
        buf_add(wire, SLICE("\x16\3\1"));
        buf_add_u16(wire, (uint16_t)slice_first(rest, record_bytes).len);
        buf_add(wire, slice_first(rest, record_bytes));
    }
}

static enum hello_result read_hello(const struct buf *extensions, struct host *name)
{
    AUTO_BUF struct buf wire = {0};
    write_hello(&wire, extensions, 16 * KIB);
    return client_hello_read(buf_slice(&wire), name);
}

static void test_the_name_is_read_across_any_records_and_packets(void **state UNUSED)
{
    AUTO_BUF struct buf extensions = {0};
    add_padding(&extensions, 9);
    add_server_name(&extensions, "Pinned.Test");
    for (size_t record_bytes = 1; record_bytes < 90; record_bytes++) {
        AUTO_BUF struct buf wire = {0};
        struct host name;
        write_hello(&wire, &extensions, record_bytes);
        for (size_t len = 0; len < wire.len; len++)
            assert_int_equal(client_hello_read(slice_first(buf_slice(&wire), len), &name),
                             HELLO_INCOMPLETE);
        assert_int_equal(client_hello_read(buf_slice(&wire), &name), HELLO_READ);
        assert_string_equal(name.text, "pinned.test");
    }
}

static void test_a_hello_has_no_name_or_one(void **state UNUSED)
{
    AUTO_BUF struct buf extensions = {0};
    struct host name;
    assert_int_equal(read_hello(&extensions, &name), HELLO_READ);
    assert_int_equal(name.len, 0);
    add_server_name(&extensions, "a.test");
    add_server_name(&extensions, "b.test");
    assert_int_equal(read_hello(&extensions, &name), HELLO_INVALID);
    buf_truncate(&extensions, 0);
    add_server_name(&extensions, "a.test/b");
    assert_int_equal(read_hello(&extensions, &name), HELLO_INVALID);
}

static void test_the_size_limit_of_a_hello(void **state UNUSED)
{
    enum { FRAMING_BYTES = 4 * 5 + 4 + 41 + 2 + 4 };
    for (int over = 0; over <= 1; over++) {
        AUTO_BUF struct buf extensions = {0};
        struct host name;
        add_padding(&extensions, (uint16_t)(CLIENT_HELLO_BYTES - FRAMING_BYTES + over));
        assert_int_equal(read_hello(&extensions, &name), over ? HELLO_INVALID : HELLO_READ);
    }
}

static void test_socks_destinations_are_read_only_when_whole(void **state UNUSED)
{
    static const struct {
        struct slice message;
        const char *host;
    } cases[] = {
        {SLICE_INIT("\5\1\0\3\6A.test\1\xbb"), "a.test"},
        {SLICE_INIT("\5\1\0\1\x7f\0\0\1\1\xbb"), "127.0.0.1"},
        {SLICE_INIT("\5\1\0\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\1\xbb"), "::1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t len = 0; len <= cases[i].message.len; len++) {
            struct slice rest = slice_first(cases[i].message, len);
            struct host host;
            uint16_t port;
            bool whole = len == cases[i].message.len;
            assert_int_equal(socks5_take_connect(&rest, &host, &port),
                             whole ? SOCKS5_TAKEN : SOCKS5_INCOMPLETE);
            assert_int_equal(rest.len, whole ? 0 : len);
            if (whole) {
                assert_string_equal(host.text, cases[i].host);
                assert_int_equal(port, 443);
            }
        }
}

static void test_socks_takes_only_a_connect_to_a_valid_place(void **state UNUSED)
{
    static const struct slice cases[] = {
        SLICE_INIT("\5\2\0\1\x7f\0\0\1\0\1"),
        SLICE_INIT("\5\3\0\1\x7f\0\0\1\0\1"),
        SLICE_INIT("\5\1\0\2"),
        SLICE_INIT("\5\1\0\3\3a\0b\0\1"),
        SLICE_INIT("\5\1\0\3\1a\0\0"),
        SLICE_INIT("\4\1"),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct slice rest = cases[i];
        struct host host;
        uint16_t port;
        assert_int_equal(socks5_take_connect(&rest, &host, &port), SOCKS5_INVALID);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_name_is_read_across_any_records_and_packets),
        cmocka_unit_test(test_a_hello_has_no_name_or_one),
        cmocka_unit_test(test_the_size_limit_of_a_hello),
        cmocka_unit_test(test_socks_destinations_are_read_only_when_whole),
        cmocka_unit_test(test_socks_takes_only_a_connect_to_a_valid_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
