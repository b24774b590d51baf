/* The secrets of one rule, as they stand at one moment: the texts that a request is given, and the
 * patterns that its response is searched for. Both are made once, and shared by all the requests of
 * a thread until a secret changes. A bundle is opaque, and wiped at its last release. */
#pragma once

#include "policy/spec/inject.h"

struct secret_bundle;
struct url;
struct verified_peer;

/* One secret's fields, in the order of its source's. */
struct secret_fields {
    struct slice at[SECRET_MAX_FIELDS];
    size_t count;
};

/* `current` and `earlier` each have an item for every secret of the rule. Earlier values are only
 * searched for, and may have no fields. NULL without memory. */
struct secret_bundle *secret_bundle_new(const struct inject_spec *inject,
                                        const struct secret_fields *current,
                                        const struct secret_fields *earlier);
struct secret_bundle *secret_bundle_hold(struct secret_bundle *bundle);
void secret_bundle_release(struct secret_bundle *bundle); /* Ignores NULL. */

/* The one way to a value: an item for each of the rule's `texts`, encoded for its place and valid
 * while the bundle is held. NULL unless the peer is the host and port that were judged, and either
 * its certificate was verified or the rule says `plaintext`. */
const struct slice *secret_bundle_reveal(const struct secret_bundle *bundle,
                                         const struct verified_peer *peer, const struct url *judged,
                                         bool plaintext);

const struct scrub_patterns *secret_bundle_patterns(const struct secret_bundle *bundle);
