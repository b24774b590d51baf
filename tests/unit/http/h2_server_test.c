/* An HTTP/2 connection toward a client. */
#include "h2_wire.h"
#include "http/h2/session.h"

#define TO ":scheme=https|:authority=a|:path=/"
#define GET ":method=GET|" TO
#define PUT ":method=PUT|" TO

static struct party *receive(uint8_t flags, uint32_t id, const char *fields)
{
    send_headers(flags, id, fields);
    buf_free(&rig.near->log);
    return party_last(rig.near);
}

static void test_requests_map_to_heads_at_every_split(void **state UNUSED)
{
    static const struct {
        uint8_t flags;
        const char *fields, *told;
    } cases[] = {
        {END, GET "|a=1|te=trailers", "<GET https://a / te a=1><end>"},
        {END, GET "|cookie=a=1|b=2|cookie=|cookie=c=3",
         "<GET https://a / b=2 cookie=a=1; c=3><end>"},
        {END, ":method=GET|:scheme=https|:path=/|host=a", "<GET https://a /><end>"},
        {END, GET "|host=A:443", "<GET https://a /><end>"},
        {END, PUT, "<PUT https://a / sized=0><end>"},
        {0, PUT "|content-length=5", "<PUT https://a / sized=5>"},
        {0, GET, "<GET https://a / streamed>"},
        {0, ":method=CONNECT|:authority=a:22", "<CONNECT a:22  streamed>"},
        {END, GET "|host=b", "<name_mismatch>"},
        {END, GET "#x", "<bad_url>"},
        {END, ":method=GET|:scheme=ftp|:authority=a|:path=x", "<bad_url>"},
        {END, GET "|a=1\r\nhost: b", "<bad_request>"},
        {END, GET "|a b=1", "<bad_request>"},
        {END, GET "|Upper=1", "<protocol_error>"},
        {END, GET " HTTP/1.1", "<protocol_error>"},
        {END, GET "|:path=/other", "<protocol_error>"},
        {END, ":method=GET /x|" TO, "<protocol_error>"},
        {END, ":method=GET|:scheme=https|:path=/", "<protocol_error>"},
        {0, PUT "|transfer-encoding=chunked", "<protocol_error>"},
        {0, PUT "|content-length=1|content-length=2", "<protocol_error>"},
        {END, PUT "|content-length=5", "<protocol_error>"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf bytes = {0};
        add_headers(&bytes, cases[i].flags, 1, cases[i].fields);
        for (size_t split = 0; split < bytes.len; split++) {
            h2_serve();
            rig_send_split(buf_slice(&bytes), split);
            /* Newer versions of nghttp2 end the connection too. */
            const char *log = buf_text(&rig.near->log);
            if (strncmp(log, cases[i].told, strlen(cases[i].told)) != 0)
                fail_msg("%s split at %zu gave %s", cases[i].fields, split, log);
        }
    }
}

static void test_a_body_that_belies_its_length_never_ends(void **state UNUSED)
{
    for (size_t len = 1; len <= 3; len += 2) {
        h2_serve();
        struct party *party = receive(0, 1, PUT "|content-length=2");
        send_frame(NGHTTP2_DATA, END, 1, filler(len));
        assert_false(party->ended);
        assert_non_null(strstr(buf_text(&rig.near->log), "<protocol_error>"));
    }
}

static void check_limit(const char *start, const char *piece, size_t times, unsigned status)
{
    AUTO_BUF struct buf fields = {0}, expected = {0};
    buf_add_text(&fields, start);
    for (size_t i = 0; i < times; i++)
        buf_add_text(&fields, piece);
    h2_serve();
    send_headers(END, 1, buf_text(&fields));
    if (status)
        buf_printf(&expected, "[1 HEADERS :status=%u END]", status);
    assert_frames(buf_text(&expected));
    assert_int_equal(party_last(rig.near)->ended, !status);
    assert_non_null(rig.near->connection);
}

static void test_each_size_limit_holds_on_both_sides(void **state UNUSED)
{
    size_t fixed =
        strlen(GET "|a=") + 1 + 2 * 5; /* A field counts four bytes more than its text. */
    for (unsigned over = 0; over <= 1; over++) {
        check_limit(GET "|a=", "x", HTTP_HEAD_BYTES - fixed + over, over * 431);
        check_limit(GET, "|a=", HTTP_MAX_FIELDS + over, over * 431);
        check_limit(GET, "x", HTTP_TARGET_BYTES - 1 + over, over * 414);
    }
    check_limit(GET, "x", HTTP_HEAD_BYTES - 10, 414);
}

static void test_oversized_trailers_fail_the_request(void **state UNUSED)
{
    AUTO_BUF struct buf fields = {0};
    for (int i = 0; i <= HTTP_MAX_FIELDS; i++)
        buf_add_text(&fields, "a=|");
    h2_serve();
    receive(0, 1, PUT);
    send_headers(END, 1, buf_text(&fields));
    assert_told("<head_too_large>");
}

static void test_a_compression_bomb_ends_the_connection(void **state UNUSED)
{
    AUTO_BUF struct buf block = {0};
    buf_add(&block, SLICE("\x40\x01k\x7f\x81\x1e")); /* Indexes a value of 3,968 bytes. */
    buf_add(&block, filler(3968));
    for (int i = 0; i < 1000; i++)
        buf_add_byte(&block, (char)(0x80 | 62));
    h2_serve();
    send_frame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, 1, buf_slice(&block));
    assert_told("<protocol_error><closed protocol_error>");
}

static void test_a_response_is_framed_for_its_request(void **state UNUSED)
{
    h2_serve();
    struct party *party = receive(END, 1, GET);
    struct http_head head = response_head(200, BODY_NONE, 0);
    struct field field;
    head.fields = one_field(&field, "Grpc-Status", "5");
    party_send_head(party, head);
    assert_frames("[1 HEADERS :status=200 grpc-status=5 END]");

    party_answer(receive(END, 3, ":method=HEAD|" TO), "hi");
    assert_frames("[3 HEADERS :status=200 content-length=2 END]");

    party_answer(receive(0, 5, PUT), "hi");
    assert_frames("[5 HEADERS :status=200 content-length=2][5 DATA 2 END]");
    for (size_t sent = 0; sent < 2 * H2_STREAM_WINDOW_BYTES; sent += 16 * KIB)
        send_frame(NGHTTP2_DATA, 0, 5, filler(16 * KIB));
    rig_wait(H2_LINGER_MS + 50);
    assert_frames("[5 RST 0]");

    party = receive(0, 7, ":method=CONNECT|:authority=a:22");
    assert_null(http_stream_take_transport(party->stream));

    party_send_head(receive(END, 9, GET), response_head(101, BODY_NONE, 0));
    assert_frames("[9 RST 2]");
}

static void test_a_stalled_stream_holds_one_window_and_stalls_no_other(void **state UNUSED)
{
    h2_serve();
    rig.near->counts_only = true;
    struct party *slow = receive(0, 1, PUT), *quick = receive(0, 3, PUT);
    slow->appetite = 0;
    for (size_t sent = 0; sent < H2_STREAM_WINDOW_BYTES; sent += 16 * KIB)
        send_frame(NGHTTP2_DATA, 0, 1, filler(16 * KIB));
    assert_frames("");
    assert_int_equal(window_granted, 0);

    size_t sent = 0;
    for (; sent < 20 * MIB; sent += 16 * KIB)
        send_frame(NGHTTP2_DATA, 0, 3, filler(16 * KIB));
    assert_frames("");
    assert_int_equal(quick->received, sent);
    size_t open = H2_STREAM_WINDOW_BYTES + window_granted - sent;
    assert_in_range(open, H2_LARGEST_WINDOW_BYTES / 2, H2_LARGEST_WINDOW_BYTES);

    send_frame(NGHTTP2_DATA, 0, 1, filler(1));
    assert_true(slice_starts(buf_slice(&rig.near->log), SLICE("<protocol_error>")));
}

static void test_responses_that_are_never_read_cannot_pile_up(void **state UNUSED)
{
    enum { EACH_BYTES = 32 * KIB };
    h2_serve();
    send_frame(NGHTTP2_SETTINGS, 0, 0, SLICE("\0\4\0\0\0\0")); /* Every window is 0. */
    struct party *watcher = receive(END, 1, GET);
    for (uint32_t i = 1; i <= H2_UNREAD_BYTES / EACH_BYTES; i++) {
        assert_false(http_stream_congested(watcher->stream));
        struct party *party = receive(END, 1 + 2 * i, GET);
        party_send_head(party, response_head(200, BODY_STREAMED, 0));
        http_stream_send_data(party->stream, filler(EACH_BYTES));
        http_stream_send_end(party->stream, NULL);
        party_release(party);
    }
    assert_true(http_stream_congested(watcher->stream));
    send_frame(NGHTTP2_WINDOW_UPDATE, 0, 3, SLICE("\0\1\0\0"));
    assert_true(watcher->drained);
}

static void test_the_number_of_streams_is_limited(void **state UNUSED)
{
    h2_serve();
    for (uint32_t i = 0; i <= H2_MAX_STREAMS; i++) {
        assert_non_null(rig.near->connection);
        send_headers(END, 1 + 2 * i, GET);
    }
    assert_int_equal(rig.near->party_count, H2_MAX_STREAMS);
}

static void test_rapid_resets_end_the_connection(void **state UNUSED)
{
    h2_serve();
    uint32_t count = 0;
    for (; rig.near->connection && count < 1000; count++) {
        send_headers(END, 1 + 2 * count, GET);
        send_reset(1 + 2 * count, NGHTTP2_CANCEL);
    }
    assert_in_range(count, 513, 900);
    assert_true(slice_ends(buf_slice(&rig.near->log), SLICE("<closed protocol_error>")));
}

static void test_floods_of_empty_frames_end_the_connection(void **state UNUSED)
{
    static const struct {
        uint8_t type;
        uint32_t id;
        struct slice payload;
    } floods[] = {
        {NGHTTP2_PING, 0, SLICE_INIT("12345678")},
        {NGHTTP2_SETTINGS, 0},
        {NGHTTP2_WINDOW_UPDATE, 0, SLICE_INIT("\0\0\0\1")},
        {NGHTTP2_PRIORITY, 1, SLICE_INIT("\0\0\0\0\1")},
        {NGHTTP2_DATA, 1},
    };
    for (size_t i = 0; i < COUNT_OF(floods); i++) {
        h2_serve();
        receive(0, 1, PUT);
        AUTO_BUF struct buf burst = {0};
        for (int n = 0; n < 500; n++)
            add_frame(&burst, floods[i].type, 0, floods[i].id, floods[i].payload);
        rig_send(buf_slice(&burst));
        assert_told("");
        for (int n = 0; n < 5; n++)
            rig_send(buf_slice(&burst));
        assert_told("<protocol_error><closed protocol_error>");
    }
}

static void test_a_broken_connection_is_reported_by_name(void **state UNUSED)
{
    rig_serve(HTTP_2);
    rig_send(SLICE("GET / HTTP/1.1\r\n\r\n"));
    assert_told("<closed protocol_error>");

    h2_serve();
    send_frame(NGHTTP2_DATA, 0, 0, SLICE("x"));
    assert_told("<closed protocol_error>");
    assert_frames("[0 GOAWAY 0 1]");

    h2_serve();
    receive(END, 1, GET);
    receive(END, 3, GET);
    send_reset(1, NGHTTP2_CANCEL);
    assert_told("<client_gone>");
    rig_half_close();
    assert_told("<client_gone><closed>");
}

static void test_a_late_head_and_an_idle_connection_time_out(void **state UNUSED)
{
    rig_timeouts.head_ms = 100;
    h2_serve();
    rig_wait(150);
    assert_told("");
    send_frame(NGHTTP2_HEADERS, 0, 1, SLICE("\x82"));
    rig_wait(150);
    assert_told("<client_timeout><closed client_timeout>");

    rig_timeouts = (struct http_timeouts){RIG_TIMEOUT_MS, 100};
    h2_serve();
    struct party *party = receive(END, 1, GET);
    rig_wait(220);
    party_answer(party, "hi");
    assert_told("");
    rig_wait(220);
    assert_told("<closed>");
}

static void test_draining_warns_first_and_finishes_what_was_on_its_way(void **state UNUSED)
{
    h2_serve();
    http_connection_drain(rig.near->connection);
    assert_frames("[0 GOAWAY 2147483647 0]");
    struct party *party = receive(END, 1, GET);
    rig_wait(HTTP_DRAIN_GRACE_MS + 50);
    assert_frames("[0 GOAWAY 1 0]");
    party_answer(party, "hi");
    assert_told("<closed>");
    assert_non_null(strstr(frames_seen(), "[1 DATA 2 END]"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_requests_map_to_heads_at_every_split),
        RIG_TEST(test_a_body_that_belies_its_length_never_ends),
        RIG_TEST(test_each_size_limit_holds_on_both_sides),
        RIG_TEST(test_oversized_trailers_fail_the_request),
        RIG_TEST(test_a_compression_bomb_ends_the_connection),
        RIG_TEST(test_a_response_is_framed_for_its_request),
        RIG_TEST(test_a_stalled_stream_holds_one_window_and_stalls_no_other),
        RIG_TEST(test_responses_that_are_never_read_cannot_pile_up),
        RIG_TEST(test_the_number_of_streams_is_limited),
        RIG_TEST(test_rapid_resets_end_the_connection),
        RIG_TEST(test_floods_of_empty_frames_end_the_connection),
        RIG_TEST(test_a_broken_connection_is_reported_by_name),
        RIG_TEST(test_a_late_head_and_an_idle_connection_time_out),
        RIG_TEST(test_draining_warns_first_and_finishes_what_was_on_its_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
