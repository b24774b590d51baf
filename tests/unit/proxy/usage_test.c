#include "proxy/filter/llm/token_usage.h"

#include "base/file.h"
#include "proxy/filter/llm/charge.h"
#include "proxy/filter/llm/usage_hider.h"
#include "unit.h"

#include <inttypes.h>
#include <unistd.h>

#define RECORDINGS "../shared/data/llm/"

#define CHAT_TEXT                                                                                  \
    "data: {\"model\":\"c-1\",\"choices\":[{\"delta\":{\"content\":\"a \\\"usage\\\":{\"}}],"      \
    "\"usage\":null}"
#define CHAT_USAGE                                                                                 \
    "data: {\"model\":\"c-1\",\"choices\":[],\"usage\":{\"prompt_tokens\":30,"                     \
    "\"completion_tokens\":12,\"total_tokens\":42,\"prompt_tokens_details\":{\"cached_tokens\":8}" \
    "}}"
#define MESSAGE_START                                                                              \
    "event: message_start\ndata: {\"message\":{\"model\":\"a-1\",\"usage\":{\"input_tokens\":5,"   \
    "\"cache_read_input_tokens\":100,\"cache_creation_input_tokens\":20,\"output_tokens\":1}}}"    \
    "\n\n"
#define GEMINI_EARLY                                                                               \
    "{\"candidates\":[{\"content\":{\"parts\":[{\"text\":\"x\"}]}}],\"usageMetadata\":{"           \
    "\"promptTokenCount\":90,\"cachedContentTokenCount\":4,\"totalTokenCount\":90}}"
#define GEMINI_LATER "{\"usageMetadata\":{\"promptTokenCount\":9,\"candidatesTokenCount\":3}}"
#define GEMINI_LAST                                                                                \
    "{\"candidates\":[{\"content\":{\"parts\":[{\"text\":\"y\"}]},\"finishReason\":\"STOP\"}],"    \
    "\"usageMetadata\":{\"promptTokenCount\":9,\"toolUsePromptTokenCount\":2,"                     \
    "\"candidatesTokenCount\":6,\"thoughtsTokenCount\":40,\"totalTokenCount\":57},"                \
    "\"modelVersion\":\"g-1\"}"

/* "CERTAINTY MODEL INPUT/CACHED/WRITTEN OUTPUT". A `step` of 0 is all that is left. */
static void read_reply(struct slice reply, size_t first, size_t step, struct buf *summary,
                       struct buf *completion)
{
    static const char *const certainties[] = {"unknown", "running", "input", "final"};
    struct usage_reader reader;
    usage_reader_init(&reader, completion ? KIB : 0);
    for (size_t size = first; reply.len; size = step ? step : reply.len) {
        usage_reader_feed(&reader, slice_first(reply, size));
        reply = slice_after(reply, size);
    }
    usage_reader_catch_up(&reader);
    struct token_usage usage = reader.usage;
    buf_printf(summary, "%s %.*s %" PRIu64 "/%" PRIu64 "/%" PRIu64 " %" PRIu64,
               certainties[reader.certainty], (int)reader.model.len, reader.model.text, usage.input,
               usage.cached, usage.cache_write, usage.output);
    if (completion)
        buf_add(completion, buf_slice(&reader.completion));
    usage_reader_free(&reader);
}

/* In two pieces at each byte, and in pieces of one byte. */
static void expect_at_every_split(struct slice reply, const char *expected, const char *text)
{
    for (size_t first = 0; first <= reply.len; first++) {
        for (int records = 0; records <= (text != NULL); records++) {
            AUTO_BUF struct buf summary = {0};
            AUTO_BUF struct buf completion = {0};
            read_reply(reply, first, !first, &summary, records ? &completion : NULL);
            assert_string_equal(buf_text(&summary), expected);
            assert_string_equal(buf_text(&completion), records ? text : "");
        }
    }
}

static void test_each_providers_forms_are_counted(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {CHAT_TEXT "\n\n" CHAT_USAGE "\n\ndata: [DONE]\n\n", "final c-1 30/8/0 12",
         "a \"usage\":{"},
        {"\xef\xbb\xbf: hello\r\r" CHAT_USAGE "\r\r", "final c-1 30/8/0 12", ""},
        {"data:{\"usage\":\r\ndata:{\"prompt_tokens\":3}}\r\n\r\n", "final  3/0/0 0", ""},
        {"{\"choices\":[{\"message\":{\"content\":\"hi\"},\"usage\":{\"prompt_tokens\":1}}],"
         "\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":2,\"total_tokens\":19}}",
         "final  7/0/0 12", "hi"},
        {"{\"data\":[{\"embedding\":[0.1,-2e-3]}],\"model\":\"e\",\"usage\":{\"prompt_tokens\":8,"
         "\"total_tokens\":8}}",
         "final e 8/0/0 0", ""},
        {"data: {\"response\":{\"usage\":null}}\n\ndata: {\"delta\":\"yo\"}\n\n"
         "event: response.completed\ndata: {\"response\":{\"model\":\"r-1\",\"output\":[{\"text\":"
         "\"yo\"}],\"usage\":{\"input_tokens\":50,\"input_tokens_details\":{\"cached_tokens\":10,"
         "\"cache_write_tokens\":5},\"output_tokens\":9}}}\n\n",
         "final r-1 50/10/5 9", "yo"},
        {MESSAGE_START "data: {\"delta\":{\"text\":\"ok\"}}\n\n"
                       "data: {\"usage\":{\"output_tokens\":4}}\n\n"
                       "data: {\"usage\":{\"input_tokens\":null,\"output_tokens\":15}}",
         "final a-1 125/100/20 15", "ok"},
        {"data: " GEMINI_EARLY "\r\n\r\ndata: " GEMINI_LAST "\r\n\r\n", "final g-1 11/0/0 46",
         "xy"},
        {"data: " GEMINI_EARLY "\n\ndata: " GEMINI_LATER "\n\ndata: " GEMINI_LAST "\n\n",
         "final g-1 11/0/0 46", "xy"},
        {MESSAGE_START
         "data: {\"usage\":{\"output_tokens\":4,\"iterations\":[{\"input_tokens\":900,"
         "\"output_tokens\":70},{\"input_tokens\":5,\"cache_read_input_tokens\":100,\"output_"
         "tokens\":4}]}}\n\n",
         "final a-1 1005/100/20 74", ""},
        {"[" GEMINI_EARLY ",\r\n" GEMINI_LAST "]", "final g-1 11/0/0 46", "xy"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_at_every_split(slice_of(cases[i][0]), cases[i][1], cases[i][2]);
}

static void test_a_cut_reply_is_not_taken_for_final(UNUSED void **state)
{
    expect_at_every_split(SLICE(CHAT_TEXT "\n\n"), "unknown  0/0/0 0", NULL);
    expect_at_every_split(SLICE(MESSAGE_START), "input a-1 125/100/20 1", NULL);
    expect_at_every_split(SLICE("data: " GEMINI_EARLY "\n\n"), "running  90/4/0 0", NULL);
    expect_at_every_split(SLICE("data: " GEMINI_EARLY "\n\ndata: " GEMINI_EARLY
                                "\n\ndata: " GEMINI_LATER
                                "\n\ndata: {\"usageMetadata\":{\"trafficType\":1}}\n\n"),
                          "running  9/0/0 3", NULL);
    expect_at_every_split(SLICE("data: {\"response\":{\"usage\":{\"input_tokens\":0}}}\n\n"),
                          "unknown  0/0/0 0", NULL);
    expect_at_every_split(SLICE("{\"usage\":{\"prompt_tokens\":12"), "unknown  0/0/0 0", NULL);
}

static void test_recorded_streams_are_exact_at_every_split(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {RECORDINGS "anthropic/basic_response.sse", "final claude-3-opus-latest 11/0/0 6"},
        {RECORDINGS "anthropic/refusal_response.sse", "final claude-opus-4-7 20/0/0 0"},
        {RECORDINGS "anthropic/tool_use_response.sse", "final claude-sonnet-4-20250514 377/0/0 65"},
        {RECORDINGS "openai-chat/1734.sse", "final gpt-4o-2024-08-06 79/0/0 11"},
        {RECORDINGS "openai-chat/2018.sse", "final gpt-4o-2024-08-06 44/0/0 16"},
        {RECORDINGS "openai-chat/4cc5.sse", "final gpt-4o-2024-08-06 79/0/0 1"},
        {RECORDINGS "openai-chat/d615.sse", "final gpt-4o-2024-08-06 19/0/0 177"},
    };
    if (access(RECORDINGS, R_OK) != 0)
        skip();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf reply = {0};
        struct problem problem;
        assert_true(file_read(cases[i][0], MIB, &reply, &problem));
        expect_at_every_split(buf_slice(&reply), cases[i][1], NULL);
    }
}

static void pass(struct usage_hider *hider, struct usage_reader *reader, struct slice bytes,
                 bool last, struct buf *out)
{
    assert_true(usage_hider_pass(hider, reader, &bytes, last));
    buf_add(out, bytes);
}

static void test_the_usage_event_alone_is_hidden(UNUSED void **state)
{
    struct slice first = SLICE(CHAT_TEXT "\n\n");
    struct slice reply = SLICE(CHAT_TEXT "\n\n" CHAT_USAGE "\n\n: ping\n\ndata: [DONE]");
    for (size_t split = 0; split <= reply.len; split++) {
        AUTO_BUF struct buf out = {0};
        struct usage_hider hider = {0};
        struct usage_reader reader;
        usage_reader_init(&reader, 0);
        pass(&hider, &reader, slice_first(reply, split), false, &out);
        assert_int_equal(slice_starts(buf_slice(&out), first), split >= first.len);
        pass(&hider, &reader, slice_after(reply, split), true, &out);
        assert_string_equal(buf_text(&out), CHAT_TEXT "\n\n: ping\n\ndata: [DONE]");
        assert_int_equal(reader.usage.output, 12);
        usage_hider_free(&hider);
        usage_reader_free(&reader);
    }
}

static void test_the_hider_holds_back_no_whole_event_and_no_long_one(UNUSED void **state)
{
    AUTO_BUF struct buf out = {0};
    struct usage_hider hider = {0};
    struct usage_reader reader;
    usage_reader_init(&reader, 0);
    pass(&hider, &reader, SLICE("data: 1\r\n\r"), false, &out);
    pass(&hider, &reader, SLICE("\n"), false, &out);
    assert_string_equal(buf_text(&out), "data: 1\r\n\r\n");
    buf_truncate(&out, 0);
    for (size_t sent = 1; sent <= 2 * HIDDEN_EVENT_BYTES; sent++) {
        pass(&hider, &reader, SLICE("x"), false, &out);
        assert_int_equal(out.len, sent > HIDDEN_EVENT_BYTES ? sent : 0);
    }
    usage_hider_free(&hider);
    usage_reader_free(&reader);
}

static void test_estimates_follow_the_stated_rule(UNUSED void **state)
{
    struct usage_reader reply = {.events = 30};
    struct call_facts facts = {.request_bytes = 401, .has_output = true, .duration_ms = 2500};
    assert_int_equal(charge_estimate(&reply, &facts).input, 101);
    assert_int_equal(charge_estimate(&reply, &facts).output, 4096 + 400);
    facts.max_output_tokens = 50;
    assert_int_equal(charge_estimate(&reply, &facts).output, 50);
    facts.max_output_tokens = 1;
    assert_int_equal(charge_estimate(&reply, &facts).output, 30);
    facts = (struct call_facts){.request_bytes = 60 * MIB};
    assert_int_equal(charge_estimate(&reply, &facts).input, 1000000);
    assert_int_equal(charge_estimate(&reply, &facts).output, 0);
    reply = (struct usage_reader){.usage.input = 7, .certainty = USAGE_INPUT_ONLY};
    assert_int_equal(charge_estimate(&reply, &facts).input, 7);
}

static void test_each_kind_of_token_has_its_price(UNUSED void **state)
{
    struct token_usage usage = {.input = 1000, .cached = 200, .cache_write = 100, .output = 50};
    struct price price = {.input = 3, .cached = 0.3, .cache_write = 3.75, .output = 15};
    assert_int_equal(charge_nano_usd(&usage, &price), 2100000 + 60000 + 375000 + 750000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_providers_forms_are_counted),
        cmocka_unit_test(test_a_cut_reply_is_not_taken_for_final),
        cmocka_unit_test(test_recorded_streams_are_exact_at_every_split),
        cmocka_unit_test(test_the_usage_event_alone_is_hidden),
        cmocka_unit_test(test_the_hider_holds_back_no_whole_event_and_no_long_one),
        cmocka_unit_test(test_estimates_follow_the_stated_rule),
        cmocka_unit_test(test_each_kind_of_token_has_its_price),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
