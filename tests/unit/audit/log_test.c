#include "lines.h"

#include "audit/read/event.h"
#include "audit/write/flood.h"
#include "audit/write/log.h"
#include "base/clock.h"

#include <sys/socket.h>
#include <unistd.h>

/* A log whose sink is the test. */
static struct loop *loop;
static struct audit_log *log_;
static int ends[2];
static json_t *events;
static size_t longest_line;

static int set_up(UNUSED void **state)
{
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    loop = loop_new();
    log_ = audit_log_open(loop, (struct audit_port){ends[1], -1});
    events = json_array();
    longest_line = 0;
    return 0;
}

static int tear_down(UNUSED void **state)
{
    close_descriptor(&ends[0]);
    audit_log_close(log_);
    close(ends[1]);
    loop_free(loop);
    json_decref(events);
    return 0;
}

static void receive(void)
{
    static char packet[2 * AUDIT_LINE_BYTES];
    for (ssize_t n; (n = recv(ends[0], packet, sizeof packet, MSG_DONTWAIT)) > 0;) {
        assert_in_range(n, 1, AUDIT_LINE_BYTES);
        assert_int_equal(packet[n - 1], '\n');
        for (struct slice rest = {packet, n}; rest.len;) {
            struct slice line = slice_take_item(&rest, '\n');
            longest_line = GREATER(longest_line, line.len);
            json_t *event = strict_json(line);
            json_array_append_new(events, event);
        }
    }
}

static size_t drain(void)
{
    while (!audit_log_flush(log_))
        receive();
    receive();
    return json_array_size(events);
}

static json_t *field(size_t event, const char *name)
{
    return json_object_get(json_array_get(events, event), name);
}

static void look_up(const char *sandbox, enum verdict verdict, size_t number)
{
    char name[32];
    snprintf(name, sizeof name, "n%zu.test", number);
    if (!audit_begin_mergeable(log_, "dns", sandbox, verdict, slice_of(name)))
        return;
    audit_verdict(log_, verdict);
    audit_string(log_, "name", name);
    audit_end(log_);
}

static void test_every_kind_of_field_is_written(UNUSED void **state)
{
    audit_begin(log_, "http", "a\"b");
    audit_text(log_, "text", SLICE("x\n\0\xff"));
    audit_string(log_, "none", NULL);
    audit_number(log_, "least", INT64_MIN);
    audit_number(log_, "zero", 0);
    audit_decimal(log_, "small", -5, 3);
    audit_decimal(log_, "large", 1500, 3);
    audit_bool(log_, "yes", true);
    audit_list_begin(log_, "list");
    audit_list_item(log_, SLICE("["));
    audit_list_item(log_, SLICE(""));
    audit_list_end(log_);
    audit_end(log_);
    assert_int_equal(drain(), 1);

    int64_t time_ms;
    assert_true(rfc3339_parse(json_slice(field(0, "ts")), &time_ms));
    assert_in_range(clock_wall_ms() - time_ms, 0, 5000);
    json_object_del(json_array_get(events, 0), "ts");
    json_t *expected = json_loads(
        "{\"v\":1,\"sandbox\":\"a\\\"b\",\"type\":\"http\",\"text\":\"x\\n\\u0000\\ufffd\","
        "\"none\":null,\"least\":-9223372036854775808,\"zero\":0,\"small\":-0.005,\"large\":1.5,"
        "\"yes\":true,\"list\":[\"[\",\"\"]}",
        JSON_ALLOW_NUL, NULL);
    assert_true(json_equal(json_array_get(events, 0), expected));
    json_decref(expected);
}

static void test_a_value_is_cut_past_its_bound_and_not_inside_a_character(UNUSED void **state)
{
    static char text[AUDIT_TEXT_BYTES + 1];
    memset(text, 'a', sizeof text);
    for (size_t len = AUDIT_TEXT_BYTES; len <= sizeof text; len++) {
        text[len - 2] = '\xc3';
        text[len - 1] = '\xa9';
        audit_begin(log_, "http", "s");
        audit_text(log_, "url", (struct slice){text, len});
        audit_end(log_);
        text[len - 2] = 'a';
    }
    assert_int_equal(drain(), 2);
    assert_int_equal(json_string_length(field(0, "url")), AUDIT_TEXT_BYTES);
    assert_null(field(0, "truncated"));
    assert_int_equal(json_string_length(field(1, "url")), AUDIT_TEXT_BYTES - 1);
    assert_true(json_is_true(field(1, "truncated")));
}

static void test_any_event_is_one_bounded_line_that_keeps_its_short_fields(UNUSED void **state)
{
    static char text[200 * KIB];
    uint64_t seed = 1;
    for (size_t round = 0; round < 40; round++) {
        uint64_t mask = round % 2 ? 0xff : 0x07;
        for (size_t i = 0; i < sizeof text; i++)
            text[i] = (char)(test_random(&seed) & mask);
        audit_begin(log_, "llm", "s");
        audit_long_text(log_, "a", (struct slice){text, test_random(&seed) % sizeof text}, MIB);
        audit_list_begin(log_, "b");
        for (size_t items = test_random(&seed) % 200; items; items--)
            audit_list_item(log_, (struct slice){text, test_random(&seed) % 500});
        audit_list_end(log_);
        audit_text(log_, "c", (struct slice){text, test_random(&seed) % sizeof text});
        audit_number(log_, "status", 200);
        audit_end(log_);
        assert_int_equal(drain(), round + 1);
        assert_int_equal(json_integer_value(field(round, "status")), 200);
    }
    assert_in_range(longest_line, 50 * KIB, AUDIT_LINE_BYTES - 1);
}

static void test_events_leave_together_and_soon(UNUSED void **state)
{
    look_up("s", VERDICT_ALLOW, 1);
    look_up("s", VERDICT_ALLOW, 2);
    receive();
    assert_int_equal(json_array_size(events), 0);
    for (int turn = 0; turn < 5 && !json_array_size(events); turn++) {
        loop_run_once(loop, AUDIT_BATCH_MS);
        receive();
    }
    assert_int_equal(json_array_size(events), 2);
}

static void test_a_log_with_no_loop_sends_at_once(UNUSED void **state)
{
    struct audit_log *direct = audit_log_open(NULL, (struct audit_port){ends[1], -1});
    audit_begin(direct, "lifecycle", NULL);
    audit_end(direct);
    receive();
    assert_slice(json_slice(field(0, "type")), "lifecycle");
    assert_string_equal(json_string_value(field(0, "sandbox")), "");
    audit_log_close(direct);
}

static void test_a_flood_is_merged_and_counted_exactly(UNUSED void **state)
{
    enum { FLOOD = 10000 };
    for (size_t i = 0; i < FLOOD_BURST + FLOOD; i++)
        look_up("s", VERDICT_DENY, i < FLOOD_BURST ? i : i % 100);
    assert_int_equal(drain(), FLOOD_BURST + FLOOD_KEYS + 1);

    assert_null(field(FLOOD_BURST - 1, "count"));
    for (size_t i = FLOOD_BURST; i < FLOOD_BURST + FLOOD_KEYS; i++) {
        assert_int_equal(json_integer_value(field(i, "count")), FLOOD / 100);
        assert_null(field(i, "mixed"));
    }
    assert_int_equal(json_integer_value(field(FLOOD_BURST + FLOOD_KEYS, "count")),
                     FLOOD - FLOOD_KEYS * (FLOOD / 100));
    assert_true(json_is_true(field(FLOOD_BURST + FLOOD_KEYS, "mixed")));
}

static void test_a_flood_hides_no_other_sandbox_and_no_other_verdict(UNUSED void **state)
{
    for (size_t i = 0; i < 2 * FLOOD_BURST; i++)
        look_up("noisy", VERDICT_ALLOW, 0);
    look_up("quiet", VERDICT_ALLOW, 0);
    look_up("noisy", VERDICT_DENY, 0);
    assert_int_equal(drain(), FLOOD_BURST + 3);
    assert_slice(json_slice(field(FLOOD_BURST, "sandbox")), "quiet");
    assert_slice(json_slice(field(FLOOD_BURST + 1, "verdict")), "deny");
    assert_null(field(FLOOD_BURST + 1, "count"));
}

static void test_a_merged_line_is_written_unasked_and_the_allowance_returns(UNUSED void **state)
{
    for (size_t i = 0; i < FLOOD_BURST + 5; i++)
        look_up("s", VERDICT_DENY, 0);
    for (int turn = 0; turn < 10 && json_array_size(events) <= FLOOD_BURST; turn++) {
        loop_run_once(loop, FLOOD_PERIOD_MS);
        receive();
    }
    assert_int_equal(json_integer_value(field(FLOOD_BURST, "count")), 5);
    look_up("s", VERDICT_DENY, 0);
    assert_int_equal(drain(), FLOOD_BURST + 2);
    assert_null(field(FLOOD_BURST + 1, "count"));
}

static void test_a_full_backlog_is_unhealthy_and_what_it_loses_is_counted(UNUSED void **state)
{
    static char text[AUDIT_TEXT_BYTES];
    memset(text, 'a', sizeof text);
    enum { FITTING = AUDIT_BACKLOG_BYTES / sizeof text, SENT = FITTING + 500 };
    for (size_t i = 0; i < SENT; i++) {
        if (i == FITTING / 4)
            assert_true(audit_healthy(log_));
        if (i == FITTING * 3 / 4)
            assert_false(audit_healthy(log_));
        audit_begin(log_, "http", "s");
        audit_text(log_, "url", (struct slice){text, sizeof text});
        audit_end(log_);
    }
    size_t kept = drain() - 1;
    assert_true(audit_healthy(log_));
    assert_in_range(kept, FITTING * 9 / 10, SENT - 1);
    assert_slice(json_slice(field(kept, "event")), "events_lost");
    assert_int_equal(json_integer_value(field(kept, "lost")), SENT - kept);
}

static void test_a_log_whose_sink_is_gone_is_unhealthy(UNUSED void **state)
{
    close_descriptor(&ends[0]);
    look_up("s", VERDICT_ALLOW, 0);
    assert_false(audit_log_flush(log_));
    assert_false(audit_healthy(log_));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_every_kind_of_field_is_written),
        TEST(test_a_value_is_cut_past_its_bound_and_not_inside_a_character),
        TEST(test_any_event_is_one_bounded_line_that_keeps_its_short_fields),
        TEST(test_events_leave_together_and_soon),
        TEST(test_a_log_with_no_loop_sends_at_once),
        TEST(test_a_flood_is_merged_and_counted_exactly),
        TEST(test_a_flood_hides_no_other_sandbox_and_no_other_verdict),
        TEST(test_a_merged_line_is_written_unasked_and_the_allowance_returns),
        TEST(test_a_full_backlog_is_unhealthy_and_what_it_loses_is_counted),
        TEST(test_a_log_whose_sink_is_gone_is_unhealthy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
