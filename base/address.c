#include "base/address.h"

#include <arpa/inet.h>

enum { V4_OFFSET = 12, V4_PREFIX_BITS = 96, ALL_BITS = 128 };

struct address address_from_v4(uint32_t host_order)
{
    struct address address = {.bytes = {[10] = 0xff, [11] = 0xff}};
    uint32_t wire = htonl(host_order);
    memcpy(address.bytes + V4_OFFSET, &wire, sizeof wire);
    return address;
}

uint32_t address_to_v4(const struct address *address)
{
    uint32_t wire;
    memcpy(&wire, address->bytes + V4_OFFSET, sizeof wire);
    return ntohl(wire);
}

bool address_is_v4(const struct address *address)
{
    struct address mapped = address_from_v4(0);
    return memcmp(address->bytes, mapped.bytes, V4_OFFSET) == 0;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool address_is_loopback(const struct address *address)
{
    return address_is_v4(address) ? address->bytes[V4_OFFSET] == 127
                                  : address_equal(address, &(struct address){.bytes = {[15] = 1}});
}

bool address_is_unspecified(const struct address *address)
{
    return address_is_v4(address) ? address_to_v4(address) == 0
                                  : address_equal(address, &(struct address){{0}});
}

static struct address keep_prefix(struct address address, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof address.bytes; i++)
        address.bytes[i] = (uint8_t)(i == bits / 8 ? address.bytes[i] & (0xff00 >> (bits % 8)) : 0);
    return address;
}

bool address_in_range(const struct address *address, const struct address_range *range)
{
    struct address prefix = keep_prefix(*address, range->bits);
    return address_is_v4(address) == address_is_v4(&range->first) &&
           address_equal(&prefix, &range->first);
}

bool address_parse(struct slice text, struct address *address)
{
    char terminated[INET6_ADDRSTRLEN];
    bool bracketed = slice_starts(text, SLICE("[")) && slice_ends(text, SLICE("]"));
    if (bracketed)
        text = slice_after(slice_first(text, text.len - 1), 1);
    if (!slice_to_text(text, terminated, sizeof terminated))
        return false;
    if (bracketed || slice_has_byte(text, ':'))
        return inet_pton(AF_INET6, terminated, address->bytes) == 1;
    struct in_addr v4;
    if (inet_pton(AF_INET, terminated, &v4) != 1)
        return false;
    *address = address_from_v4(ntohl(v4.s_addr));
    return true;
}

bool address_range_parse(struct slice text, struct address_range *range)
{
    struct slice first = text;
    uint64_t bits = ALL_BITS;
    if (slice_take_until(&text, '/', &first)) {
        unsigned implied = slice_has_byte(first, ':') ? 0 : V4_PREFIX_BITS;
        if (!slice_to_u64(text, &bits) || bits > ALL_BITS - implied)
            return false;
        bits += implied;
    }
    if (!address_parse(first, &range->first))
        return false;
    range->bits = (uint8_t)bits;
    range->first = keep_prefix(range->first, range->bits);
    return true;
}

bool endpoint_parse(struct slice text, struct endpoint *endpoint)
{
    size_t colon = slice_starts(text, SLICE("[")) ? slice_find_byte(text, ']') + 1
                                                  : slice_find_byte(text, ':');
    struct slice rest = slice_after(text, colon);
    uint64_t port;
    if (!slice_take_prefix(&rest, SLICE(":")) || !slice_to_u64(rest, &port) || port > UINT16_MAX)
        return false;
    endpoint->port = (uint16_t)port;
    return address_parse(slice_first(text, colon), &endpoint->address);
}

const char *address_format(const struct address *address, char out[ADDRESS_TEXT_BYTES])
{
    bool v4 = address_is_v4(address);
    inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? V4_OFFSET : 0), out,
              ADDRESS_TEXT_BYTES);
    return out;
}

const char *address_range_format(const struct address_range *range, char out[ADDRESS_TEXT_BYTES])
{
    size_t len = strlen(address_format(&range->first, out));
    snprintf(out + len, ADDRESS_TEXT_BYTES - len, "/%d",
             range->bits - (address_is_v4(&range->first) ? V4_PREFIX_BITS : 0));
    return out;
}

const char *endpoint_format(const struct endpoint *endpoint, char out[ADDRESS_TEXT_BYTES])
{
    char address[ADDRESS_TEXT_BYTES];
    snprintf(out, ADDRESS_TEXT_BYTES, address_is_v4(&endpoint->address) ? "%.45s:%d" : "[%.45s]:%d",
             address_format(&endpoint->address, address), endpoint->port);
    return out;
}

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *out)
{
    memset(out, 0, sizeof *out);
    if (address_is_v4(&endpoint->address)) {
        struct sockaddr_in *v4 = (struct sockaddr_in *)out;
        v4->sin_family = AF_INET;
        v4->sin_port = htons(endpoint->port);
        v4->sin_addr.s_addr = htonl(address_to_v4(&endpoint->address));
        return sizeof *v4;
    }
    struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)out;
    v6->sin6_family = AF_INET6;
    v6->sin6_port = htons(endpoint->port);
    memcpy(&v6->sin6_addr, endpoint->address.bytes, sizeof v6->sin6_addr);
    return sizeof *v6;
}

bool endpoint_from_sockaddr(const struct sockaddr *from, struct endpoint *endpoint)
{
    if (from->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const struct sockaddr_in *)from;
        *endpoint =
            (struct endpoint){address_from_v4(ntohl(v4->sin_addr.s_addr)), ntohs(v4->sin_port)};
        return true;
    }
    if (from->sa_family != AF_INET6)
        return false;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)from;
    memcpy(endpoint->address.bytes, &v6->sin6_addr, sizeof endpoint->address.bytes);
    endpoint->port = ntohs(v6->sin6_port);
    return true;
}
