/* A chunk's signature stands before its data, so each chunk is held until it is whole. The new
 * signature is then written over the old one. */
#include "secrets/sigv4.h"

enum { CHUNK_LINE_BYTES = 128 };

static const char malformed[] = "it is not well-formed aws-chunked data";
static const char no_memory[] = "there is no memory to sign it";

static void overwrite(struct slice signature, const struct sigv4_signer *signer)
{
    memcpy((char *)signature.at, signer->signature, SIGV4_HEX_BYTES);
}

/* Leaves `rest` as it is while the chunk is not yet whole. */
static const char *take_chunk(struct chunk_signer *chunks, struct slice *rest)
{
    struct slice after = *rest, line, digits, data, end;
    uint64_t size;
    if (!slice_has_byte(slice_first(after, CHUNK_LINE_BYTES), '\n'))
        return after.len < CHUNK_LINE_BYTES ? NULL : malformed;
    if (!slice_take_until(&after, '\n', &line) || !slice_take_until(&line, ';', &digits) ||
        !slice_hex_to_u64(digits, &size) || !slice_take_prefix(&line, SLICE("chunk-signature=")) ||
        line.len != SIGV4_HEX_BYTES + 1 || !slice_ends(line, SLICE("\r")))
        return malformed;
    if (size > SIGV4_CHUNK_BYTES)
        return "one of its chunks is over 1 MiB";
    struct slice expected = size == 0 && chunks->has_trailer ? SLICE("") : SLICE("\r\n");
    if (!slice_take(&after, size, &data) || !slice_take(&after, expected.len, &end))
        return NULL;
    if (!slice_equal(end, expected))
        return malformed;
    if (!sigv4_sign_chunk(chunks->signer, data))
        return no_memory;
    overwrite(line, chunks->signer);
    if (size == 0)
        chunks->phase = chunks->has_trailer ? CHUNKS_TRAILER : CHUNKS_ENDED;
    *rest = after;
    return NULL;
}

static const char *sign_trailer(struct chunk_signer *chunks, struct slice trailer)
{
    AUTO_BUF struct buf lines = {0};
    while (trailer.len) {
        struct slice line = slice_trim(slice_take_item(&trailer, '\n'));
        if (slice_take_prefix(&line, SLICE("x-amz-trailer-signature:"))) {
            if (line.len != SIGV4_HEX_BYTES || slice_trim(trailer).len)
                return malformed;
            if (lines.failed || !sigv4_sign_trailer(chunks->signer, buf_slice(&lines)))
                return no_memory;
            overwrite(line, chunks->signer);
            chunks->phase = CHUNKS_ENDED;
            return NULL;
        }
        buf_add(&lines, line);
        buf_add_text(&lines, line.len ? "\n" : "");
    }
    return malformed;
}

const char *chunk_signer_feed(struct chunk_signer *chunks, struct slice in, bool last,
                              struct slice *out)
{
    buf_drop(&chunks->pending, chunks->passed);
    chunks->passed = 0;
    buf_add(&chunks->pending, in);
    if (chunks->pending.failed)
        return no_memory;

    struct slice rest = buf_slice(&chunks->pending);
    const char *error = NULL;
    for (size_t before = 0; !error && chunks->phase == CHUNKS_DATA && rest.len != before;) {
        before = rest.len;
        error = take_chunk(chunks, &rest);
    }
    if (!error && chunks->phase == CHUNKS_TRAILER) {
        if (rest.len > SIGV4_TRAILER_BYTES)
            return "its trailer is too long";
        if (last) {
            error = sign_trailer(chunks, rest);
            rest.len = 0;
        }
    }
    if (!error && (chunks->phase == CHUNKS_ENDED ? rest.len > 0 : last))
        error = malformed;
    chunks->passed = chunks->pending.len - rest.len;
    *out = slice_first(buf_slice(&chunks->pending), chunks->passed);
    return error;
}

void chunk_signer_free(struct chunk_signer *chunks)
{
    buf_free(&chunks->pending);
}
