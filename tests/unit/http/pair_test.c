/* What stream.h promises in either version, with our codec at both ends. */
#include "rig.h"

static enum http_version version;

static struct party *begin_upload(enum http_body body, uint64_t length)
{
    rig_pair(version);
    struct party *party = party_open();
    party_send_head(party, request_head("PUT", body, length));
    rig_settle();
    buf_free(&rig.far->log);
    return party;
}

static void test_both_bodies_stream_at_once_and_carry_trailers(void **state UNUSED)
{
    struct party *client = begin_upload(BODY_STREAMED, 0), *server = party_last(rig.far);
    struct field field;
    struct http_fields trailers = one_field(&field, "grpc-status", "0");
    party_send_head(server, response_head(103, BODY_NONE, 0));
    party_send_head(server, response_head(299, BODY_STREAMED, 0));
    http_stream_send_data(server->stream, SLICE("one"));
    assert_told(version == HTTP_1 ? "<103 Early Hints><299 Status streamed>one"
                                  : "<103><299 streamed>one");
    http_stream_send_data(client->stream, SLICE("two"));
    http_stream_send_end(client->stream, &trailers);
    assert_log(rig.far, "two<end grpc-status=0>");
    http_stream_send_end(server->stream, &trailers);
    party_release(server);
    assert_told("<end grpc-status=0>");
}

static void test_a_connection_serves_many_requests(void **state UNUSED)
{
    rig_pair(version);
    for (int i = 0; i < RIG_STREAMS; i++) {
        struct party *party = party_ask(i % 2 ? "HEAD" : "GET");
        party_answer(party_last(rig.far), "hi");
        assert_true(party->ended);
        assert_int_equal(party->received, i % 2 ? 0 : 2);
        party_release(party);
        rig_settle();
        assert_int_equal(http_connection_streams(rig.near->connection), 0);
    }
    assert_true(http_connection_version_confirmed(rig.near->connection));
}

static void test_a_stalled_reader_pushes_back_and_loses_nothing(void **state UNUSED)
{
    uint64_t seed = 1;
    struct party *client = begin_upload(BODY_STREAMED, 0), *server = party_last(rig.far);
    rig.far->counts_only = true;
    size_t sent = 0;
    for (int round = 0; round < 4; round++) {
        server->appetite = test_random(&seed) % MIB;
        size_t before = sent;
        for (; !http_stream_congested(client->stream); rig_settle()) {
            size_t len = 1 + test_random(&seed) % (50 * KIB);
            http_stream_send_data(client->stream, filler(len));
            sent += len;
            assert_true(sent - before < 64 * MIB);
        }
        client->drained = false;
        party_feed(server, SIZE_MAX);
        for (int i = 0; i < 2000 && server->received < sent; i++)
            rig_wait(1);
        assert_int_equal(server->received, sent);
        assert_true(client->drained);
    }
    http_stream_send_end(client->stream, NULL);
    assert_log(rig.far, "<end>");
}

static void test_a_cut_response_delivers_what_was_sent_and_then_fails(void **state UNUSED)
{
    rig_pair(version);
    party_ask("GET");
    struct party *server = party_last(rig.far);
    party_send_head(server, response_head(200, BODY_STREAMED, 0));
    http_stream_send_data(server->stream, SLICE("part"));
    party_release(server);
    rig_wait(100);
    assert_told(version == HTTP_1 ? "<200 OK streamed>part<origin_closed><closed>"
                                  : "<200 streamed>part<origin_closed>");
}

static void test_a_body_of_the_wrong_length_is_cut(void **state UNUSED)
{
    for (size_t len = 1; len <= 3; len += 2) {
        struct party *client = begin_upload(BODY_SIZED, 2);
        http_stream_send_data(client->stream, filler(len));
        http_stream_send_end(client->stream, NULL);
        rig_wait(100);
        assert_non_null(strstr(buf_text(&rig.near->log), "<bad_framing>"));
        assert_non_null(strstr(buf_text(&rig.far->log), "<client_gone>"));
    }
}

static void test_a_secret_cannot_add_a_line_to_a_head(void **state UNUSED)
{
    rig_pair(version);
    struct http_head head = request_head("GET", BODY_NONE, 0);
    struct field field;
    head.fields = one_field(&field, "key", "a\r\nhost: b");
    field.sensitive = true;
    party_send_head(party_open(), head);
    rig_settle();
    assert_non_null(strstr(buf_text(&rig.near->log), "<secret_unavailable>"));
    assert_int_equal(rig.far->party_count, 0);
}

static void test_an_abort_fails_streams_first_and_lets_a_refusal_out(void **state UNUSED)
{
    rig_pair(version);
    struct party *client = party_ask("GET");
    buf_free(&rig.far->log);
    http_connection_abort(rig.far->connection, FAULT_SHUTDOWN);
    assert_log(rig.far, "<shutting_down><closed>");
    assert_true(slice_starts(buf_slice(&rig.near->log), SLICE("<503")));
    assert_true(client->ended);
}

static void test_a_stream_outlives_its_connection(void **state UNUSED)
{
    struct party *client = begin_upload(BODY_STREAMED, 0);
    party_answer(party_last(rig.far), "hi");
    buf_free(&rig.near->log);
    http_connection_abort(rig.near->connection, FAULT_SHUTDOWN);
    assert_told("<closed>");
    http_stream_send_data(client->stream, SLICE("late"));
    http_stream_send_end(client->stream, NULL);
    http_stream_resume(client->stream);
    assert_false(http_stream_congested(client->stream));
}

static void test_a_drained_origin_connection_finishes_its_stream(void **state UNUSED)
{
    rig_pair(version);
    struct party *client = party_ask("GET");
    http_connection_drain(rig.near->connection);
    assert_int_equal(http_connection_room(rig.near->connection), 0);
    party_answer(party_last(rig.far), "hi");
    assert_int_equal(client->received, 2);
    party_release(client);
    rig_settle();
    assert_null(rig.near->connection);
    assert_null(rig.far->connection);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_both_bodies_stream_at_once_and_carry_trailers),
        RIG_TEST(test_a_connection_serves_many_requests),
        RIG_TEST(test_a_stalled_reader_pushes_back_and_loses_nothing),
        RIG_TEST(test_a_cut_response_delivers_what_was_sent_and_then_fails),
        RIG_TEST(test_a_body_of_the_wrong_length_is_cut),
        RIG_TEST(test_a_secret_cannot_add_a_line_to_a_head),
        RIG_TEST(test_an_abort_fails_streams_first_and_lets_a_refusal_out),
        RIG_TEST(test_a_stream_outlives_its_connection),
        RIG_TEST(test_a_drained_origin_connection_finishes_its_stream),
    };
    version = HTTP_1;
    int failures = cmocka_run_group_tests_name("HTTP/1", tests, NULL, NULL);
    version = HTTP_2;
    return failures + cmocka_run_group_tests_name("HTTP/2", tests, NULL, NULL);
}
