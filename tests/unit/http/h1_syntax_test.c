/* What HTTP/1 bytes come to, in both roles. Each input is also split at every byte. */
#include "http/h1/chunks.h"
#include "rig.h"

struct example {
    struct slice bytes;
    const char *told;
};

#define EXAMPLE(bytes, told)                                                                       \
    {                                                                                              \
        SLICE_INIT(bytes), told                                                                    \
    }
#define GET "GET / HTTP/1.1\r\nHost: a\r\n"
#define PUT "PUT / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define MALFORMED "<bad_request><closed>"
#define AMBIGUOUS "<bad_framing><closed>"
#define BAD_URL "<bad_url><closed>"
#define BAD_ORIGIN "<origin_protocol_error><closed>"

static const struct example good_requests[] = {
    EXAMPLE(GET "\r\n", "<GET a /><end>"),
    EXAMPLE("\r\n\r\n" GET "\r\n", "<GET a /><end>"),
    EXAMPLE("GET / HTTP/1.0\r\n\r\n", "<GET  /><end>"),
    EXAMPLE("M-SEARCH /%2f/../\xc3\xa9?a=b HTTP/1.1\r\nhOST:a\r\n\r\n",
            "<M-SEARCH a /%2f/../\xc3\xa9?a=b><end>"),
    EXAMPLE(GET "A: \t1 \t2\t \r\nb:\r\nA:\xff\r\n\r\n", "<GET a / A=1 \t2 b= A=\xff><end>"),
    EXAMPLE("OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n", "<OPTIONS a *><end>"),
    EXAMPLE("OPTIONS http://a HTTP/1.1\r\nHost: a\r\n\r\n", "<OPTIONS http://a *><end>"),
    EXAMPLE("GET http://a HTTP/1.1\r\nHost: A.:80\r\n\r\n", "<GET http://a /><end>"),
    EXAMPLE("GET https://a?q=/ HTTP/1.0\r\n\r\n", "<GET https://a /?q=/><end>"),
    EXAMPLE("GET //b/c HTTP/1.1\r\nHost: a\r\n\r\n", "<GET a //b/c><end>"),
    EXAMPLE("CONNECT a:22 HTTP/1.1\r\nHost: a\r\n\r\nSSH", "<CONNECT a:22 >"),
    EXAMPLE("CONNECT [::1]:22 HTTP/1.1\r\nContent-Length: 0\r\n\r\n",
            "<CONNECT [::1]:22  sized=0>"),
    EXAMPLE(GET "Connection: x, keep-alive\r\nX: 1\r\nKeep-Alive: 5\r\nProxy-Connection: close\r\n"
                "TE: gzip, trailers\r\nUpgrade: websocket\r\nY: 2\r\n\r\n",
            "<GET a / te Y=2><end>"),
    EXAMPLE(PUT "Connection: content-length, host\r\nContent-Length: 2\r\n\r\nhi",
            "<PUT a / sized=2>hi<end>"),
    EXAMPLE(GET "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "<GET a / upgrade:websocket>"),
    EXAMPLE(GET "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n",
            "<GET a /><end>"),
    EXAMPLE(PUT "Connection: upgrade\r\nUpgrade: websocket\r\nContent-Length: 1\r\n\r\nx",
            "<PUT a / sized=1>x<end>"),
    EXAMPLE(PUT "Content-Length: 003\r\n\r\nabc", "<PUT a / sized=3>abc<end>"),
    EXAMPLE(PUT CHUNKED "2\r\nab\r\n00A ;x=\"y\"\r\n0123\r\n6789\r\n0\r\n\r\n",
            "<PUT a / streamed>ab0123\r\n6789<end>"),
    EXAMPLE(PUT CHUNKED "0\r\nSum: 1\r\nHost: b\r\nAuthorization: x\r\nContent-Length: 1\r\n\r\n",
            "<PUT a / streamed><end Sum=1>"),
};

static const struct example bad_requests[] = {
    EXAMPLE("\x16\x03\x01", MALFORMED),
    EXAMPLE("SSH-2.0-x\r\n", MALFORMED),
    EXAMPLE("GET /\r\n", MALFORMED),
    EXAMPLE("\r\n\r\n\r\n\r\n\r\n" GET "\r\n", MALFORMED),
    EXAMPLE(" " GET "\r\n", MALFORMED),
    EXAMPLE("GET  / HTTP/1.1\r\nHost: a\r\n\r\n", MALFORMED),
    EXAMPLE("GET /a b HTTP/1.1\r\nHost: a\r\n\r\n", MALFORMED),
    EXAMPLE("GET / HTTP/1.1 \r\nHost: a\r\n\r\n", MALFORMED),
    EXAMPLE("GET / HTTP/1.2\r\nHost: a\r\n\r\n", MALFORMED),
    EXAMPLE("GET / http/1.1\r\nHost: a\r\n\r\n", MALFORMED),
    EXAMPLE(HTTP2_PREFACE, MALFORMED),
    EXAMPLE("GET / HTTP/1.1\nHost: a\n\n", MALFORMED),
    EXAMPLE(GET "A: 1\nB: 2\r\n\r\n", MALFORMED),
    EXAMPLE(GET "\n", MALFORMED),
    EXAMPLE(GET "A: 1\rB: 2\r\n\r\n", MALFORMED),
    EXAMPLE(GET "A: 1\r\r\n\r\n", MALFORMED),
    EXAMPLE(GET "A: \0\r\n\r\n", MALFORMED),
    EXAMPLE(GET "A: 1\r\n 2\r\n\r\n", MALFORMED),
    EXAMPLE(GET "A : 1\r\n\r\n", MALFORMED),
    EXAMPLE(GET ": 1\r\n\r\n", MALFORMED),
    EXAMPLE(GET "A\r\n\r\n", MALFORMED),
    EXAMPLE(GET "Host: a\r\n\r\n", MALFORMED),
    EXAMPLE("GET / HTTP/1.1\r\n\r\n", MALFORMED),
    EXAMPLE("GET / HTTP/1.1\r\nHost:\r\n\r\n", MALFORMED),
    EXAMPLE("GET x HTTP/1.1\r\nHost: a\r\n\r\n", BAD_URL),
    EXAMPLE("GET * HTTP/1.1\r\nHost: a\r\n\r\n", BAD_URL),
    EXAMPLE("GET a:80 HTTP/1.1\r\nHost: a\r\n\r\n", BAD_URL),
    EXAMPLE("GET http:///x HTTP/1.1\r\nHost: a\r\n\r\n", BAD_URL),
    EXAMPLE("GET /#x HTTP/1.1\r\nHost: a\r\n\r\n", BAD_URL),
    EXAMPLE("GET /\tx HTTP/1.1\r\nHost: a\r\n\r\n", BAD_URL),
    EXAMPLE("GET http://a/ HTTP/1.1\r\nHost: b\r\n\r\n", "<name_mismatch><closed>"),
    EXAMPLE("GET http://a:81/ HTTP/1.1\r\nHost: a\r\n\r\n", "<name_mismatch><closed>"),
    EXAMPLE("CONNECT a:1 HTTP/1.1\r\nHost: a:2\r\n\r\n", "<name_mismatch><closed>"),
    EXAMPLE("CONNECT a:1 HTTP/1.1\r\nContent-Length: 1\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: 3\r\n" CHUNKED, AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: 1, 1\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: 1,\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: +1\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: 0x1\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length:\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Content-Length: 9223372036854775808\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Transfer-Encoding: gzip, chunked\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Transfer-Encoding: identity\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Transfer-Encoding:\r\n\r\n", AMBIGUOUS),
    EXAMPLE(PUT "Transfer-Encoding: chunked\r\n" CHUNKED, AMBIGUOUS),
    EXAMPLE("PUT / HTTP/1.0\r\n" CHUNKED, AMBIGUOUS),
};

/* A head that came first has been delivered by the time these are found. */
static const struct example bad_chunks[] = {
    EXAMPLE(PUT CHUNKED "\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "1\nx", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED " 1\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "1 \r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "-1\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "0x1\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "1;a\rb\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "1;a\nb\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "8000000000000000\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "10000000000000001\r\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "1\r\nxy", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "1\r\nx\n", AMBIGUOUS),
    EXAMPLE(PUT CHUNKED "0\r\n\n", MALFORMED),
    EXAMPLE(PUT CHUNKED "0\r\n" GET "\r\n", MALFORMED),
};

static const struct example responses[] = {
    EXAMPLE(OK "Content-Length: 2\r\nA: 1\r\n\r\nhi", "<200 OK sized=2 A=1>hi<end>"),
    EXAMPLE("\r\nHTTP/1.1 999\r\nContent-Length: 0\r\n\r\n", "<999 sized=0><end>"),
    EXAMPLE("HTTP/1.0  404 Not here \nA : 1\n\nbody", "<404 Not here streamed A=1>body"),
    EXAMPLE(OK "A: 1\r\n\t2\r\n \r\nB:\r\n 3\r\n\r\n", "<200 OK streamed A=1   2 B=3>"),
    EXAMPLE(OK "Content-Length: 1, 1\r\nContent-Length: 1\r\n\r\nx", "<200 OK sized=1>x<end>"),
    EXAMPLE(OK "Transfer-Encoding: identity\r\nContent-Length: 1\r\n\r\nx",
            "<200 OK sized=1>x<end>"),
    EXAMPLE(OK CHUNKED "2   \r\nhi\r\n0\r\nSum: 1\r\n\r\n", "<200 OK streamed>hi<end Sum=1>"),
    EXAMPLE("HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103\r\nLink: a\r\n\r\nHTTP/1.1 204\r\n\r\n",
            "<100 Go><103 Link=a><204><end>"),
    EXAMPLE("HTTP/1.1 204\r\nContent-Length: 0\r\n\r\n", "<204><end>"),
    EXAMPLE("HTTP/1.1 304\r\nContent-Length: 7\r\n\r\n", "<304 omitted=7><end>"),
    EXAMPLE("HTTP/1.1 304\r\n" CHUNKED, "<304><end>"),
    EXAMPLE("SSH-2.0", BAD_ORIGIN),
    EXAMPLE("HTTP/2 200\r\n\r\n", BAD_ORIGIN),
    EXAMPLE("HTTP/1.1200\r\n\r\n", BAD_ORIGIN),
    EXAMPLE("HTTP/1.1 20\r\n\r\n", BAD_ORIGIN),
    EXAMPLE("HTTP/1.1 099\r\n\r\n", BAD_ORIGIN),
    EXAMPLE("HTTP/1.1 200 O\rK\r\n\r\n", BAD_ORIGIN),
    EXAMPLE("HTTP/1.1 101\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", BAD_ORIGIN),
    EXAMPLE(OK " A: 1\r\n\r\n", BAD_ORIGIN),
    EXAMPLE(OK "A b: 1\r\n\r\n", BAD_ORIGIN),
    EXAMPLE(OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", BAD_ORIGIN),
    EXAMPLE(OK "Content-Length: 1\r\n" CHUNKED, BAD_ORIGIN),
    EXAMPLE(OK "Transfer-Encoding: gzip, chunked\r\n\r\n", BAD_ORIGIN),
    EXAMPLE(OK CHUNKED "1\r\nxy", "<200 OK streamed>x" BAD_ORIGIN),
};

enum role { SERVER, SERVER_ENDING, CLIENT };

static void check(enum role role, struct slice bytes, size_t split, const char *told)
{
    if (role == CLIENT) {
        rig_connect(HTTP_1);
        party_ask("GET");
    } else {
        rig_serve(HTTP_1);
    }
    rig_send_split(bytes, split);
    struct slice log = buf_slice(&rig.near->log);
    bool only_the_end = role == SERVER_ENDING && split;
    if (!(only_the_end ? slice_ends : slice_equal)(log, slice_of(told)))
        fail_msg("%.*s\nsplit at %zu gave %.*s, not %s", SLICE_ARG(slice_first(bytes, 200)), split,
                 SLICE_ARG(slice_first(log, 200)), told);
}

static void check_every_split(enum role role, const struct example *examples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t split = 0; split < examples[i].bytes.len; split++)
            check(role, examples[i].bytes, split, examples[i].told);
}

static void test_requests_are_read(void **state UNUSED)
{
    check_every_split(SERVER, good_requests, COUNT_OF(good_requests));
}

static void test_malformed_and_ambiguous_requests_are_refused(void **state UNUSED)
{
    check_every_split(SERVER, bad_requests, COUNT_OF(bad_requests));
}

static void test_bad_chunks_are_refused_and_with_their_head_if_they_came_together(void **s UNUSED)
{
    check_every_split(SERVER_ENDING, bad_chunks, COUNT_OF(bad_chunks));
}

static void test_responses_are_read_leniently_unless_ambiguous(void **state UNUSED)
{
    check_every_split(CLIENT, responses, COUNT_OF(responses));
}

/* Sends `before`, `piece` so many times, and `after`. With no `refusal` the message must end. */
static void check_size(enum role role, const char *before, const char *piece, size_t times,
                       const char *after, const char *refusal)
{
    AUTO_BUF struct buf bytes = {0};
    buf_add_text(&bytes, before);
    for (size_t i = 0; i < times; i++)
        buf_add_text(&bytes, piece);
    buf_add_text(&bytes, after);
    for (size_t split = 1; split < bytes.len; split += bytes.len / 3) {
        role == CLIENT ? rig_connect(HTTP_1) : rig_serve(HTTP_1);
        if (role == CLIENT)
            party_ask("HEAD");
        rig_send_split(buf_slice(&bytes), split);
        struct slice log = buf_slice(&rig.near->log);
        const char *ending = refusal ? refusal : "<end>";
        assert_slice(slice_after(log, log.len - strlen(ending)), ending);
    }
}

static void test_each_size_limit_holds_on_both_sides(void **state UNUSED)
{
    static const char large[] = "<head_too_large><closed>", too_long[] = "<url_too_long><closed>";
    static const char line_end[] = " HTTP/1.1\r\nHost: a\r\n\r\n";
    for (size_t over = 0; over <= 1; over++) {
        check_size(SERVER, GET "A:", "x", HTTP_HEAD_BYTES - strlen(GET) - 6 + over, "\r\n\r\n",
                   over ? large : NULL);
        check_size(CLIENT, OK "A:", "x", HTTP_HEAD_BYTES - strlen(OK) - 6 + over, "\r\n\r\n",
                   over ? BAD_ORIGIN : NULL);
        check_size(SERVER, "GET /", "x", HTTP_TARGET_BYTES - 1 + over, line_end,
                   over ? too_long : NULL);
        check_size(SERVER, GET, "A:\r\n", HTTP_MAX_FIELDS - 1 + over, "\r\n", over ? large : NULL);
        check_size(CLIENT, OK, "A:\r\n", HTTP_MAX_FIELDS + over, "\r\n", over ? BAD_ORIGIN : NULL);
        check_size(SERVER, GET "Connection:", "a,", HTTP_CONNECTION_OPTIONS + over, "\r\n\r\n",
                   over ? large : NULL);
        check_size(SERVER, PUT CHUNKED "0;", "x", CHUNK_LINE_BYTES - 4 + over, "\r\n\r\n",
                   over ? AMBIGUOUS : NULL);
        check_size(SERVER, PUT CHUNKED "0\r\nTE:", "x", HTTP_HEAD_BYTES - 7 + over, "\r\n\r\n",
                   over ? large : NULL);
        check_size(CLIENT, "", "HTTP/1.1 102\r\n\r\n", HTTP_INTERIM_HEADS + over, OK "\r\n",
                   over ? BAD_ORIGIN : NULL);
    }
    check_size(SERVER, "GET /", "x", HTTP_HEAD_BYTES, line_end, too_long);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_requests_are_read),
        RIG_TEST(test_malformed_and_ambiguous_requests_are_refused),
        RIG_TEST(test_bad_chunks_are_refused_and_with_their_head_if_they_came_together),
        RIG_TEST(test_responses_are_read_leniently_unless_ambiguous),
        RIG_TEST(test_each_size_limit_holds_on_both_sides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
