/* The Ed25519 keys that sign a record's links. Any thread may use one. */
#pragma once

#include "audit/chain/link.h"
#include "base/problem.h"

#include <openssl/types.h>

/* A zeroed one is no key. */
struct chain_key {
    EVP_PKEY *pair;
    char public_digits[LINK_KEY_DIGITS];
};

enum chain_key_use { KEY_TO_SIGN, KEY_TO_VERIFY /* The file may hold either half. */ };

/* From a PEM file. */
MUST_USE bool chain_key_read(const char *path, enum chain_key_use, struct chain_key *,
                             struct problem *);
struct chain_key chain_key_hold(const struct chain_key *key); /* Another reference. */
void chain_key_release(struct chain_key *key);

/* Appends the signature in hexadecimal. */
MUST_USE bool chain_key_sign(const struct chain_key *, struct slice hash, struct buf *out);
/* Whether the link's `sig` is that of its `hash` by its own `key`. */
bool chain_signature_valid(const struct chain_link *link);
