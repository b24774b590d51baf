/* Where a request goes. The host is made canonical; path and query stay byte for byte. */
#pragma once

#include "base/address.h"

enum { HOST_MAX_BYTES = 253, LABEL_MAX_BYTES = 63 };

enum scheme { SCHEME_HTTP, SCHEME_HTTPS, SCHEME_TCP, SCHEME_TLS };

/* A name in lower case with no final dot, or an address in its shortest form with no brackets. */
struct host {
    char text[HOST_MAX_BYTES + 1]; /* NUL-terminated. */
    uint8_t len;
    bool is_address;
};

struct url {
    enum scheme scheme;
    uint16_t port;
    struct host host;
    struct slice path;  /* Borrowed. Begins with '/'; "*" for OPTIONS *; empty for a tunnel. */
    struct slice query; /* Borrowed. Begins with '?', or is empty. */
};

static inline struct slice host_slice(const struct host *host)
{
    return (struct slice){host->text, host->len};
}

const char *scheme_name(enum scheme scheme);
uint16_t scheme_port(enum scheme scheme); /* 0 for tcp, which has no default. */
MUST_USE bool scheme_parse(struct slice name, enum scheme *scheme); /* In any case. */

/* Letters, digits, '-' and '_' in labels, or an address. A name whose last label is a number
 * ("0x7f.1", "2130706433") is refused, since resolvers read it as an address. */
MUST_USE bool host_parse(struct slice text, struct host *host);
void host_from_address(const struct address *address, struct host *host);
/* "host", "host:port" or "[v6]:port". Fails on a login, on port 0, and with no port at all. */
MUST_USE bool authority_parse(struct slice text, uint16_t default_port, struct host *host,
                              uint16_t *port);

/* Sets path and query from "/path?query". Fails on a space, a control byte or '#'. */
MUST_USE bool url_set_target(struct url *url, struct slice target);
/* An absolute URL; ws and wss read as http and https. An HTTP URL with no path gets "/". */
MUST_USE bool url_parse(struct slice text, struct url *url);

void url_write_authority(const struct url *url, struct buf *out); /* Without a default port. */
void url_write(const struct url *url, struct buf *out);
