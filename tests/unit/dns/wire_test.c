#include "rig.h"

/* Id 0x1234, recursion desired, one question, and then the other three counts. */
#define HEADER(answers, additions) "\x12\x34\1\0\0\1\0" answers "\0\0\0" additions
#define QUESTION "\1A\4test\0\0\1\0\1"
#define OPT(version) "\0\0\x29\x10\0\0" version "\x80\0\0\0"

static struct dns_query parse(struct slice message)
{
    struct dns_query query;
    assert_true(dns_query_parse(message, &query));
    return query;
}

static void test_a_reply_echoes_the_question_and_has_only_the_family_asked_for(UNUSED void **state)
{
    struct dns_query query = parse(SLICE(HEADER("\0", "\1") QUESTION OPT("\0")));
    assert_slice(dns_query_name(&query), "a.test");
    struct dns_message reply;
    dns_reply_addresses(&reply, &query,
                        (struct address[]){address_of("::1"), address_of("1.2.3.4")}, 2);
    assert_true(
        slice_equal(dns_message_slice(&reply), SLICE("\x12\x34\x85\x80\0\1\0\1\0\0\0\1" QUESTION
                                                     "\xc0\x0c\0\1\0\1\0\0\0\x1e\0\4\1\2\3\4"
                                                     "\0\0\x29\x04\xd0\0\0\x80\0\0\0")));
}

static void test_flaws_have_their_codes(UNUSED void **state)
{
    static const struct {
        struct slice message;
        enum dns_code flaw;
    } cases[] = {
        {SLICE_INIT(HEADER("\0", "\1") QUESTION "\xc0\x0c\0\x10\0\1\0\0\0\0\0\1x"), DNS_NOERROR},
        {SLICE_INIT(HEADER("\0", "\0") "\xc0\x0c\0\1\0\1"), DNS_FORMERR},
        {SLICE_INIT(HEADER("\1", "\0") QUESTION), DNS_FORMERR},
        {SLICE_INIT(HEADER("\0", "\2") QUESTION OPT("\0") OPT("\0")), DNS_FORMERR},
        {SLICE_INIT(HEADER("\0", "\1") QUESTION "\1x" OPT("\0")), DNS_FORMERR},
        {SLICE_INIT("\0\0\0\0\0\2\0\0\0\0\0\0" QUESTION QUESTION), DNS_FORMERR},
        {SLICE_INIT(HEADER("\0", "\1") QUESTION OPT("\1")), DNS_BADVERS},
        {SLICE_INIT("\0\0\x28\0\0\1\0\0\0\0\0\0" QUESTION), DNS_NOTIMP},
        {SLICE_INIT(HEADER("\0", "\0") "\1a\0\0\x10\0\3"), DNS_REFUSED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(parse(cases[i].message).flaw, cases[i].flaw);
}

static void test_a_cut_query_is_flawed_and_a_response_is_ignored(UNUSED void **state)
{
    struct slice whole = SLICE(HEADER("\0", "\1") QUESTION OPT("\0"));
    struct dns_query query;
    for (size_t len = 0; len < whole.len; len++) {
        assert_int_equal(dns_query_parse(slice_first(whole, len), &query), len >= 12);
        if (len >= 12)
            assert_int_equal(query.flaw, DNS_FORMERR);
    }
    assert_false(dns_query_parse(SLICE("\0\0\x80\0\0\1\0\0\0\0\0\0" QUESTION), &query));
}

static void test_a_dot_inside_a_label_makes_no_host_name(UNUSED void **state)
{
    struct dns_query query = parse(SLICE(HEADER("\0", "\0") "\6a.test\3\0\x1b\\\0\0\1\0\1"));
    assert_slice(dns_query_name(&query), "a\\046test.\\000\\027\\092");
    struct host host;
    assert_false(host_parse(dns_query_name(&query), &host));
}

static void test_the_longest_name_is_read_and_its_longest_answer_fits(UNUSED void **state)
{
    for (size_t size = DNS_NAME_BYTES; size <= DNS_NAME_BYTES + 1; size++) {
        AUTO_BUF struct buf message = {0};
        buf_add(&message, SLICE(HEADER("\0", "\1")));
        for (size_t left = size - 1; left;) {
            size_t len = LESSER(left - 1, (size_t)LABEL_MAX_BYTES);
            buf_add_byte(&message, (char)len);
            for (size_t i = 0; i < len; i++)
                buf_add_byte(&message, '\xff');
            left -= len + 1;
        }
        buf_add(&message, SLICE("\0\0\x1c\0\1" OPT("\0")));
        struct dns_query query = parse(buf_slice(&message));
        assert_int_equal(query.flaw, size == DNS_NAME_BYTES ? DNS_NOERROR : DNS_FORMERR);
        if (query.flaw)
            continue;
        struct address addresses[DNS_ANSWER_ADDRESSES + 1] = {0};
        struct dns_message reply;
        dns_reply_addresses(&reply, &query, addresses, COUNT_OF(addresses));
        assert_int_equal(reply.bytes[7], DNS_ANSWER_ADDRESSES);
    }
}

static void test_reverse_names_and_type_names(UNUSED void **state)
{
    static const char *const names[] = {"4.3.2.1.in-addr.arpa", "3.2.1.in-addr.arpa",
                                        "256.3.2.1.in-addr.arpa", "4.3.2.1.in-addr.arpa.test"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct dns_message message;
        struct host name = host_of(names[i]);
        dns_query_write(&message, 1, &name, DNS_TYPE_PTR);
        struct dns_query query = parse(dns_message_slice(&message));
        struct address address;
        assert_int_equal(dns_query_reversed(&query, &address), i == 0);
        if (i == 0)
            assert_address(&address, "1.2.3.4");
    }
    char spare[DNS_TYPE_TEXT_BYTES];
    assert_slice(dns_type_name(65, spare), "HTTPS");
    assert_slice(dns_type_name(65535, spare), "TYPE65535");
}

#define TXT_QUESTION "\1a\4test\0\0\x10\0\1"
#define TXT_RECORD "\xc0\x0c\0\x10\0\1\0\0\0\5\0\2\1x"

static void test_only_a_whole_answer_to_the_same_question_is_relayed(UNUSED void **state)
{
    struct dns_query query;
    assert_true(dns_query_parse(SLICE("ID\1\0\0\1\0\0\0\0\0\0" TXT_QUESTION), &query));
    struct slice response = SLICE("id\x81\x80\0\1\0\1\0\0\0\1" TXT_QUESTION TXT_RECORD TXT_RECORD);
    AUTO_BUF struct buf reply = {0};
    for (size_t len = 0; len < response.len - SLICE(TXT_RECORD).len; len++)
        assert_false(dns_reply_relayed(&reply, &query, slice_first(response, len), true));
    assert_false(dns_reply_relayed(&reply, &query,
                                   SLICE("id\x81\x80\0\1\0\0\0\0\0\0\1b\4test\0\0\x10\0\1"), true));
    assert_true(dns_reply_relayed(&reply, &query, response, true));
    assert_true(slice_equal(buf_slice(&reply),
                            SLICE("ID\x85\x80\0\1\0\1\0\0\0\0" TXT_QUESTION TXT_RECORD)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_reply_echoes_the_question_and_has_only_the_family_asked_for),
        cmocka_unit_test(test_flaws_have_their_codes),
        cmocka_unit_test(test_a_cut_query_is_flawed_and_a_response_is_ignored),
        cmocka_unit_test(test_a_dot_inside_a_label_makes_no_host_name),
        cmocka_unit_test(test_the_longest_name_is_read_and_its_longest_answer_fits),
        cmocka_unit_test(test_reverse_names_and_type_names),
        cmocka_unit_test(test_only_a_whole_answer_to_the_same_question_is_relayed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
