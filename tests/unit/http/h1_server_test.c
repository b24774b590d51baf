/* An HTTP/1 connection toward a client. */
#include "http/codec.h"
#include "rig.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define UPGRADE "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
#define ANSWER "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
#define LAST_ANSWER "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"

static struct party *receive(const char *request)
{
    rig_serve(HTTP_1);
    rig_send(slice_of(request));
    buf_free(&rig.near->log);
    return party_last(rig.near);
}

static void test_pipelined_requests_come_in_turn_and_outlast_a_half_close(void **state UNUSED)
{
    rig_serve(HTTP_1);
    rig_send(SLICE(GET GET));
    rig_half_close();
    assert_told("<GET a /><end>");
    party_answer(party_last(rig.near), "hi");
    assert_told("<GET a /><end>");
    party_answer(party_last(rig.near), "hi");
    assert_told("<closed>");
    assert_wire(ANSWER ANSWER);
    assert_true(rig.saw_fin);
}

static void test_a_response_is_framed_for_its_request(void **state UNUSED)
{
    static const struct {
        const char *request;
        struct http_head head;
        const char *wire;
        bool closes;
    } cases[] = {
        {GET,
         {.status = 200, .body = BODY_STREAMED},
         "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nSum: 1\r\n\r\n"},
        {GET, {.status = 204, .body = BODY_SIZED, .length = 2}, "HTTP/1.1 204 No Content\r\n\r\n"},
        {GET,
         {.status = 304, .reason = SLICE_INIT("Same"), .body = BODY_OMITTED, .length = 9},
         "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n"},
        {"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n",
         {.status = 299, .body = BODY_SIZED, .length = 2},
         "HTTP/1.1 299 Status\r\nContent-Length: 2\r\n\r\n"},
        {"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
         {.status = 200, .body = BODY_SIZED, .length = 2},
         LAST_ANSWER,
         true},
        {"GET / HTTP/1.0\r\n\r\n",
         {.status = 200, .body = BODY_SIZED, .length = 2},
         LAST_ANSWER,
         true},
        {"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
         {.status = 200, .body = BODY_SIZED, .length = 2},
         "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\nhi"},
        {"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
         {.status = 200, .body = BODY_STREAMED},
         "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhi",
         true},
        {"CONNECT a:1 HTTP/1.1\r\n\r\n" GET,
         {.status = 403, .body = BODY_SIZED, .length = 2},
         "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi",
         true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct party *party = receive(cases[i].request);
        struct field field;
        struct http_fields trailers = one_field(&field, "Sum", "1");
        party_send_head(party, cases[i].head);
        http_stream_send_data(party->stream, SLICE("hi"));
        http_stream_send_end(party->stream, &trailers);
        party_release(party);
        assert_wire(cases[i].wire);
        assert_told(cases[i].closes ? "<closed>" : "");
        assert_int_equal(rig.saw_fin, cases[i].closes);
    }
}

static void test_interim_responses_reach_only_http_1_1(void **state UNUSED)
{
    party_send_head(receive(GET), response_head(100, BODY_NONE, 0));
    assert_wire("HTTP/1.1 100 Continue\r\n\r\n");
    party_send_head(receive("GET / HTTP/1.0\r\n\r\n"), response_head(100, BODY_NONE, 0));
    assert_wire("");
}

static void test_an_early_response_closes_unless_the_body_is_all_here(void **state UNUSED)
{
    party_answer(receive("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n"), "hi");
    rig_send(SLICE(GET));
    assert_told("<closed>");
    assert_wire(LAST_ANSWER);

    rig_serve(HTTP_1);
    rig.near->first_appetite = 0;
    rig_send(SLICE("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\nabc" GET));
    party_answer(party_last(rig.near), "hi");
    assert_told("<PUT a / sized=3><GET a /><end>");
    assert_wire(ANSWER);
}

static void test_a_response_that_is_not_ended_is_reset(void **state UNUSED)
{
    struct party *party = receive("GET / HTTP/1.0\r\n\r\n");
    party_send_head(party, response_head(200, BODY_STREAMED, 0));
    http_stream_send_data(party->stream, SLICE("hi"));
    party_release(party);
    assert_wire("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhi");
    rig_wait(60);
    rig_read();
    assert_true(rig.saw_reset);
}

static void test_a_client_that_leaves_fails_its_stream(void **state UNUSED)
{
    receive("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n");
    rig_half_close();
    assert_told("<client_gone><closed>");

    receive(GET);
    rig_reset();
    assert_told("<client_gone><closed>");

    rig_serve(HTTP_1);
    rig_send(SLICE("GET / HT"));
    rig_half_close();
    assert_told("<bad_request><closed>");

    party_answer(receive(GET), "hi");
    rig_reset();
    assert_told("<closed>");
}

static void test_a_granted_upgrade_carries_raw_bytes_and_half_closes(void **state UNUSED)
{
    struct party *party = receive(UPGRADE "early");
    party_send_head(party, (struct http_head){.status = 101, .upgrade = SLICE("websocket")});
    assert_told("early");
    rig_half_close();
    assert_told("<end>");
    http_stream_send_data(party->stream, SLICE("frame"));
    http_stream_send_end(party->stream, NULL);
    assert_wire("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"
                "Connection: Upgrade\r\n\r\nframe");
    assert_true(rig.saw_fin);
}

static void test_what_follows_a_declined_upgrade_is_a_request_of_its_own(void **state UNUSED)
{
    struct party *party = receive(UPGRADE GET);
    party_send_head(party, response_head(200, BODY_NONE, 0));
    assert_told("<end>");
    http_stream_send_end(party->stream, NULL);
    party_release(party);
    assert_told("<GET a /><end>");

    party_send_head(party_last(rig.near), response_head(101, BODY_NONE, 0));
    assert_told("<origin_protocol_error><closed>");
}

static void test_connect_gives_up_its_transport(void **state UNUSED)
{
    struct party *party = receive("CONNECT a:22 HTTP/1.1\r\n\r\nSSH");
    struct stream *transport = http_stream_take_transport(party->stream);
    party->stream = NULL;
    rig.near->connection = NULL;
    assert_slice(stream_input(transport), "SSH");
    stream_close(transport, CLOSE_NOW);
    assert_told("");
}

static void test_a_client_that_never_reads_gets_no_further(void **state UNUSED)
{
    struct party *party = receive(GET GET);
    party_send_head(party, response_head(200, BODY_STREAMED, 0));
    for (; !http_stream_congested(party->stream); rig_settle())
        http_stream_send_data(party->stream, filler(100 * KIB));
    http_stream_send_data(party->stream, filler(MIB));
    http_stream_send_end(party->stream, NULL);
    party_release(party);
    assert_told("");
    rig_read();
    assert_told("<GET a /><end>");
}

static void test_a_trickled_head_times_out_and_a_silent_client_is_dropped(void **state UNUSED)
{
    rig_timeouts.head_ms = 100;
    party_answer(receive(GET), "hi");
    rig_wait(150);
    assert_told("");
    for (int i = 0; i < 5; i++, rig_wait(30))
        rig_send(SLICE("G"));
    assert_told("<client_timeout><closed>");

    rig_serve(HTTP_1);
    rig_wait(150);
    assert_told("<closed>");
    assert_wire("");
}

static void test_the_idle_timeout_spares_a_stream(void **state UNUSED)
{
    rig_timeouts = (struct http_timeouts){50, 50};
    struct party *party = receive(GET);
    rig_wait(120);
    assert_told("");
    party_answer(party, "hi");
    rig_wait(120);
    assert_told("<closed>");
}

static void test_draining_waits_a_moment_for_one_last_request(void **state UNUSED)
{
    party_answer(receive(GET), "hi");
    http_connection_drain(rig.near->connection);
    assert_wire(ANSWER);
    rig_send(SLICE(GET));
    party_answer(party_last(rig.near), "hi");
    assert_wire(LAST_ANSWER);

    rig_serve(HTTP_1);
    http_connection_drain(rig.near->connection);
    rig_wait(HTTP_DRAIN_GRACE_MS + 50);
    assert_told("<closed>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_pipelined_requests_come_in_turn_and_outlast_a_half_close),
        RIG_TEST(test_a_response_is_framed_for_its_request),
        RIG_TEST(test_interim_responses_reach_only_http_1_1),
        RIG_TEST(test_an_early_response_closes_unless_the_body_is_all_here),
        RIG_TEST(test_a_response_that_is_not_ended_is_reset),
        RIG_TEST(test_a_client_that_leaves_fails_its_stream),
        RIG_TEST(test_a_granted_upgrade_carries_raw_bytes_and_half_closes),
        RIG_TEST(test_what_follows_a_declined_upgrade_is_a_request_of_its_own),
        RIG_TEST(test_connect_gives_up_its_transport),
        RIG_TEST(test_a_client_that_never_reads_gets_no_further),
        RIG_TEST(test_a_trickled_head_times_out_and_a_silent_client_is_dropped),
        RIG_TEST(test_the_idle_timeout_spares_a_stream),
        RIG_TEST(test_draining_waits_a_moment_for_one_last_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
