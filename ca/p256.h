/* P-256 keys made with OpenSSL's curve arithmetic alone. Its EVP layer takes over 2 ms to start,
 * and a run that opens no connection never needs it. */
#pragma once

#include "base/buf.h"

#include <openssl/evp.h>

enum { P256_SCALAR_BYTES = 32, P256_POINT_BYTES = 65 };

/* Its owner wipes it. */
struct p256_key {
    unsigned char scalar[P256_SCALAR_BYTES];
    char point[P256_POINT_BYTES]; /* Uncompressed. */
};

static inline struct slice p256_point(const struct p256_key *key)
{
    return (struct slice){key->point, sizeof key->point};
}

MUST_USE bool p256_generate(struct p256_key *key);
EVP_PKEY *p256_to_evp(const struct p256_key *key); /* NULL without memory. */

/* Appends an ECDSA signature over SHA-256, as DER. It is for the one signature that a new root
 * puts on itself: it is not blinded, so it must not sign on a peer's request. */
MUST_USE bool p256_sign_once(const struct p256_key *key, struct slice message, struct buf *out);
