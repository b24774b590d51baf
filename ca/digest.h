/* Hashes that do not start OpenSSL's providers, which takes about 2 ms. */
#pragma once

#include "base/slice.h"

enum { SHA1_BYTES = 20, SHA256_BYTES = 32 };

/* Of the two parts end to end. Only for file formats that demand SHA-1. */
void digest_sha1(struct slice first, struct slice second, char out[SHA1_BYTES]);
void digest_sha256(struct slice bytes, char out[SHA256_BYTES]);
