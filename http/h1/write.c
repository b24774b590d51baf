#include "http/h1/write.h"

static void write_field(struct buf *out, struct slice name, struct slice value)
{
    buf_add(out, name);
    buf_add(out, SLICE(": "));
    buf_add(out, value);
    buf_add(out, SLICE("\r\n"));
}

static void write_fields(struct buf *out, const struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        write_field(out, fields->at[i].name, fields->at[i].value);
}

static void write_framing(struct buf *out, const struct h1_framing *framing)
{
    if (framing->states_length) {
        buf_add(out, SLICE("Content-Length: "));
        buf_add_decimal(out, framing->length);
        buf_add(out, SLICE("\r\n"));
    }
    if (framing->chunked)
        buf_add(out, SLICE("Transfer-Encoding: chunked\r\n"));
    if (framing->connection.len)
        write_field(out, SLICE("Connection"), framing->connection);
    buf_add(out, SLICE("\r\n"));
}

static void write_target(struct buf *out, const struct http_head *head, bool to_proxy)
{
    if (to_proxy) {
        buf_add(out, head->scheme);
        buf_add(out, SLICE("://"));
        buf_add(out, head->authority);
    }
    if (!to_proxy || !slice_equal(head->target, SLICE("*"))) /* RFC 9112 section 3.2.4 */
        buf_add(out, head->target);
}

void h1_write_request(struct buf *out, const struct http_head *head,
                      const struct slice *proxy_authorization)
{
    buf_add(out, head->method);
    buf_add_byte(out, ' ');
    write_target(out, head, proxy_authorization != NULL);
    buf_add(out, SLICE(" HTTP/1.1\r\n"));
    write_field(out, SLICE("Host"), head->authority);
    if (proxy_authorization && proxy_authorization->len)
        write_field(out, SLICE("Proxy-Authorization"), *proxy_authorization);
    write_fields(out, &head->fields);

    struct h1_framing framing = {.states_length = head->body == BODY_SIZED,
                                 .length = head->length,
                                 .chunked = head->body == BODY_STREAMED};
    if (head->upgrade.len) {
        write_field(out, SLICE("Upgrade"), head->upgrade);
        framing.connection = SLICE("Upgrade");
    } else if (head->accepts_trailers) {
        write_field(out, SLICE("TE"), SLICE("trailers"));
        framing.connection = SLICE("TE");
    }
    write_framing(out, &framing);
}

void h1_write_response(struct buf *out, const struct http_head *head,
                       const struct h1_framing *framing)
{
    buf_add(out, SLICE("HTTP/1.1 "));
    buf_add_decimal(out, head->status);
    buf_add_byte(out, ' ');
    buf_add(out, head->reason.len ? head->reason : http_usual_reason(head->status));
    buf_add(out, SLICE("\r\n"));
    write_fields(out, &head->fields);
    if (head->status == 101) {
        write_field(out, SLICE("Upgrade"), head->upgrade);
        write_field(out, SLICE("Connection"), SLICE("Upgrade"));
    }
    write_framing(out, framing);
}

void h1_write_chunk_size(struct buf *out, size_t size)
{
    char digits[2 * sizeof size];
    size_t first = sizeof digits;
    do {
        digits[--first] = "0123456789abcdef"[size % 16];
        size /= 16;
    } while (size);
    buf_add(out, slice_after((struct slice){digits, sizeof digits}, first));
    buf_add(out, SLICE("\r\n"));
}

void h1_write_last_chunk(struct buf *out, const struct http_fields *trailers)
{
    h1_write_chunk_size(out, 0);
    write_fields(out, trailers);
    buf_add(out, SLICE("\r\n"));
}
