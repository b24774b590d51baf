/* Whether the gateway may connect to an address on a sandbox's behalf. Pure: no socket, no clock.
 */
#pragma once

#include "base/url.h"

/* The name that stands for the loopback of the host that the gateway runs on. */
#define HOST_INTERNAL "host.internal"

enum address_kind {
    ADDRESS_RESERVED, /* First, so that a zeroed value is refused. */
    ADDRESS_PUBLIC,
    ADDRESS_LOOPBACK,
    ADDRESS_PRIVATE,
    ADDRESS_LINK_LOCAL,
    ADDRESS_SHARED,
    ADDRESS_MULTICAST,
    ADDRESS_METADATA,     /* No rule permits it. */
    ADDRESS_OWN_LISTENER, /* Nor this. */
};

/* What lifts or adds to the refusals, for one request. All is borrowed, and any may be empty. */
struct guard {
    const struct address_range *rule_ranges; /* `addresses` of the rule that allowed it. */
    size_t rule_range_count;
    const struct address_range *gateway_ranges; /* `gateway.upstream.addresses`. */
    size_t gateway_range_count;
    const struct endpoint *listeners; /* The gateway's own. */
    size_t listener_count;
};

struct guard_verdict {
    bool permitted;
    enum address_kind kind;
};

/* An IPv6 form that embeds an IPv4 address is of that address's kind, unless that is public. */
enum address_kind guard_classify(const struct address *address);

/* `host` is that of a URL which the policy has allowed, and `to` is where it leads. A host that is
 * itself an address was named by its rule, and so is permitted; so is loopback for host.internal.
 */
struct guard_verdict guard_judge(const struct guard *guard, const struct host *host,
                                 const struct endpoint *to);

/* Whether a listener on every address has this port. guard_judge refuses that on loopback; which
 * other addresses are this machine's shows only once a socket is connected. */
bool guard_wildcard_listener(const struct guard *guard, uint16_t port);

/* Appends why the address was refused, and what would permit it. */
void guard_explain(const struct host *host, const struct endpoint *to, enum address_kind kind,
                   struct buf *reason, struct buf *hint);
