#include "http/h1/chunks.h"

#include "base/encoding.h"
#include "http/h1/parse.h"

static bool parse_size_line(struct slice line, enum http_peer from, uint64_t *size)
{
    size_t digits = 0;
    while (digits < line.len && hex_digit_value(line.at[digits]) >= 0)
        digits++;
    if (!slice_hex_to_u64(slice_first(line, digits), size) || *size > INT64_MAX)
        return false;
    struct slice rest = slice_after(line, digits);
    if (!rest.len)
        return true;
    if (!field_value_valid(rest))
        return false;
    rest = slice_trim(rest);
    /* Some servers pad the size to a fixed width. */
    return rest.len ? rest.at[0] == ';' : from == PEER_ORIGIN;
}

static struct http_failure take_size(struct chunks *chunks, struct slice *input,
                                     enum http_peer from)
{
    struct slice window = slice_first(*input, CHUNK_LINE_BYTES), line;
    if (!slice_take_until(&window, '\n', &line))
        return input->len < CHUNK_LINE_BYTES
                   ? HTTP_PASSED
                   : HTTP_FAILED(BAD_FRAMING, "a chunk's size line is longer than 4 KiB");
    if (!slice_ends(line, SLICE("\r")) ||
        !parse_size_line(slice_first(line, line.len - 1), from, &chunks->left))
        return HTTP_FAILED(BAD_FRAMING, "a chunk's size line is malformed");
    *input = slice_after(*input, line.len + 1);
    chunks->phase = chunks->left ? CHUNK_DATA : CHUNK_TRAILERS;
    return HTTP_PASSED;
}

static struct http_failure take_data_end(struct chunks *chunks, struct slice *input)
{
    if (slice_take_prefix(input, SLICE("\r\n")))
        chunks->phase = CHUNK_SIZE;
    else if (!slice_starts(SLICE("\r\n"), *input))
        return HTTP_FAILED(BAD_FRAMING, "a chunk is longer than its stated size");
    return HTTP_PASSED;
}

static struct http_failure take_trailers(struct chunks *chunks, struct slice *input,
                                         enum http_peer from, struct arena *arena)
{
    size_t len = h1_section_length(*input, &chunks->scanned);
    if (!len)
        return input->len < HTTP_HEAD_BYTES
                   ? HTTP_PASSED
                   : HTTP_FAILED(HEAD_TOO_LARGE, "the trailers are larger than 64 KiB");
    struct slice section = slice_first(*input, len);
    *input = slice_after(*input, len);
    chunks->phase = CHUNK_DONE;
    return h1_parse_trailers(section, from, arena, &chunks->trailers);
}

struct http_failure chunks_take_framing(struct chunks *chunks, struct slice *input,
                                        enum http_peer from, struct arena *arena)
{
    struct http_failure failure = HTTP_PASSED;
    if (chunks->phase == CHUNK_DATA_END)
        failure = take_data_end(chunks, input);
    if (chunks->phase == CHUNK_SIZE)
        failure = take_size(chunks, input, from);
    if (chunks->phase == CHUNK_TRAILERS)
        failure = take_trailers(chunks, input, from, arena);
    return from == PEER_ORIGIN ? http_blame_origin(failure) : failure;
}

void chunks_took_data(struct chunks *chunks, size_t n)
{
    INVARIANT(chunks->phase == CHUNK_DATA && n <= chunks->left);
    chunks->left -= n;
    if (!chunks->left)
        chunks->phase = CHUNK_DATA_END;
}

struct http_failure chunks_preview(struct slice input)
{
    AUTO_ARENA struct arena scratch = {0};
    struct chunks chunks = {0};
    for (;;) {
        struct http_failure failure = chunks_take_framing(&chunks, &input, PEER_CLIENT, &scratch);
        if (failure.fault || chunks.phase != CHUNK_DATA || input.len < chunks.left)
            return failure;
        input = slice_after(input, chunks.left);
        chunks_took_data(&chunks, chunks.left);
    }
}
