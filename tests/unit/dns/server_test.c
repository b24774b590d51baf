#include "rig.h"

#include "audit/read/event.h"
#include "base/net.h"
#include "dns/server.h"
#include "policy/verdict.h"

#include <errno.h>
#include <unistd.h>

#define RULES "version: 1\nallow: [a.test, '*.b.test']\ndeny: [x.b.test]\n"
#define REAL_MODE RULES "gateway: {dns: {mode: real}}\n"

static struct {
    struct loop *loop;
    const struct policy *policy; /* NULL: nobody is identified. */
    struct name_map names;
    struct mock_dns upstream;
    struct resolver *resolver;
    int audit_ends[2];
    struct audit_log *log;
    struct dns_server *server;
    struct endpoint at;
    size_t verdicts[2];
} rig;

static bool identify(UNUSED void *owner, UNUSED const struct endpoint *peer,
                     struct dns_client *client)
{
    if (rig.policy)
        *client = (struct dns_client){"s", rig.policy, rig.policy->top, &rig.names};
    return rig.policy;
}

static enum answer decide(UNUSED void *owner, const struct dns_client *client,
                          const struct host *name, const struct rule **rule)
{
    return judge_name(client->ruleset, name, rule) ? ANSWER_ALLOW : ANSWER_DENY;
}

static struct resolver *resolver(UNUSED void *owner)
{
    return rig.resolver;
}

static bool permits(UNUSED void *owner, UNUSED const struct dns_client *client,
                    UNUSED const struct host *name, const struct address *address)
{
    return !address_is_loopback(address);
}

static void judged(UNUSED void *owner, enum verdict verdict)
{
    rig.verdicts[verdict]++;
}

static void use_policy(const char *text)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    struct problem problem;
    policy_source_set_text(&source, "test", slice_of(text));
    policy_release(rig.policy);
    if (!(rig.policy = policy_compile(&source, &problem)))
        fail_msg("%s", problem.text);
}

static int serve(const char *address, int type)
{
    static const struct dns_hooks hooks = {identify, decide, resolver, permits, judged};
    struct problem problem;
    dns_server_close(rig.server);
    int fd = net_listen(&(struct endpoint){address_of(address)}, type, &problem);
    assert_true(net_local_endpoint(fd, &rig.at));
    assert_non_null(rig.server = dns_server_open(rig.loop, fd, rig.log, &hooks, NULL));
    return fd;
}

static int set_up(UNUSED void **state)
{
    memset(&rig, 0, sizeof rig);
    rig.loop = loop_new();
    mock_dns_start(&rig.upstream, rig.loop, "192.0.2.1");
    rig.resolver = resolver_new(rig.loop, &(struct resolver_config){&rig.upstream.at, 1});
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, rig.audit_ends), 0);
    rig.log = audit_log_open(rig.loop, (struct audit_port){rig.audit_ends[1], -1});
    use_policy(RULES);
    serve("127.0.0.1", SOCK_DGRAM);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    dns_server_close(rig.server);
    resolver_free(rig.resolver);
    mock_dns_stop(&rig.upstream);
    close_descriptor(&rig.audit_ends[0]);
    audit_log_close(rig.log);
    close(rig.audit_ends[1]);
    loop_free(rig.loop);
    name_map_free(&rig.names);
    policy_release(rig.policy);
    return 0;
}

static int connect_client(int type)
{
    struct sockaddr_storage address;
    socklen_t len = endpoint_to_sockaddr(&rig.at, &address);
    int fd = socket(address.ss_family, type, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, len), 0);
    return fd;
}

static struct dns_message query_for(const char *name, uint16_t type)
{
    struct dns_message query;
    struct host host = host_of(name);
    dns_query_write(&query, 7, &host, type);
    return query;
}

static int send_query(const char *name, uint16_t type)
{
    int fd = connect_client(SOCK_DGRAM);
    struct dns_message query = query_for(name, type);
    assert_int_equal(send(fd, query.bytes, query.len, 0), query.len);
    return fd;
}

static struct dns_message await_reply(int fd)
{
    struct dns_message reply;
    ssize_t n;
    run_until(rig.loop, (n = recv(fd, reply.bytes, sizeof reply.bytes, MSG_DONTWAIT)) >= 0);
    reply.len = n;
    return reply;
}

static struct dns_message expect(const char *name, uint16_t type, enum dns_code code, int answers)
{
    AUTO_CLOSE int fd = send_query(name, type);
    struct dns_message reply = await_reply(fd);
    assert_int_equal(reply.bytes[3] & 15, code);
    assert_int_equal(reply.bytes[7], answers);
    return reply;
}

static void assert_last_event(const char *field, const char *value)
{
    static char packet[AUDIT_LINE_BYTES];
    audit_log_flush(rig.log);
    size_t len = 0;
    for (ssize_t n; (n = recv(rig.audit_ends[0], packet, sizeof packet, MSG_DONTWAIT)) > 0;)
        len = n;
    struct slice line = {0};
    for (struct slice rest = {packet, len}; rest.len;)
        line = slice_take_item(&rest, '\n');
    struct audit_event event;
    assert_true(audit_event_parse(line, &event));
    assert_slice(event_text(&event, field), value);
    audit_event_release(&event);
}

static void test_rules_decide_and_nothing_is_sent_on(UNUSED void **state)
{
    expect("y.b.test", DNS_TYPE_A, DNS_NOERROR, 1);
    assert_last_event("verdict", "allow");
    expect("a.test", DNS_TYPE_AAAA, DNS_NOERROR, 0);
    assert_last_event("qtype", "AAAA");
    expect("b.test", DNS_TYPE_A, DNS_NXDOMAIN, 0);
    assert_last_event("error", "not_allowed");
    expect("x.b.test", DNS_TYPE_A, DNS_NXDOMAIN, 0);
    assert_last_event("error", "denied");
    assert_int_equal(rig.verdicts[VERDICT_ALLOW], 2);
    assert_int_equal(rig.verdicts[VERDICT_DENY], 2);
    assert_int_equal(rig.upstream.queries, 0);
}

static void test_an_unidentified_client_is_refused_on_the_record(UNUSED void **state)
{
    policy_release(rig.policy);
    rig.policy = NULL;
    expect("a.test", DNS_TYPE_A, DNS_REFUSED, 0);
    assert_last_event("error", "unidentified");
}

/* The client's socket is connected, so it would not hear a reply from any other address. */
static void test_a_wildcard_socket_answers_from_the_address_that_was_asked(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"0.0.0.0", "127.0.0.53"}, {"::", "127.0.0.53"}, {"::", "::1"}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        use_policy(i % 2 ? REAL_MODE : RULES);
        rig.upstream.ttl_seconds = 0;
        serve(cases[i / 2][0], SOCK_DGRAM);
        rig.at.address = address_of(cases[i / 2][1]);
        expect("a.test", DNS_TYPE_A, DNS_NOERROR, 1);
    }
}

static void test_a_batch_with_noise_in_it_answers_each_to_its_asker(UNUSED void **state)
{
    int clients[80];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = send_query(i % 3 ? "a.test" : "c.test", DNS_TYPE_A);
        assert_int_equal(send(clients[i], "noise", 5, 0), 5);
    }
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_int_equal(await_reply(clients[i]).bytes[3] & 15, i % 3 ? DNS_NOERROR : DNS_NXDOMAIN);
        close(clients[i]);
    }
}

/* SO_NO_CHECK makes the kernel refuse trains, as some devices do. */
static void
test_replies_that_travel_together_arrive_apart_and_from_the_right_address(UNUSED void **state)
{
    static const char *const names[] = {"a.test", "c.test", "longer.test"};
    uint64_t seed = 1;
    for (int round = 0; round < 6; round++) {
        int server = serve(round % 2 ? "::" : "0.0.0.0", SOCK_DGRAM);
        setsockopt(server, SOL_SOCKET, SO_NO_CHECK, &(int){round >= 4}, sizeof(int));
        AUTO_CLOSE int client = socket(AF_INET, SOCK_DGRAM, 0);
        struct {
            struct dns_message query;
            struct endpoint to;
        } sent[100];
        struct sockaddr_storage address;
        for (size_t i = 0; i < COUNT_OF(sent); i++) {
            sent[i].query = query_for(names[test_random(&seed) % 8 / 3], DNS_TYPE_A);
            sent[i].query.bytes[1] = (char)i;
            sent[i].to =
                (struct endpoint){address_from_v4(0x7f000001 + (uint32_t)i / 10), rig.at.port};
            socklen_t len = endpoint_to_sockaddr(&sent[i].to, &address);
            sendto(client, sent[i].query.bytes, sent[i].query.len, 0, (struct sockaddr *)&address,
                   len);
        }
        for (size_t i = 0; i < COUNT_OF(sent); i++) {
            run_until(rig.loop,
                      recvfrom(client, NULL, 0, MSG_PEEK | MSG_DONTWAIT,
                               (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
            struct endpoint from;
            assert_true(endpoint_from_sockaddr((struct sockaddr *)&address, &from));
            assert_memory_equal(&from, &sent[i].to, sizeof from);
            struct dns_message reply = await_reply(client);
            assert_int_equal(reply.bytes[1], i);
            assert_int_equal(reply.len, sent[i].query.len + 16 * reply.bytes[7]);
        }
    }
}

static void test_real_answers_are_guarded(UNUSED void **state)
{
    use_policy(REAL_MODE);
    rig.upstream.addresses[1] = address_of("127.0.0.1");
    rig.upstream.address_count = 2;
    for (int asked = 0; asked < 2; asked++) {
        struct dns_message reply = expect("a.test", DNS_TYPE_A, DNS_NOERROR, 1);
        assert_true(slice_ends(dns_message_slice(&reply), SLICE("\xc0\0\2\1")));
    }
    expect("c.test", DNS_TYPE_A, DNS_NXDOMAIN, 0);
    expect("y.b.test", 16, DNS_NOERROR, 0);
    expect(SELF_HOST, DNS_TYPE_A, DNS_NOERROR, 1);
    assert_int_equal(rig.upstream.queries, 2);

    rig.upstream.addresses[0] = address_of("127.0.0.2");
    expect("local.b.test", DNS_TYPE_A, DNS_NOERROR, 0);
    assert_last_event("error", "address_refused");
    rig.upstream.code = DNS_NXDOMAIN;
    expect("absent.b.test", DNS_TYPE_A, DNS_NXDOMAIN, 0);
    rig.upstream.code = DNS_REFUSED;
    expect("failing.b.test", DNS_TYPE_A, DNS_SERVFAIL, 0);
}

static void test_a_query_that_waited_is_judged_by_the_new_policy(UNUSED void **state)
{
    use_policy(REAL_MODE);
    AUTO_CLOSE int fd = send_query("a.test", DNS_TYPE_A);
    run_until(rig.loop, rig.verdicts[VERDICT_ALLOW]);
    use_policy("version: 1\n");
    assert_int_equal(await_reply(fd).bytes[3] & 15, DNS_NXDOMAIN);
}

static void test_no_query_leaves_while_it_cannot_be_recorded(UNUSED void **state)
{
    expect("a.test", DNS_TYPE_A, DNS_NOERROR, 1);
    close_descriptor(&rig.audit_ends[0]);
    assert_false(audit_log_flush(rig.log));
    expect("a.test", DNS_TYPE_A, DNS_NOERROR, 1);
    use_policy(REAL_MODE);
    expect("a.test", DNS_TYPE_A, DNS_SERVFAIL, 0);
    assert_int_equal(rig.upstream.queries, 0);
}

static void test_waiting_queries_are_bounded(UNUSED void **state)
{
    use_policy(REAL_MODE);
    rig.upstream.drops_all = true;
    for (size_t i = 1; i <= DNS_WAITING_QUERIES; i++) {
        close(send_query("a.test", DNS_TYPE_A));
        run_until(rig.loop, rig.verdicts[VERDICT_ALLOW] == i);
    }
    expect("a.test", DNS_TYPE_A, DNS_SERVFAIL, 0);
    assert_last_event("error", "too_many_connections");
}

static void add_framed(struct buf *out, const char *name)
{
    struct dns_message query = query_for(name, DNS_TYPE_A);
    buf_add_u16(out, (uint16_t)query.len);
    buf_add(out, dns_message_slice(&query));
}

static void test_tcp_takes_queries_in_any_pieces_and_answers_after_a_half_close(UNUSED void **state)
{
    use_policy(REAL_MODE);
    serve("127.0.0.1", SOCK_STREAM);
    AUTO_BUF struct buf queries = {0};
    add_framed(&queries, "c.test");
    add_framed(&queries, "a.test");
    AUTO_CLOSE int fd = connect_client(SOCK_STREAM);
    for (size_t i = 0; i < queries.len; i++) {
        loop_run_once(rig.loop, 1);
        assert_int_equal(send(fd, buf_slice(&queries).at + i, 1, 0), 1);
    }
    shutdown(fd, SHUT_WR);

    AUTO_BUF struct buf replies = {0};
    for (struct dns_message piece; (piece = await_reply(fd)).len;)
        buf_add(&replies, dns_message_slice(&piece));
    struct slice rest = buf_slice(&replies), reply;
    for (int i = 0; i < 2; i++) {
        uint16_t len;
        enum dns_code code;
        assert_true(slice_take_u16(&rest, &len) && slice_take(&rest, len, &reply) &&
                    dns_response_code(reply, &code) && code == (i ? DNS_NOERROR : DNS_NXDOMAIN));
    }
    assert_int_equal(rest.len, 0);
}

static bool is_closed(int fd)
{
    return recv(fd, &(char){0}, 1, MSG_DONTWAIT) >= 0 || errno != EAGAIN;
}

static void test_one_connection_too_many_closes_the_longest_idle(UNUSED void **state)
{
    serve("127.0.0.1", SOCK_STREAM);
    int clients[DNS_CONNECTIONS + 1];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_true(i == 0 || !is_closed(clients[0]));
        clients[i] = connect_client(SOCK_STREAM);
        loop_run_once(rig.loop, 1);
    }
    run_until(rig.loop, is_closed(clients[0]));
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_int_equal(is_closed(clients[i]), i == 0);
        close(clients[i]);
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_rules_decide_and_nothing_is_sent_on),
        TEST(test_an_unidentified_client_is_refused_on_the_record),
        TEST(test_a_wildcard_socket_answers_from_the_address_that_was_asked),
        TEST(test_a_batch_with_noise_in_it_answers_each_to_its_asker),
        TEST(test_replies_that_travel_together_arrive_apart_and_from_the_right_address),
        TEST(test_real_answers_are_guarded),
        TEST(test_a_query_that_waited_is_judged_by_the_new_policy),
        TEST(test_no_query_leaves_while_it_cannot_be_recorded),
        TEST(test_waiting_queries_are_bounded),
        TEST(test_tcp_takes_queries_in_any_pieces_and_answers_after_a_half_close),
        TEST(test_one_connection_too_many_closes_the_longest_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
