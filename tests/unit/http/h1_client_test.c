/* An HTTP/1 connection toward an origin. */
#include "rig.h"

#define ANSWER "HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nhi"
#define SWITCH "HTTP/1.1 101\r\nConnection: upgrade\r\nUpgrade: "

static void test_a_request_is_written_afresh(void **state UNUSED)
{
    rig_connect(HTTP_1);
    struct party *party = party_open();
    struct http_head head = request_head("PUT", BODY_STREAMED, 0);
    struct field field;
    head.fields = one_field(&field, "X-Key", "k");
    head.accepts_trailers = field.sensitive = true;
    party_send_head(party, head);
    http_stream_send_data(party->stream, SLICE(""));
    http_stream_send_data(party->stream, filler(17));
    http_stream_send_end(party->stream, NULL);
    assert_wire("PUT / HTTP/1.1\r\nHost: a.test\r\nX-Key: k\r\nTE: trailers\r\n"
                "Transfer-Encoding: chunked\r\nConnection: TE\r\n\r\n"
                "11\r\nxxxxxxxxxxxxxxxxx\r\n0\r\n\r\n");
}

static void test_a_proxy_gets_absolute_targets_and_its_login(void **state UNUSED)
{
    static const struct slice login = SLICE_INIT("Basic eDp5");
    rig_connect(HTTP_1);
    http_connection_use_proxy(rig.near->connection, &login);
    party_ask("GET");
    assert_wire("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n"
                "Proxy-Authorization: Basic eDp5\r\n\r\n");
    rig_send(SLICE("HTTP/1.1 407\r\n\r\n"));
    assert_told("<parent_proxy_error><closed>");
}

static void test_a_connection_is_kept_only_when_the_next_response_is_certain(void **state UNUSED)
{
    static const struct {
        const char *response;
        bool kept;
    } cases[] = {
        {ANSWER, true},
        {"HTTP/1.0 204\r\nConnection: keep-alive\r\n\r\n", true},
        {"HTTP/1.0 204\r\n\r\n"},
        {"HTTP/1.1 204\r\nConnection: close\r\n\r\n"},
        {"HTTP/1.1 204\r\nContent-Length: 5\r\n\r\n"},
        {"HTTP/1.1 200\r\nContent-Length: 5\r\n\r\nhi"},
        {ANSWER ANSWER},
        {"HTTP/1.1 100\r\n\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rig_connect(HTTP_1);
        struct party *party = party_ask("GET");
        assert_int_equal(http_connection_room(rig.near->connection), 0);
        rig_send(slice_of(cases[i].response));
        party_release(party);
        rig_settle();
        assert_int_equal(rig.near->connection != NULL, cases[i].kept);
    }
}

static void use_once(void)
{
    rig_connect(HTTP_1);
    struct party *party = party_ask("GET");
    rig_send(SLICE(ANSWER));
    party_release(party);
    assert_told("<200 sized=2>hi<end>");
}

static void test_only_a_used_connection_that_says_nothing_is_stale(void **state UNUSED)
{
    rig_connect(HTTP_1);
    party_ask("GET");
    rig_half_close();
    assert_told("<origin_closed><closed>");

    use_once();
    party_ask("GET");
    rig_reset();
    assert_told("<origin_closed stale><closed>");

    use_once();
    party_ask("GET");
    rig_send(SLICE("HTTP/1"));
    rig_half_close();
    assert_told("<origin_closed><closed>");

    use_once();
    party_open();
    rig_send(SLICE("HTTP/1.1 408\r\n\r\n"));
    assert_told("<origin_closed stale unprocessed><closed>");
}

static void test_an_idle_connection_ends_at_any_word_from_the_origin(void **state UNUSED)
{
    use_once();
    party_release(party_open());
    assert_told("");
    rig_send(SLICE(ANSWER));
    assert_told("<closed>");
}

static void test_a_body_that_ends_with_the_connection_tells_fin_from_reset(void **state UNUSED)
{
    for (int reset = 0; reset <= 1; reset++) {
        rig_connect(HTTP_1);
        rig.near->first_appetite = 1;
        struct party *party = party_ask("GET");
        rig_send(SLICE("HTTP/1.1 200\r\n\r\nhi"));
        reset ? rig_reset() : rig_half_close();
        assert_told("<200 streamed>h");
        party_feed(party, 1);
        assert_told(reset ? "i<origin_closed><closed>" : "i<end>");
    }
}

static void test_an_early_response_survives_the_origins_reset(void **state UNUSED)
{
    rig_connect(HTTP_1);
    struct party *party = party_open();
    party_send_head(party, request_head("PUT", BODY_STREAMED, 0));
    for (; !http_stream_congested(party->stream); rig_settle())
        http_stream_send_data(party->stream, filler(MIB));
    rig_send(SLICE(ANSWER));
    rig_reset();
    for (int i = 0; i < 100 && !party->drained; i++)
        rig_wait(5);
    assert_true(party->drained);
    assert_told("<200 sized=2>hi<end>");
}

static struct party *ask_to_upgrade(void)
{
    rig_connect(HTTP_1);
    struct party *party = party_open();
    struct http_head head = request_head("GET", BODY_NONE, 0);
    head.upgrade = SLICE("websocket");
    party_send_head(party, head);
    assert_wire("GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n"
                "Connection: Upgrade\r\n\r\n");
    return party;
}

static void test_an_upgrade_must_be_the_one_asked_for(void **state UNUSED)
{
    struct party *party = ask_to_upgrade();
    rig_send(SLICE(SWITCH "WebSocket\r\n\r\nframe"));
    rig_half_close();
    assert_told("<101 upgrade:WebSocket>frame<end>");
    http_stream_send_data(party->stream, SLICE("reply"));
    assert_wire("reply");
    rig_reset();
    http_stream_send_data(party->stream, SLICE("more"));
    assert_told("<origin_closed><closed>");

    ask_to_upgrade();
    rig_send(SLICE(SWITCH "h2c\r\n\r\n"));
    assert_told("<origin_protocol_error><closed>");
}

static void test_nothing_follows_an_upgrade_request_until_it_is_granted(void **state UNUSED)
{
    http_stream_send_data(ask_to_upgrade()->stream, SLICE("GET /other HTTP/1.1\r\n\r\n"));
    assert_told("<bad_framing><closed>");
    assert_wire("");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_request_is_written_afresh),
        RIG_TEST(test_a_proxy_gets_absolute_targets_and_its_login),
        RIG_TEST(test_a_connection_is_kept_only_when_the_next_response_is_certain),
        RIG_TEST(test_only_a_used_connection_that_says_nothing_is_stale),
        RIG_TEST(test_an_idle_connection_ends_at_any_word_from_the_origin),
        RIG_TEST(test_a_body_that_ends_with_the_connection_tells_fin_from_reset),
        RIG_TEST(test_an_early_response_survives_the_origins_reset),
        RIG_TEST(test_an_upgrade_must_be_the_one_asked_for),
        RIG_TEST(test_nothing_follows_an_upgrade_request_until_it_is_granted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
