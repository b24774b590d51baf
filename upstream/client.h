/* A small HTTP client for the operator's own services, and for registries. Unless asked
 * otherwise, it holds whole bodies in memory and skips the guard. It verifies TLS, follows no
 * redirect, and wipes its copies. It uses the parent proxy, except for loopback, link-local and
 * metadata addresses and the bypass list. Whether a URL may be plain http:// is the caller's
 * decision. */
#pragma once

#include "upstream/upstream.h"

enum { CLIENT_RESPONSE_BYTES = MIB, CLIENT_TIMEOUT_MS = 15 * 1000 };

/* All but `permit` and `body_file` is copied before client_send returns. */
struct client_request {
    struct slice method, url;
    const struct field *fields; /* Without Host and Content-Length. */
    size_t field_count;
    struct slice body;
    int64_t timeout_ms;        /* For the whole call; 0 means CLIENT_TIMEOUT_MS. */
    size_t max_response_bytes; /* 0 means CLIENT_RESPONSE_BYTES. */

    /* If `body_file_bytes` is not 0, the body is that much of this file, from its start. */
    int body_file;
    uint64_t body_file_bytes;
    /* If set, it takes the body of a 2xx response as that arrives, with no limit on its size.
     * Returning false ends the call with a fault. */
    bool (*on_body)(void *owner, unsigned status, struct slice bytes);
    bool timeout_is_idle; /* The timeout starts again whenever part of a body moves. */

    bool guarded; /* For a URL that someone untrusted chose. */
    const struct address_permit *permit;
};

/* Borrowed for the callback. */
struct client_response {
    enum fault fault;   /* FAULT_NONE whenever a whole response came, whatever its status. */
    const char *reason; /* With a fault. Quotes no path, field or body. */
    unsigned status;
    struct http_fields fields;
    struct slice body;
};

/* The wait that Retry-After asks for, in seconds or as a date (RFC 9110 section 10.2.3), up to
 * `longest_ms`. 0 if it asks for none. */
int64_t client_retry_after_ms(const struct client_response *response, int64_t longest_ms);

struct client_call;
typedef void client_callback(void *owner, const struct client_response *response);

/* Calls back once, from the loop, and then frees the call. A bad URL or field is reported that way
 * too. NULL, with no callback, only without memory. */
struct client_call *client_send(struct upstream *u, const struct client_request *request,
                                client_callback *callback, void *owner);
void client_cancel(struct client_call *call); /* Before its callback only. Ignores NULL. */
