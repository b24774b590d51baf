/* The EVP interface would load OpenSSL's providers, which costs more than opening an image. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "image/format/digest.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum { HEX_DIGITS = 2 * SHA256_DIGEST_LENGTH, BLOCK_BYTES = 128 * KIB };

void hasher_start(struct hasher *hasher)
{
    SHA256_Init(&hasher->context);
    hasher->bytes = 0;
}

void hasher_add(struct hasher *hasher, struct slice bytes)
{
    SHA256_Update(&hasher->context, bytes.at, bytes.len);
    hasher->bytes += bytes.len;
}

void hasher_finish(struct hasher *hasher, char digest[DIGEST_BYTES])
{
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256_Final(hash, &hasher->context);
    char *next = stpcpy(digest, "sha256:");
    for (size_t i = 0; i < sizeof hash; i++) {
        *next++ = "0123456789abcdef"[hash[i] >> 4];
        *next++ = "0123456789abcdef"[hash[i] & 15];
    }
    *next = '\0';
}

void digest_of(struct slice bytes, char digest[DIGEST_BYTES])
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, bytes);
    hasher_finish(&hasher, digest);
}

bool digest_parse(struct slice text, char digest[DIGEST_BYTES])
{
    struct slice hex = text;
    return slice_take_prefix(&hex, SLICE("sha256:")) && hex.len == HEX_DIGITS &&
           slice_to_text(text, digest, DIGEST_BYTES) &&
           strspn(digest_hex(digest), "0123456789abcdef") == HEX_DIGITS;
}

bool descriptor_of_stream(int from, int to, uint64_t max_bytes, struct descriptor *found)
{
    AUTO_FREE char *block = must_have(malloc(BLOCK_BYTES));
    struct hasher hasher;
    hasher_start(&hasher);
    for (ssize_t len; (len = TEMP_FAILURE_RETRY(read(from, block, BLOCK_BYTES))) != 0;) {
        if (len < 0)
            return false;
        struct slice bytes = {block, (size_t)len};
        hasher_add(&hasher, bytes);
        if (hasher.bytes > max_bytes) {
            errno = EFBIG;
            return false;
        }
        if (to >= 0 && !fd_write_all(to, bytes))
            return false;
    }
    hasher_finish(&hasher, found->digest);
    found->size = hasher.bytes;
    return true;
}

bool descriptor_check(const struct descriptor *expected, const struct descriptor *found,
                      struct problem *problem)
{
    if (strcmp(expected->digest, found->digest) != 0)
        return problem_set(problem, "the content does not match its digest: expected %s, got %s",
                           expected->digest, found->digest);
    return expected->size == found->size ||
           problem_set(problem, "%s has %" PRIu64 " bytes, but its manifest says %" PRIu64,
                       found->digest, found->size, expected->size);
}
