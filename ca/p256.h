/* The keys that yett makes itself, for a root and for leaves. */
#pragma once

#include "base/slice.h"

#include <openssl/evp.h>

enum { P256_POINT_BYTES = 65 };

struct p256_key {
    EVP_PKEY *pair;               /* Its owner frees it. */
    char point[P256_POINT_BYTES]; /* The public half, uncompressed. */
};

static inline struct slice p256_point(const struct p256_key *key)
{
    return (struct slice){key->point, sizeof key->point};
}

MUST_USE bool p256_generate(struct p256_key *key); /* On failure `pair` is NULL. */
