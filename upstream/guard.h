/* Whether the gateway may connect to an address on a sandbox's behalf. Pure: no socket, no clock.
 */
#pragma once

#include "base/url.h"

struct address_permit;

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
    ADDRESS_DENIED,       /* A deny names it. Only guard_judge gives these last two. */
};

/* What lifts or adds to the refusals, for one request. All is borrowed. */
struct guard {
    const struct address_permit *permit; /* From the request's decision; NULL permits nothing. */
    const struct endpoint *listeners;    /* The gateway's own. */
    size_t listener_count;
};

struct guard_verdict {
    bool permitted;
    enum address_kind kind;
};

/* An IPv6 form that embeds an IPv4 address is of that address's kind, unless that is public. */
enum address_kind guard_classify(const struct address *address);

struct guard_verdict guard_judge(const struct guard *guard, const struct endpoint *to);

/* The part of guard_judge that can refuse a public address: whether the request's denies, or the
 * sandbox's own, name the address or one that it embeds. `permit` may be NULL. */
bool guard_denies(const struct address_permit *permit, const struct endpoint *to);

/* Whether a listener on every address has this port. guard_judge refuses that on loopback; which
 * other addresses are this machine's shows only once a socket is connected. */
bool guard_wildcard_listener(const struct guard *guard, uint16_t port);

/* Appends why the address was refused, and what would permit it. */
void guard_explain(const struct host *host, const struct endpoint *to, enum address_kind kind,
                   struct buf *reason, struct buf *hint);
