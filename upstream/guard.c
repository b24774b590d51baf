/* The ranges are those of IANA's special-purpose address registries that are not globally
 * reachable, and the metadata addresses that cloud providers document. */
#include "upstream/guard.h"

#include "policy/layers.h"

#define V4(a, b, c, d, prefix)                                                                     \
    {                                                                                              \
        {{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (prefix)                                           \
    }
#define V6(prefix, ...)                                                                            \
    {                                                                                              \
        {{__VA_ARGS__}}, prefix                                                                    \
    }

/* The first match counts. */
static const struct {
    struct address_range range;
    enum address_kind kind;
} special_ranges[] = {
    {V4(169, 254, 169, 254, 32), ADDRESS_METADATA}, /* Most clouds. */
    {V4(169, 254, 170, 2, 32), ADDRESS_METADATA},   /* ECS task credentials. */
    {V4(169, 254, 170, 23, 32), ADDRESS_METADATA},  /* EKS pod identity. */
    {V4(169, 254, 0, 23, 32), ADDRESS_METADATA},    /* Tencent. */
    {V4(169, 254, 42, 42, 32), ADDRESS_METADATA},   /* Scaleway. */
    {V4(100, 100, 100, 200, 32), ADDRESS_METADATA}, /* Alibaba. */
    {V4(168, 63, 129, 16, 32), ADDRESS_METADATA},   /* Azure's host agent. */
    {V4(192, 0, 0, 192, 32), ADDRESS_METADATA},     /* Oracle's older service. */
    {V4(127, 0, 0, 0, 8), ADDRESS_LOOPBACK},
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {V4(169, 254, 0, 0, 16), ADDRESS_LINK_LOCAL},
    {V4(100, 64, 0, 0, 10), ADDRESS_SHARED},
    {V4(224, 0, 0, 0, 4), ADDRESS_MULTICAST},
    {V4(0, 0, 0, 0, 8), ADDRESS_RESERVED},
    {V4(192, 0, 0, 0, 24), ADDRESS_RESERVED},
    {V4(192, 0, 2, 0, 24), ADDRESS_RESERVED},
    {V4(192, 88, 99, 0, 24), ADDRESS_RESERVED},
    {V4(198, 18, 0, 0, 15), ADDRESS_RESERVED},
    {V4(198, 51, 100, 0, 24), ADDRESS_RESERVED},
    {V4(203, 0, 113, 0, 24), ADDRESS_RESERVED},
    {V4(240, 0, 0, 0, 4), ADDRESS_RESERVED},
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},

    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), ADDRESS_METADATA}, /* EC2. */
    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [15] = 0x23), ADDRESS_METADATA},       /* EKS pod identity. */
    {V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), ADDRESS_METADATA}, /* Google. */
    {V6(128, 0xfe, 0x80, [12] = 0xa9, 0xfe, 0xa9, 0xfe), ADDRESS_METADATA}, /* OpenStack. */
    {V6(128, [15] = 1), ADDRESS_LOOPBACK},
    {V6(7, 0xfc), ADDRESS_PRIVATE},
    {V6(10, 0xfe, 0xc0), ADDRESS_PRIVATE},
    {V6(10, 0xfe, 0x80), ADDRESS_LINK_LOCAL},
    {V6(8, 0xff), ADDRESS_MULTICAST},
    {V6(23, 0x20, 0x01), ADDRESS_RESERVED}, /* Protocol assignments, Teredo among them. */
    {V6(32, 0x20, 0x01, 0x0d, 0xb8), ADDRESS_RESERVED},
    {V6(20, 0x3f, 0xff), ADDRESS_RESERVED},
    {V6(96, 0x00, 0x64, 0xff, 0x9b), ADDRESS_PUBLIC}, /* NAT64 of a public address. */
    {V6(3, 0x20), ADDRESS_PUBLIC},
};

/* Where each transition form keeps its IPv4 address. The mapped form is IPv4 to us already. */
static const struct {
    struct address_range range;
    uint8_t offset, mask;
} embeddings[] = {
    {V6(96, 0x00, 0x64, 0xff, 0x9b), 12, 0},             /* NAT64 */
    {V6(48, 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01), 12, 0}, /* Local NAT64 */
    {V6(16, 0x20, 0x02), 2, 0},                          /* 6to4 */
    {V6(32, 0x20, 0x01), 12, 0xff},                      /* Teredo */
    {V6(96, [8] = 0xff, 0xff), 12, 0},                   /* Translated */
    {V6(96, 0), 12, 0},                                  /* Compatible */
};

static enum address_kind kind_by_range(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(special_ranges); i++)
        if (address_in_range(address, &special_ranges[i].range))
            return special_ranges[i].kind;
    return ADDRESS_RESERVED;
}

static struct address embedded_v4(const struct address *address, size_t offset, uint8_t mask)
{
    struct address inner = address_from_v4(0);
    for (size_t i = 0; i < 4; i++)
        inner.bytes[12 + i] = address->bytes[offset + i] ^ mask;
    return inner;
}

static bool is_isatap(const struct address *address)
{
    return (address->bytes[8] & ~0x02) == 0 && memcmp(address->bytes + 9, "\x00\x5e\xfe", 3) == 0;
}

enum { MAX_EMBEDDED = 2 };

/* The IPv4 addresses that an IPv6 address may stand for: by its prefix, and by ISATAP. */
static size_t find_embedded(const struct address *address, struct address found[MAX_EMBEDDED])
{
    size_t count = 0;
    if (address_is_v4(address) || address_is_loopback(address))
        return 0;
    for (size_t i = 0; i < COUNT_OF(embeddings) && !count; i++)
        if (address_in_range(address, &embeddings[i].range))
            found[count++] = embedded_v4(address, embeddings[i].offset, embeddings[i].mask);
    if (is_isatap(address))
        found[count++] = embedded_v4(address, 12, 0);
    return count;
}

enum address_kind guard_classify(const struct address *address)
{
    struct address inner[MAX_EMBEDDED];
    for (size_t i = 0, count = find_embedded(address, inner); i < count; i++)
        if (kind_by_range(&inner[i]) != ADDRESS_PUBLIC)
            return kind_by_range(&inner[i]);
    return kind_by_range(address);
}

static bool is_denied(const struct address_permit *permit, const struct endpoint *to)
{
    return address_permit_denies(permit, to) ||
           (permit->filter && !address_filter_passes(permit->filter, to));
}

bool guard_denies(const struct address_permit *permit, const struct endpoint *to)
{
    if (!permit || (!permit->matcher && !permit->filter))
        return false;
    struct address inner[MAX_EMBEDDED];
    for (size_t i = 0, count = find_embedded(&to->address, inner); i < count; i++)
        if (is_denied(permit, &(struct endpoint){inner[i], to->port}))
            return true;
    return is_denied(permit, to);
}

bool guard_wildcard_listener(const struct guard *guard, uint16_t port)
{
    for (size_t i = 0; i < guard->listener_count; i++)
        if (guard->listeners[i].port == port &&
            address_is_unspecified(&guard->listeners[i].address))
            return true;
    return false;
}

static bool is_own_listener(const struct guard *guard, const struct endpoint *to)
{
    /* Linux takes a connection to the unspecified address for one to loopback. */
    bool unspecified = address_is_unspecified(&to->address);
    for (size_t i = 0; i < guard->listener_count; i++) {
        const struct endpoint *listener = &guard->listeners[i];
        if (listener->port == to->port &&
            (unspecified || address_equal(&listener->address, &to->address)))
            return true;
    }
    return address_is_loopback(&to->address) && guard_wildcard_listener(guard, to->port);
}

struct guard_verdict guard_judge(const struct guard *guard, const struct endpoint *to)
{
    if (is_own_listener(guard, to))
        return (struct guard_verdict){false, ADDRESS_OWN_LISTENER};
    enum address_kind kind = guard_classify(&to->address);
    if (kind != ADDRESS_METADATA && guard_denies(guard->permit, to))
        return (struct guard_verdict){false, ADDRESS_DENIED};
    bool listed = guard->permit && address_permit_covers(guard->permit, &to->address);
    return (struct guard_verdict){kind == ADDRESS_PUBLIC || (listed && kind != ADDRESS_METADATA),
                                  kind};
}

void guard_explain(const struct host *host, const struct endpoint *to, enum address_kind kind,
                   struct buf *reason, struct buf *hint)
{
    static const char *const descriptions[] = {
        [ADDRESS_RESERVED] = "a reserved address",
        [ADDRESS_PUBLIC] = "a public address",
        [ADDRESS_LOOPBACK] = "a loopback address",
        [ADDRESS_PRIVATE] = "a private address",
        [ADDRESS_LINK_LOCAL] = "a link-local address",
        [ADDRESS_SHARED] = "a shared (carrier NAT) address",
        [ADDRESS_MULTICAST] = "a multicast address",
        [ADDRESS_METADATA] = "a cloud metadata address",
        [ADDRESS_OWN_LISTENER] = "where the gateway itself listens",
        [ADDRESS_DENIED] = "an address that a deny rule names",
    };
    char address[ADDRESS_TEXT_BYTES];
    address_format(&to->address, address);
    if (host->is_address)
        buf_printf(reason, "%s is %s", address, descriptions[kind]);
    else
        buf_printf(reason, "%s resolves to %s, which is %s", host->text, address,
                   descriptions[kind]);

    if (kind == ADDRESS_METADATA || kind == ADDRESS_OWN_LISTENER) {
        buf_add_text(hint, "no rule can permit this address");
        return;
    }
    if (kind == ADDRESS_DENIED) {
        buf_printf(hint, "a deny wins over any allow: remove or narrow the deny of %s", address);
        return;
    }
    buf_printf(hint, "if it is meant to be there, add `addresses: [\"%s/%d\"]` to the rule",
               address, address_is_v4(&to->address) ? 32 : 128);
    if (kind == ADDRESS_LOOPBACK)
        buf_printf(hint, ", or allow and use " LOOPBACK_HOST ":%u", to->port);
}
