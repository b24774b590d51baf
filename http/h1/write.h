/* HTTP/1.1 heads and chunk framing to bytes. Pure; the caller checks `out->failed`. */
#pragma once

#include "base/buf.h"
#include "http/message.h"

/* How this hop frames a response, which its head alone does not decide. */
struct h1_framing {
    bool states_length;
    uint64_t length;
    bool chunked;
    struct slice connection; /* "close", "keep-alive", or empty for no such field. */
};

/* `proxy_authorization` is NULL toward an origin. Toward a proxy, it may be empty. */
void h1_write_request(struct buf *out, const struct http_head *head,
                      const struct slice *proxy_authorization);
void h1_write_response(struct buf *out, const struct http_head *head,
                       const struct h1_framing *framing);
void h1_write_chunk_size(struct buf *out, size_t size);
void h1_write_last_chunk(struct buf *out, const struct http_fields *trailers);
