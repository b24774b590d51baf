#include "proxy/filter/request.h"

#include "base/encoding.h"

#define ZLIB_CONST
#include <zlib.h>

#define CONTENT_TYPE SLICE("content-type")
#define CONTENT_ENCODING SLICE("content-encoding")

enum { INFLATE_STEP_BYTES = 64 * KIB, GZIP_OR_ZLIB = MAX_WBITS + 32, PATH_DECODINGS = 2 };
/* Reading a body holds up its thread, so the work must stay in proportion to what was sent. */
enum { INFLATED_BASE_BYTES = MIB, INFLATED_RATIO = 100 };

static void add_segment(struct buf *path, struct slice segment)
{
    segment = slice_trim(slice_first(segment, slice_find_byte(segment, ';')));
    if (slice_equal(segment, SLICE(".."))) {
        struct slice so_far = buf_slice(path);
        const char *slash = so_far.len ? memrchr(so_far.at, '/', so_far.len) : NULL;
        buf_truncate(path, slash ? (size_t)(slash - so_far.at) : 0);
    } else if (segment.len && !slice_equal(segment, SLICE("."))) {
        buf_add_byte(path, '/');
        for (size_t i = 0; i < segment.len; i++)
            buf_add_byte(path, ascii_lower(segment.at[i]));
    }
}

struct slice request_loose_path(struct arena *arena, struct slice path)
{
    AUTO_BUF struct buf decoded = {0};
    for (int i = 0; i < PATH_DECODINGS && slice_has_byte(path, '%'); i++) {
        buf_truncate(&decoded, 0);
        percent_decode(&decoded, path);
        path = arena_copy(arena, buf_slice(&decoded));
    }
    AUTO_BUF struct buf loose = {0};
    while (path.len) {
        struct slice part = slice_take_item(&path, '/');
        while (part.len)
            add_segment(&loose, slice_take_item(&part, '\\'));
    }
    arena->failed |= decoded.failed || loose.failed;
    return arena_copy(arena, buf_slice(&loose));
}

enum fault request_unreadable(struct exchange *x, const char *rule_key, const char *why)
{
    exchange_refuse(x, FAULT_BODY_UNREADABLE, "`%s` must read this request's body, which %s",
                    rule_key, why);
    return exchange_hint(x, "send a well-formed body, plain or in gzip; or take `%s` off the rule",
                         rule_key);
}

bool request_is_compressed(const struct http_head *request)
{
    size_t count = http_field_count(&request->fields, CONTENT_ENCODING);
    struct slice coding = http_field_value(&request->fields, CONTENT_ENCODING);
    return count > 1 || (coding.len && !slice_equal_nocase(coding, SLICE("identity")));
}

static bool is_readable_coding(const struct http_fields *fields)
{
    struct slice coding = http_field_value(fields, CONTENT_ENCODING);
    return http_field_count(fields, CONTENT_ENCODING) == 1 &&
           (slice_equal_nocase(coding, SLICE("gzip")) ||
            slice_equal_nocase(coding, SLICE("x-gzip")) ||
            slice_equal_nocase(coding, SLICE("deflate")));
}

/* Returns zlib's last status, which is Z_OK only if the output has passed its bound. A gzip body
 * may have several members, and origins read them all. */
static int inflate_all(struct slice input, size_t max_bytes, struct buf *out)
{
    z_stream stream = {.next_in = (const Bytef *)input.at, .avail_in = (uInt)input.len};
    int status = inflateInit2(&stream, GZIP_OR_ZLIB);
    while (status == Z_OK && out->len <= max_bytes) {
        stream.next_out = (Bytef *)buf_reserve(out, INFLATE_STEP_BYTES);
        if (!stream.next_out) {
            status = Z_MEM_ERROR;
            break;
        }
        stream.avail_out = INFLATE_STEP_BYTES;
        status = inflate(&stream, Z_NO_FLUSH);
        buf_commit(out, INFLATE_STEP_BYTES - stream.avail_out);
        if (status == Z_STREAM_END && stream.avail_in)
            status = inflateReset(&stream);
    }
    inflateEnd(&stream);
    return status;
}

enum fault request_body(struct exchange *x, const char *rule_key, struct buf *storage,
                        struct slice *body)
{
    INVARIANT(x->held_whole);
    *body = buf_slice(&x->held);
    if (!body->len || !request_is_compressed(x->request))
        return FAULT_NONE;
    if (!is_readable_coding(&x->request->fields))
        return request_unreadable(x, rule_key, "has a Content-Encoding other than gzip or deflate");
    size_t max_bytes = LESSER(INFLATED_BASE_BYTES + INFLATED_RATIO * body->len, HELD_BODY_BYTES);
    int status = inflate_all(*body, max_bytes, storage);
    *body = buf_slice(storage);
    if (storage->len > max_bytes) {
        exchange_refuse(
            x, FAULT_BODY_TOO_LARGE,
            "`%s` must read this request's body, which is over %zu bytes when decompressed",
            rule_key, max_bytes);
        return exchange_hint(x, "send it uncompressed or in parts, or take `%s` off the rule",
                             rule_key);
    }
    if (status == Z_MEM_ERROR)
        return exchange_out_of_memory(x);
    return status == Z_STREAM_END ? FAULT_NONE
                                  : request_unreadable(x, rule_key, "cannot be decompressed");
}

/* Some servers decode JSON by the stated character set, and in UTF-7 a string can end unseen. */
static bool names_foreign_charset(struct slice type)
{
    while (type.len) {
        struct slice parameter = slice_trim(slice_take_item(&type, ';'));
        if (!slice_starts_nocase(parameter, SLICE("charset")))
            continue;
        slice_take_item(&parameter, '=');
        parameter = slice_trim(parameter);
        if (slice_take_prefix(&parameter, SLICE("\"")))
            parameter = slice_take_item(&parameter, '"');
        if (!slice_equal_nocase(parameter, SLICE("utf-8")) &&
            !slice_equal_nocase(parameter, SLICE("utf8")) &&
            !slice_equal_nocase(parameter, SLICE("us-ascii")))
            return true;
    }
    return false;
}

struct slice request_media_type(const struct http_head *request)
{
    struct slice type = http_field_value(&request->fields, CONTENT_TYPE);
    if (http_field_count(&request->fields, CONTENT_TYPE) != 1 || slice_has_byte(type, ',') ||
        names_foreign_charset(type))
        return SLICE("");
    return slice_trim(slice_take_item(&type, ';'));
}

bool request_is_labelled_json(const struct http_head *request)
{
    struct slice type = request_media_type(request);
    if (!slice_starts_nocase(type, SLICE("application/")))
        return false;
    struct slice subtype = slice_after(type, SLICE("application/").len);
    return slice_equal_nocase(subtype, SLICE("json")) ||
           (slice_ends(subtype, SLICE("+json")) &&
            !slice_starts_nocase(subtype, SLICE("x-www-form")));
}

void request_form_decode(struct buf *out, struct slice text)
{
    for (struct slice word; slice_take_until(&text, '+', &word); buf_add_byte(out, ' '))
        percent_decode(out, word);
    percent_decode(out, text);
}

/* `curl -d` labels JSON as a form, which is harmless unless a second field could be read in it. */
static bool may_be_form(struct slice type, struct slice body)
{
    return slice_starts_nocase(type, SLICE("application/x-www-form-urlencoded")) &&
           slice_has_byte(slice_after(body, slice_find_byte(body, '&')), '=');
}

enum fault request_scan(struct exchange *x, const char *rule_key, struct slice body,
                        struct json_scan_terms terms)
{
    const struct http_fields *fields = &x->request->fields;
    for (const struct field *field = fields->at; field < fields->at + fields->count; field++) {
        if (!slice_equal_nocase(field->name, CONTENT_TYPE))
            continue;
        if (names_foreign_charset(field->value))
            return request_unreadable(x, rule_key, "is not in UTF-8");
        /* JSON can hide a whole form in a string, for a server that reads either. */
        if (slice_starts_nocase(field->value, SLICE("multipart/")))
            return request_unreadable(x, rule_key, "is not JSON");
        if (may_be_form(field->value, body))
            return request_unreadable(x, rule_key,
                                      "is labelled as a form, not as application/json");
    }
    CLEANUP(json_scan_free) struct json_scan scan = {.terms = terms};
    scan.terms.strict = true;
    json_scan_feed(&scan, body);
    return json_scan_finish(&scan) ? FAULT_NONE : request_unreadable(x, rule_key, scan.error);
}

enum fault request_check_json(struct exchange *x, const char *rule_key, struct slice body)
{
    static const struct json_watch no_members[] = {{{0}}}, top_level = {.members = no_members};
    return request_scan(x, rule_key, body,
                        (struct json_scan_terms){&top_level, json_ignore_value, NULL, KIB});
}

enum fault request_scan_held(struct exchange *x, const char *rule_key, struct json_scan_terms terms)
{
    AUTO_BUF struct buf storage = {0};
    struct slice body;
    TRY(request_body(x, rule_key, &storage, &body));
    return request_scan(x, rule_key, body, terms);
}
