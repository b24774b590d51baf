/* An HTTP/2 connection toward an origin. */
#include "h2_wire.h"
#include "http/h2/session.h"

static void test_a_secret_is_never_indexed(void **state UNUSED)
{
    h2_connect();
    struct http_head head = request_head("PUT", BODY_SIZED, 0);
    struct field field;
    head.fields = one_field(&field, "X-Key", "k");
    head.accepts_trailers = head.sensitive_target = field.sensitive = true;
    party_send_head(party_open(), head);
    assert_frames("[1 HEADERS :method=PUT :scheme=http :path=/(never indexed) :authority=a.test"
                  " x-key=k(never indexed) content-length=0 te=trailers END]");
}

static void test_responses_map_to_heads(void **state UNUSED)
{
    static const struct {
        const char *method;
        uint8_t flags;
        const char *fields, *told;
    } cases[] = {
        {"GET", END, ":status=200|grpc-status=5", "<200 grpc-status=5><end>"},
        {"GET", END, ":status=200|content-length=0", "<200 sized=0><end>"},
        {"GET", 0, ":status=200|content-length=0", "<200 streamed>"},
        {"GET", 0, ":status=200|content-length=5|a= 1 ", "<200 sized=5 a=1>"},
        {"GET", END, ":status=304|content-length=5", "<304 omitted=5><end>"},
        {"HEAD", END, ":status=200|content-length=5", "<200 omitted=5><end>"},
        {"GET", 0, ":status=103", "<103>"},
        {"GET", 0, ":status=101", "<origin_protocol_error>"},
        {"GET", 0, ":status=099", "<origin_protocol_error>"},
        {"GET", END, ":status=200|content-length=5", "<origin_protocol_error>"},
        {"GET", END, ":status=200|a=1\r\nb: 2", "<origin_protocol_error>"},
        {"GET", END, "a=1", "<origin_protocol_error>"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        h2_connect();
        party_ask(cases[i].method);
        send_headers(cases[i].flags, 1, cases[i].fields);
        /* Newer versions of nghttp2 end the connection too. */
        assert_slice(slice_first(buf_slice(&rig.near->log), strlen(cases[i].told)), cases[i].told);
    }
}

static void test_endless_interim_responses_fail(void **state UNUSED)
{
    h2_connect();
    struct party *party = party_ask("GET");
    for (int i = 0; i <= HTTP_INTERIM_HEADS; i++) {
        assert_non_null(party->stream);
        send_headers(0, 1, ":status=102");
    }
    assert_null(party->stream);
}

static void test_only_refused_streams_count_as_unprocessed(void **state UNUSED)
{
    h2_connect();
    for (int i = 0; i < 4; i++)
        party_ask("GET");
    send_reset(1, NGHTTP2_REFUSED_STREAM);
    assert_told("<origin_closed unprocessed>");
    send_reset(3, NGHTTP2_INTERNAL_ERROR);
    assert_told("<origin_closed>");
    send_frame(NGHTTP2_GOAWAY, 0, 0, SLICE("\0\0\0\5\0\0\0\0"));
    assert_told("<origin_closed unprocessed>");
    assert_int_equal(http_connection_room(rig.near->connection), 0);
    send_headers(END, 5, ":status=200");
    assert_told("<200><end><closed>");
}

static void test_a_lost_connection_first_delivers_what_it_brought(void **state UNUSED)
{
    h2_connect();
    rig.near->first_appetite = 0;
    struct party *whole = party_ask("GET"), *partial = party_ask("GET");
    party_ask("GET");
    for (uint32_t id = 1; id <= 3; id += 2) {
        send_headers(0, id, ":status=200");
        send_frame(NGHTTP2_DATA, id == 1 ? END : 0, id, SLICE("hi"));
    }
    rig_reset();
    assert_told("<200 streamed><200 streamed><origin_closed stale>");
    assert_int_equal(http_connection_room(rig.near->connection), 0);
    party_feed(whole, 2);
    assert_told("hi<end>");
    party_feed(partial, 2);
    assert_told("hi<origin_closed><closed>");
}

static void test_an_early_response_survives_the_reset_that_declines_the_upload(void **state UNUSED)
{
    h2_connect();
    struct party *party = party_open();
    party_send_head(party, request_head("PUT", BODY_STREAMED, 0));
    http_stream_send_data(party->stream, filler(MIB / 4));
    assert_true(http_stream_congested(party->stream));
    send_headers(END, 1, ":status=401");
    send_reset(1, NGHTTP2_NO_ERROR);
    assert_told("<401><end>");
    assert_true(party->drained);
}

static void test_a_released_stream_is_cancelled_and_frees_its_room(void **state UNUSED)
{
    h2_connect();
    send_frame(NGHTTP2_SETTINGS, 0, 0, SLICE("\0\3\0\0\0\2"));
    struct party *sent = party_ask("GET"), *unsent = party_open();
    assert_int_equal(http_connection_room(rig.near->connection), 0);
    frames_seen();
    party_release(sent);
    party_release(unsent);
    assert_frames("[1 RST 8]");
    assert_int_equal(http_connection_room(rig.near->connection), 2);
}

static void test_an_origin_that_is_not_http_2_is_never_greeted(void **state UNUSED)
{
    rig_connect(HTTP_2);
    assert_false(http_connection_version_confirmed(rig.near->connection));
    rig_send(SLICE("HTTP/1.1 400 Bad Request\r\n\r\n"));
    assert_told("<closed origin_protocol_error>");

    rig_timeouts.head_ms = 50;
    rig_connect(HTTP_2);
    party_ask("GET");
    rig_wait(100);
    assert_told("<origin_protocol_error><closed origin_protocol_error>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_secret_is_never_indexed),
        RIG_TEST(test_responses_map_to_heads),
        RIG_TEST(test_endless_interim_responses_fail),
        RIG_TEST(test_only_refused_streams_count_as_unprocessed),
        RIG_TEST(test_a_lost_connection_first_delivers_what_it_brought),
        RIG_TEST(test_an_early_response_survives_the_reset_that_declines_the_upload),
        RIG_TEST(test_a_released_stream_is_cancelled_and_frees_its_room),
        RIG_TEST(test_an_origin_that_is_not_http_2_is_never_greeted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
