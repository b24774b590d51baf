#define OPENSSL_SUPPRESS_DEPRECATED /* What replaces these calls goes through a provider. */
#include "ca/digest.h"

#include <openssl/sha.h>

void digest_sha1(struct slice first, struct slice second, char out[SHA1_BYTES])
{
    SHA_CTX state;
    SHA1_Init(&state);
    SHA1_Update(&state, first.at, first.len);
    SHA1_Update(&state, second.at, second.len);
    SHA1_Final((unsigned char *)out, &state);
}

void digest_sha256(struct slice bytes, char out[SHA256_BYTES])
{
    SHA256_CTX state;
    SHA256_Init(&state);
    SHA256_Update(&state, bytes.at, bytes.len);
    SHA256_Final((unsigned char *)out, &state);
}
