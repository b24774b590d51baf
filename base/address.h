/* IP addresses, ranges and endpoints as plain values that compare with memcmp. */
#pragma once

#include "base/buf.h"

#include <sys/socket.h>

enum { ADDRESS_TEXT_BYTES = 64 }; /* Enough for any of the three, with its NUL. */

/* IPv4 is held in its mapped form (::ffff:a.b.c.d), so that the two spellings are one address. */
struct address {
    uint8_t bytes[16];
};

struct address_range {
    struct address first;
    uint8_t bits; /* Of 128: an IPv4 /8 is 104. */
};

struct endpoint {
    struct address address;
    uint16_t port;
};

struct address address_from_v4(uint32_t host_order);
uint32_t address_to_v4(const struct address *address); /* The last four bytes, in host order. */
bool address_is_v4(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_unspecified(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);
/* An IPv4 address is in IPv4 ranges only. */
bool address_in_range(const struct address *address, const struct address_range *range);

/* Four plain decimals, or IPv6 with or without brackets. No zone. */
MUST_USE bool address_parse(struct slice text, struct address *address);
/* "10.0.0.0/8", or one address. Bits past the prefix are cleared. */
MUST_USE bool address_range_parse(struct slice text, struct address_range *range);
/* "1.2.3.4:80" or "[::1]:80". Port 0 is accepted. */
MUST_USE bool endpoint_parse(struct slice text, struct endpoint *endpoint);

/* Each returns `out`. An address has no brackets. */
const char *address_format(const struct address *address, char out[ADDRESS_TEXT_BYTES]);
const char *address_range_format(const struct address_range *range, char out[ADDRESS_TEXT_BYTES]);
const char *endpoint_format(const struct endpoint *endpoint, char out[ADDRESS_TEXT_BYTES]);

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *out);
MUST_USE bool endpoint_from_sockaddr(const struct sockaddr *from, struct endpoint *endpoint);
