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

/* HTTP/2 carries no reason, and some clients show it to their users. */
static struct slice usual_reason(unsigned status)
{
    static const struct {
        unsigned status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {100, "Continue"},
        {101, "Switching Protocols"},
        {103, "Early Hints"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {303, "See Other"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {407, "Proxy Authentication Required"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {410, "Gone"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {416, "Range Not Satisfiable"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (reasons[i].status == status)
            return slice_of(reasons[i].reason);
    return SLICE("Status");
}

void h1_write_response(struct buf *out, const struct http_head *head,
                       const struct h1_framing *framing)
{
    buf_add(out, SLICE("HTTP/1.1 "));
    buf_add_decimal(out, head->status);
    buf_add_byte(out, ' ');
    buf_add(out, head->reason.len ? head->reason : usual_reason(head->status));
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
