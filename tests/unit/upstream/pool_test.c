/* Pools, waits and the small client, against a server on the same loop. */
#include "base/clock.h"
#include "base/net.h"
#include "unit.h"
#include "upstream/client.h"
#include "upstream/pool.h"

#include <sys/resource.h>

enum { PORT = 8080, MOST_CONNECTIONS = POOL_IDLE_CONNECTIONS + 8 };

static struct world {
    struct loop *loop;
    struct upstream *upstream;
    struct url url;
    int listener;
    struct watch watch;
    struct stream *accepted[MOST_CONNECTIONS];
    size_t accepted_count;
    const char *answer; /* To each request; with NULL, nothing. */
    int hang_ups;       /* So many requests get a reset instead. */
    struct buf heard;

    size_t results;
    struct upstream_result result;
    struct client_response response;
    struct buf body;
} world;

static void serve(void *owner)
{
    struct stream **s = owner;
    struct slice input = stream_input(*s);
    if (!input.len)
        return;
    buf_add(&world.heard, input);
    stream_consume(*s, input.len);
    if (world.hang_ups > 0) {
        world.hang_ups--;
        stream_close(*s, CLOSE_CUT);
        *s = NULL;
    } else {
        stream_write(*s, slice_of(world.answer));
    }
}

static void accept_one(void *owner UNUSED, short ready UNUSED)
{
    struct endpoint peer;
    assert_true(world.accepted_count < MOST_CONNECTIONS);
    struct stream **s = &world.accepted[world.accepted_count++];
    *s = stream_open(world.loop, net_accept(world.listener, &peer));
    stream_set_owner(*s, serve, s);
}

static void configure(const char *address)
{
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    AUTO_BUF struct buf text = {0};
    struct problem problem;
    buf_printf(&text, "version: 1\ngateway: {upstream: {hosts: {a.test: %s}}}\n", address);
    policy_source_set_text(&source, "test.yaml", buf_slice(&text));
    AUTO_POLICY const struct policy *policy = policy_compile(&source, &problem);
    if (!policy ||
        !upstream_configure(world.upstream, policy, &(struct upstream_files){0}, &problem))
        fail_msg("%s", problem.text);
}

static int set_up(void **state UNUSED)
{
    struct problem problem;
    world = (struct world){.loop = loop_new()};
    world.answer = "HTTP/1.1 201\r\nContent-Length: 2\r\n\r\nhi";
    world.upstream = upstream_new(world.loop);
    world.listener =
        net_listen(&(struct endpoint){address_from_v4(0x7f000001), PORT}, SOCK_STREAM, &problem);
    watch_init(&world.watch, world.loop, world.listener, accept_one, NULL);
    configure("127.0.0.1");
    return !watch_want(&world.watch, EV_READ) ||
           !url_parse(SLICE("http://a.test:8080"), &world.url);
}

static int tear_down(void **state UNUSED)
{
    upstream_free(world.upstream);
    for (size_t i = 0; i < world.accepted_count; i++)
        stream_close(world.accepted[i], CLOSE_NOW);
    watch_want(&world.watch, 0);
    close_descriptor(&world.listener);
    loop_run_once(world.loop, 0);
    stream_drop_closing();
    loop_free(world.loop);
    buf_free(&world.heard);
    buf_free(&world.body);
    return 0;
}

#define RUN_UNTIL(condition)                                                                       \
    for (int64_t deadline = clock_ms() + 20000; !(condition); loop_run_once(world.loop, 5))        \
    assert_true(clock_ms() < deadline)

static void on_opened(void *owner UNUSED, const struct upstream_result *result)
{
    static const struct http_stream_handler nothing_is_sent;
    world.results++;
    world.result = *result;
    if (result->stream)
        http_stream_set_owner(result->stream, &nothing_is_sent, NULL);
}

static struct upstream_request request_for(uint64_t pool)
{
    return (struct upstream_request){.url = &world.url, .pool = pool, .unguarded = true};
}

static void use(struct upstream_request request)
{
    struct upstream_wait wait;
    size_t before = world.results;
    upstream_open(world.upstream, &wait, &request, on_opened, NULL);
    assert_int_equal(world.results, before);
    RUN_UNTIL(world.results > before);
    if (world.result.stream)
        http_stream_release(world.result.stream);
    loop_run_once(world.loop, 0);
}

static size_t connections(void)
{
    return upstream_connection_count(world.upstream);
}

static void test_a_connection_is_reused_only_within_its_pool(void **state UNUSED)
{
    use(request_for(1));
    use(request_for(1));
    assert_int_equal(connections(), 1);
    assert_false(verified_peer_is_tls(world.result.peer));
    assert_string_equal(verified_peer_host(world.result.peer)->text, "a.test");
    assert_int_equal(verified_peer_port(world.result.peer), PORT);
    use(request_for(2));
    assert_int_equal(connections(), 2);

    struct upstream_request guarded = {.url = &world.url, .pool = 2};
    use(guarded);
    assert_int_equal(world.result.fault, FAULT_ADDRESS_REFUSED);

    upstream_forget(world.upstream, 1);
    RUN_UNTIL(connections() == 1);
    use(request_for(2));
    assert_int_equal(world.accepted_count, 2);
}

static void test_idle_connections_are_bounded(void **state UNUSED)
{
    for (uint64_t pool = 1; pool <= POOL_IDLE_CONNECTIONS; pool++)
        use(request_for(pool));
    assert_int_equal(connections(), POOL_IDLE_CONNECTIONS);
    use(request_for(0));
    RUN_UNTIL(connections() == POOL_IDLE_CONNECTIONS);
    struct upstream_request oldest = request_for(1);
    assert_false(upstream_reuse(world.upstream, &oldest, &world.result));
}

static void test_a_reload_keeps_the_pool_unless_it_changes_where_names_lead(void **state UNUSED)
{
    use(request_for(1));
    configure("127.0.0.1");
    use(request_for(1));
    assert_int_equal(world.accepted_count, 1);
    configure("127.0.0.2");
    use(request_for(1));
    assert_int_equal(world.result.fault, FAULT_CONNECT);
    assert_int_equal(connections(), 0);
}

static void test_followers_share_a_failure_and_outlive_a_cancelled_leader(void **state UNUSED)
{
    struct upstream_wait waits[3];
    struct upstream_request request = request_for(1);
    world.url.scheme = SCHEME_HTTPS;
    world.answer = NULL;
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        upstream_open(world.upstream, &waits[i], &request, on_opened, NULL);
    RUN_UNTIL(world.heard.len);
    world.answer = "this is no TLS";
    upstream_cancel(&waits[0]);
    RUN_UNTIL(world.results == 2);
    assert_int_equal(world.result.fault, FAULT_ORIGIN_TLS);
    assert_int_equal(world.accepted_count, 2);
}

static void on_response(void *owner UNUSED, const struct client_response *response)
{
    world.results++;
    world.response = *response;
    buf_add(&world.body, response->body);
}

static enum fault call(struct client_request request)
{
    size_t before = world.results;
    if (!request.url.len)
        request.url = SLICE("http://a.test:8080/v1?x");
    assert_non_null(client_send(world.upstream, &request, on_response, NULL));
    assert_int_equal(world.results, before);
    RUN_UNTIL(world.results > before);
    return world.response.fault;
}

#define GET .method = SLICE("GET")

static void test_the_client_sends_and_buffers(void **state UNUSED)
{
    struct field field = {SLICE("X-Token"), SLICE("t")};
    assert_int_equal(call((struct client_request){SLICE("POST"), .fields = &field, .field_count = 1,
                                                  .body = SLICE("{}")}),
                     FAULT_NONE);
    assert_int_equal(world.response.status, 201);
    assert_string_equal(buf_text(&world.body), "hi");
    assert_string_equal(buf_text(&world.heard), "POST /v1?x HTTP/1.1\r\nHost: a.test:8080\r\n"
                                                "X-Token: t\r\nContent-Length: 2\r\n\r\n{}");
}

static void test_the_client_repeats_a_get_on_a_stale_connection_once(void **state UNUSED)
{
    assert_int_equal(call((struct client_request){GET}), FAULT_NONE);
    world.hang_ups = 1;
    assert_int_equal(call((struct client_request){GET}), FAULT_NONE);
    world.hang_ups = 2;
    assert_int_equal(call((struct client_request){GET}), FAULT_ORIGIN_CLOSED);
}

static void test_the_client_has_bounds_and_checks_its_input(void **state UNUSED)
{
    struct field field = {SLICE("X-Token"), SLICE("t\r\nA: b")};
    assert_int_equal(call((struct client_request){GET, .max_response_bytes = 2}), FAULT_NONE);
    assert_int_equal(call((struct client_request){GET, .max_response_bytes = 1}),
                     FAULT_BODY_TOO_LARGE);
    assert_int_equal(call((struct client_request){GET, .url = SLICE("tcp://a.test:1")}),
                     FAULT_BAD_REQUEST);
    assert_int_equal(call((struct client_request){GET, .fields = &field, .field_count = 1}),
                     FAULT_BAD_REQUEST);
    world.answer = NULL;
    assert_int_equal(call((struct client_request){GET, .timeout_ms = 50}), FAULT_ORIGIN_TIMEOUT);
}

int main(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        POOL_TEST(test_a_connection_is_reused_only_within_its_pool),
        POOL_TEST(test_idle_connections_are_bounded),
        POOL_TEST(test_a_reload_keeps_the_pool_unless_it_changes_where_names_lead),
        POOL_TEST(test_followers_share_a_failure_and_outlive_a_cancelled_leader),
        POOL_TEST(test_the_client_sends_and_buffers),
        POOL_TEST(test_the_client_repeats_a_get_on_a_stale_connection_once),
        POOL_TEST(test_the_client_has_bounds_and_checks_its_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
