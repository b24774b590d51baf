/* What the fleet's keys protect: connections between nodes, and records in the store. */
#pragma once

#include "base/buf.h"
#include "ca/digest.h"
#include "policy/spec/api.h"

#include <jansson.h>
#include <openssl/types.h>

enum { FLEET_KEY_LEAST_BYTES = 32, KEY_NAME_BYTES = 16 };

/* Each member is derived from the key, for one use. A zeroed keyring has no keys. */
struct keyring {
    struct fleet_key {
        char name[KEY_NAME_BYTES + 1]; /* Public. */
        unsigned char for_tls[SHA256_BYTES], for_sealing[SHA256_BYTES];
    } keys[FLEET_MOST_KEYS];
    size_t count;
};

void keyring_add(struct keyring *, struct slice secret);

/* TLS 1.3 with a pre-shared key and no certificate, so each end proves that it has one of the keys.
 * The context borrows the keyring. */
SSL_CTX *keyring_tls_context(const struct keyring *, bool is_server);

/* A JSON string: "1.KEY_NAME." and then, in base64url, a nonce, the value under AES-256-GCM, and
 * the tag. It opens only with the same `place`, so it cannot be moved to another. */
json_t *keyring_seal(const struct keyring *, const char *place, const json_t *value);
json_t *keyring_open(const struct keyring *, const char *place, const char *sealed); /* Or NULL. */
