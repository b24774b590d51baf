/* One sandbox's own rules, compiled. They lie on top of its policy, and tenant_decide consults
 * both. An overlay never changes, so any thread may read it. It is compiled from JSON:
 *
 *     {rules: [{op: "allow" | "deny", rule: TEXT}, ...],
 *      narrow: {allow: [TEXT, ...], deny: [TEXT, ...], internet: BOOL},    (may be absent)
 *      registries: [TEXT, ...]}                      (what presets have learned of this host)
 *
 * Narrowing only takes away. A destination passes it if `allow` lists it, or else if `internet` is
 * true and `deny` does not list it. Each entry is a host, a wildcard, an address or a range. */
#pragma once

#include "policy/layers.h"
#include "tenant/own_headers.h"

#include <jansson.h>
#include <stdatomic.h>

/* Each is for the allows, and again for the denies. */
enum { OVERLAY_RULES = 256, OVERLAY_NARROW_ENTRIES = 256 };

struct overlay {
    /* Each of these four may be NULL. The last two hold their hosts as denies. */
    const struct ruleset *grants, *denies, *narrow_allowed, *narrow_denied;
    bool internet;
    /* For a host that the narrowing allows by name; one that it refuses unless its address is
     * allowed; and any other. */
    struct address_filter for_allowed_host, for_refused_host, for_other_host;
    struct own_headers headers; /* From `headers` in the narrowing, which may be absent. */
    atomic_uint references;
};

enum overlay_origin {
    OVERLAY_RECORDED, /* Compiling asks the host nothing. */
    OVERLAY_NEW,      /* Presets may read the host's settings, and add to `registries`. */
};

/* Holds one reference. NULL if the JSON, which may be hostile, is not a sound overlay. */
const struct overlay *overlay_compile(json_t *json, enum overlay_origin origin,
                                      struct problem *problem);
/* Both ignore NULL. The first returns its argument. */
const struct overlay *overlay_hold(const struct overlay *overlay);
void overlay_release(const struct overlay *overlay);
