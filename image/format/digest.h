/* Content digests, as "sha256:" and 64 hex digits. No other algorithm is taken. */
#pragma once

#include "image/image.h"

#include <openssl/sha.h>

struct hasher {
    SHA256_CTX context;
    uint64_t bytes;
};

void hasher_start(struct hasher *);
void hasher_add(struct hasher *, struct slice bytes);
void hasher_finish(struct hasher *, char digest[DIGEST_BYTES]);

void digest_of(struct slice bytes, char digest[DIGEST_BYTES]);
MUST_USE bool digest_parse(struct slice text, char digest[DIGEST_BYTES]);

static inline const char *digest_hex(const char *digest)
{
    return digest + strlen("sha256:");
}

/* Names a blob. */
struct descriptor {
    char digest[DIGEST_BYTES];
    uint64_t size;
};

/* Reads `from` to its end, and describes it. Also writes it to `to`, unless that is -1. Sets errno,
 * to EFBIG past `max_bytes`. */
MUST_USE bool descriptor_of_stream(int from, int to, uint64_t max_bytes, struct descriptor *);
MUST_USE bool descriptor_check(const struct descriptor *expected, const struct descriptor *found,
                               struct problem *);
