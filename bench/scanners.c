/* The speed of the meter and of the scrubber alone, on a chat completion stream. Prints JSON. */
#include "base/encoding.h"
#include "proxy/filter/llm/token_usage.h"
#include "secrets/scrub.h"

#include <time.h>

enum { STREAM_BYTES = 8 * MIB, PIECE_BYTES = 16 * KIB, PASSES = 16, SECRETS = 20 };

static void make_stream(struct buf *stream)
{
    static const char *const words[] = {" the", " usage", " of", " sk", "-learn", " keys", ".\\n"};
    for (unsigned i = 0; stream->len < STREAM_BYTES; i++)
        buf_printf(stream,
                   "data: {\"id\":\"chatcmpl-9x7Qa\",\"object\":\"chat.completion.chunk\","
                   "\"created\":1700000000,\"model\":\"m\",\"choices\":[{\"index\":0,\"delta\":{"
                   "\"content\":\"%s\"},\"logprobs\":null,\"finish_reason\":null}],"
                   "\"usage\":null}\n\n",
                   words[i % COUNT_OF(words)]);
    buf_add_text(stream, "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":7,"
                         "\"completion_tokens\":9}}\n\ndata: [DONE]\n\n");
}

/* What Gemini sends without `alt=sse`: one indented array. */
static void make_array(struct buf *array)
{
    for (unsigned i = 0; array->len < STREAM_BYTES; i++)
        buf_printf(array,
                   "%s{\n  \"candidates\": [\n    {\n      \"content\": {\n        \"parts\": [\n"
                   "          {\n            \"text\": \" the usage of keys, as a sentence of a "
                   "reply might describe it.\\n\"\n          }\n        ],\n        \"role\": "
                   "\"model\"\n      }\n    }\n  ],\n  \"usageMetadata\": {\n    "
                   "\"promptTokenCount\": 7,\n    \"candidatesTokenCount\": 9\n  },\n"
                   "  \"modelVersion\": \"m\"\n}",
                   i ? ",\r\n" : "[");
    buf_add_text(array, "]");
}

static int64_t cpu_us(void)
{
    return (int64_t)clock() * 1000000 / CLOCKS_PER_SEC;
}

static double gigabytes_a_second(struct slice stream, int64_t start_us)
{
    return (double)stream.len * PASSES / (double)(cpu_us() - start_us) / 1e3;
}

static double time_meter(struct slice stream)
{
    int64_t start_us = cpu_us();
    for (int pass = 0; pass < PASSES; pass++) {
        struct usage_reader reader;
        usage_reader_init(&reader, 0);
        for (struct slice rest = stream; rest.len; rest = slice_after(rest, PIECE_BYTES))
            usage_reader_feed(&reader, slice_first(rest, PIECE_BYTES));
        usage_reader_finish(&reader);
        INVARIANT(reader.usage.input == 7 && reader.usage.output == 9);
        usage_reader_free(&reader);
    }
    return gigabytes_a_second(stream, start_us);
}

static struct slice make_secret(struct arena *arena, size_t number)
{
    static const char *const prefixes[] = {"sk-proj-", "ghs_", "AIza", ""};
    char noise[30];
    AUTO_BUF struct buf text = {0};
    random_fill(noise, sizeof noise);
    buf_add_text(&text, prefixes[number % COUNT_OF(prefixes)]);
    base64url_encode(&text, (struct slice){noise, sizeof noise});
    return arena_copy(arena, buf_slice(&text));
}

static double time_scrubber(struct slice stream)
{
    AUTO_ARENA struct arena arena = {0};
    struct slice secrets[SECRETS], out;
    for (size_t i = 0; i < SECRETS; i++)
        secrets[i] = make_secret(&arena, i);
    CLEANUP(scrubber_free)
    struct scrubber scrubber = {.patterns = scrub_compile(&arena, secrets, SECRETS)};
    int64_t start_us = cpu_us();
    for (int pass = 0; pass < PASSES; pass++) {
        for (struct slice rest = stream; rest.len; rest = slice_after(rest, PIECE_BYTES))
            INVARIANT(scrubber_feed(&scrubber, slice_first(rest, PIECE_BYTES), false, &out));
        INVARIANT(scrubber_feed(&scrubber, secrets[pass % SECRETS], true, &out));
        INVARIANT(out.len && out.at[out.len - 1] == SCRUB_MASK);
    }
    return gigabytes_a_second(stream, start_us);
}

int main(void)
{
    AUTO_BUF struct buf stream = {0}, array = {0};
    make_stream(&stream);
    make_array(&array);
    double meter = time_meter(buf_slice(&stream)), scrubber = time_scrubber(buf_slice(&stream));
    printf("{\"meter_gb_per_s\":%.2f,\"scrub_gb_per_s\":%.2f,\"array_gb_per_s\":%.2f}\n", meter,
           scrubber, time_meter(buf_slice(&array)));
    return 0;
}
