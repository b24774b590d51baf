/* Turns a header block into a head. nghttp2 has already checked what RFC 9113 section 8 asks of
 * names, values, pseudo-headers and Content-Length. */
#include "http/h2/session.h"

enum { FIELD_OVERHEAD_BYTES = 4 }; /* ": " and CRLF, so that both versions have the one limit. */

static void add_pseudo_header(struct http_head *head, struct slice name, struct slice value)
{
    uint64_t status;
    if (slice_equal(name, SLICE(":method")))
        head->method = value;
    else if (slice_equal(name, SLICE(":path")))
        head->target = value;
    else if (slice_equal(name, SLICE(":scheme")))
        head->scheme = value;
    else if (slice_equal(name, SLICE(":authority")))
        head->authority = value;
    else if (slice_equal(name, SLICE(":status")) && slice_to_u64(value, &status))
        head->status = (unsigned)status;
}

static void add_field(struct h2_block *block, struct arena *arena, struct slice name,
                      struct slice value)
{
    if (block->head.fields.count == HTTP_MAX_FIELDS)
        block->failure = HTTP_FAILED(HEAD_TOO_LARGE, "there are more than 256 fields");
    else
        http_field_add(&block->head.fields, arena, arena_copy(arena, name),
                       arena_copy(arena, slice_trim(value)));
}

void h2_block_add(struct h2_block *block, struct arena *arena, struct slice name,
                  struct slice value)
{
    block->bytes += name.len + value.len + FIELD_OVERHEAD_BYTES;
    if (block->failure.fault)
        return;
    if (block->bytes > HTTP_HEAD_BYTES) {
        block->failure = slice_equal(name, SLICE(":path"))
                             ? HTTP_FAILED(URL_TOO_LONG, "the request target is longer than 32 KiB")
                             : HTTP_FAILED(HEAD_TOO_LARGE, "the head is larger than 64 KiB");
    } else if (slice_starts(name, SLICE(":"))) {
        add_pseudo_header(&block->head, name, arena_copy(arena, value));
    } else if (slice_equal(name, SLICE("cookie"))) { /* RFC 9113 section 8.2.3 */
        if (block->cookie.len && value.len)
            buf_add(&block->cookie, SLICE("; "));
        buf_add(&block->cookie, value);
    } else {
        add_field(block, arena, name, value);
    }
    if (arena->failed || block->cookie.failed)
        block->failure = HTTP_NO_MEMORY;
}

static struct http_failure normalize_fields(struct h2_block *block, struct arena *arena,
                                            struct hop_facts *facts)
{
    if (block->cookie.len && !block->failure.fault)
        add_field(block, arena, SLICE("cookie"), buf_slice(&block->cookie));
    if (block->failure.fault)
        return block->failure;
    return arena->failed ? HTTP_NO_MEMORY : http_strip_hop_fields(&block->head.fields, facts);
}

static bool usually_has_body(struct slice method)
{
    return slice_equal(method, SLICE("POST")) || slice_equal(method, SLICE("PUT")) ||
           slice_equal(method, SLICE("PATCH"));
}

struct http_failure h2_block_to_request(struct h2_block *block, struct arena *arena,
                                        bool ends_stream)
{
    struct http_head *head = &block->head;
    struct hop_facts facts;
    struct http_failure failure = normalize_fields(block, arena, &facts);
    if (!failure.fault)
        failure = http_validate_request(head, &facts);
    if (failure.fault)
        return failure;
    head->length = facts.length;
    /* An HTTP/1 server may answer 411 to a POST that states no length. */
    if (facts.length_count || (ends_stream && usually_has_body(head->method)))
        head->body = BODY_SIZED;
    else
        head->body = ends_stream ? BODY_NONE : BODY_STREAMED;
    return HTTP_PASSED;
}

struct http_failure h2_block_to_response(struct h2_block *block, struct arena *arena,
                                         bool ends_stream, bool answers_head)
{
    struct http_head *head = &block->head;
    struct hop_facts facts;
    struct http_failure failure = normalize_fields(block, arena, &facts);
    if (failure.fault)
        return http_blame_origin(failure);
    if (head->status < 100 || head->status == 101)
        return HTTP_FAILED(ORIGIN_PROTOCOL, "the response's status does not exist in HTTP/2");
    head->length = facts.length;
    if (answers_head || !http_status_has_body(head->status))
        head->body = facts.length_count && head->status >= 200 && head->status != 204 ? BODY_OMITTED
                                                                                      : BODY_NONE;
    else if (ends_stream)
        head->body = facts.length_count ? BODY_SIZED : BODY_NONE;
    else /* With a length of 0 the next hop would end the stream at once, and lose the trailers. */
        head->body = facts.length ? BODY_SIZED : BODY_STREAMED;
    return HTTP_PASSED;
}
