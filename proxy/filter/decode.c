#include "proxy/filter/decode.h"

#define ZLIB_CONST
#include <zlib.h>

enum { INFLATE_STEP_BYTES = 16 * KIB, GZIP_OR_ZLIB_WINDOW = MAX_WBITS + 32 };

struct inflater {
    z_stream zlib;
    bool mid_stream;
    struct buf plain;
};

struct decoder {
    struct inflater *inflater; /* NULL unless the response is compressed. */
};

static bool is_coding(const struct field *field)
{
    return slice_equal_nocase(field->name, SLICE("Content-Encoding")) && field->value.len &&
           !slice_equal_nocase(field->value, SLICE("identity"));
}

static bool decode_applies(const struct exchange *x, const struct http_head *response)
{
    bool has_body =
        response->body == BODY_STREAMED || (response->body == BODY_SIZED && response->length);
    for (size_t i = 0; x->plain_response && has_body && i < response->fields.count; i++)
        if (is_coding(&response->fields.at[i]))
            return true;
    return false;
}

static void *open_decoder(struct exchange *x)
{
    return ARENA_NEW(&x->arena, struct decoder, 1);
}

static enum fault ask_for_plain(void *state UNUSED, struct exchange *x, struct http_head *outgoing,
                                const struct verified_peer *peer UNUSED)
{
    /* A client that names no coding gets none from real servers, so nothing is added to it. */
    for (size_t i = 0; x->plain_response && i < outgoing->fields.count; i++)
        if (slice_equal_nocase(outgoing->fields.at[i].name, SLICE("Accept-Encoding")))
            outgoing->fields.at[i].value = SLICE("identity");
    return FAULT_NONE;
}

static enum fault start_decoding(void *state, struct exchange *x, struct http_head *head)
{
    struct decoder *decoder = state;
    if (head->status < 200 || !decode_applies(x, head))
        return FAULT_NONE;
    struct slice name = SLICE("Content-Encoding"), coding = http_field_value(&head->fields, name);
    if (http_field_count(&head->fields, name) > 1 || head->status == 206 ||
        !(slice_equal_nocase(coding, SLICE("gzip")) ||
          slice_equal_nocase(coding, SLICE("x-gzip")) ||
          slice_equal_nocase(coding, SLICE("deflate")))) {
        exchange_refuse(x, FAULT_ORIGIN_ENCODING,
                        "the origin compressed a response that this rule must read, in a way that "
                        "yett cannot decode");
        return exchange_hint(x, "fetch it under a rule that does not inject or meter");
    }
    struct inflater *inflater = ARENA_NEW(&x->arena, struct inflater, 1);
    if (!inflater || inflateInit2(&inflater->zlib, GZIP_OR_ZLIB_WINDOW) != Z_OK)
        return FAULT_NO_RESOURCES;
    inflater->plain.sensitive = true;
    decoder->inflater = inflater;
    http_field_remove(&head->fields, name);
    head->body = BODY_STREAMED;
    return FAULT_NONE;
}

/* Stops after one step of output, and leaves the rest of the input in `zlib.avail_in`. With no
 * input left it goes on, since only the few codes in zlib's bit buffer remain. */
static enum fault inflate_step(struct inflater *inflater, struct slice bytes)
{
    z_stream *zlib = &inflater->zlib;
    zlib->next_in = (const Bytef *)bytes.at;
    zlib->avail_in = (uInt)bytes.len;
    do {
        size_t room = INFLATE_STEP_BYTES - inflater->plain.len % INFLATE_STEP_BYTES;
        zlib->next_out = (Bytef *)buf_reserve(&inflater->plain, room);
        zlib->avail_out = (uInt)room;
        if (!zlib->next_out)
            return FAULT_NO_RESOURCES;
        int result = inflate(zlib, Z_SYNC_FLUSH);
        buf_commit(&inflater->plain, room - zlib->avail_out);
        inflater->mid_stream = result != Z_STREAM_END;
        /* RFC 1952 section 2.2: another member may follow. */
        if (result == Z_STREAM_END)
            result = inflateReset(zlib);
        if (result != Z_OK && result != Z_BUF_ERROR)
            return FAULT_ORIGIN_ENCODING;
    } while (zlib->avail_in ? inflater->plain.len < INFLATE_STEP_BYTES
                            : !zlib->avail_out && inflater->mid_stream);
    return FAULT_NONE;
}

static enum fault decode(void *state, struct exchange *x, struct slice *bytes, bool last)
{
    struct inflater *inflater = ((struct decoder *)state)->inflater;
    if (!inflater)
        return FAULT_NONE;
    buf_truncate(&inflater->plain, 0);
    enum fault fault = bytes->len ? inflate_step(inflater, *bytes) : FAULT_NONE;
    x->response_untaken = bytes->len ? inflater->zlib.avail_in : 0;
    if (fault == FAULT_ORIGIN_ENCODING || (last && inflater->mid_stream))
        return exchange_refuse(x, FAULT_ORIGIN_ENCODING, "the origin's compressed body is damaged");
    *bytes = buf_slice(&inflater->plain);
    return fault;
}

static void close_decoder(void *state, struct exchange *x UNUSED)
{
    struct inflater *inflater = ((struct decoder *)state)->inflater;
    if (inflater) {
        inflateEnd(&inflater->zlib);
        buf_free(&inflater->plain);
    }
}

const struct filter decode_filter = {
    .open = open_decoder,
    .inject = ask_for_plain,
    .response_head = start_decoding,
    .response_data = decode,
    .close = close_decoder,
    .policy_replaced = filter_keeps_no_policy,
};
