/* A server certificate in the form that OpenSSL takes. */
#pragma once

#include "base/buf.h"
#include "ca/p256.h"

#include <openssl/x509.h>

/* What the leaves of one cache share. A zeroed one is not yet open. */
struct leaf_maker {
    struct p256_key key;
    EVP_PKEY *public_key;      /* In the form that a certificate takes with no encoder. */
    OSSL_LIB_CTX *no_decoders; /* See parse_quickly. */
    OSSL_PROVIDER *null_provider;
    struct buf chain_der; /* The latest chain, kept so that it is parsed once. */
    STACK_OF(X509) * chain;
};

struct leaf {
    EVP_PKEY *key; /* The maker's. */
    X509 *certificate;
    STACK_OF(X509) * chain;
};

MUST_USE bool leaf_maker_open(struct leaf_maker *maker); /* Harmless on an open one. */
void leaf_maker_close(struct leaf_maker *maker);         /* After its leaves are cleared. */

/* Replaces the leaf, or fails and leaves it alone. `der` is the certificate, then its chain. */
MUST_USE bool leaf_parse(struct leaf *leaf, struct leaf_maker *maker, struct slice der);
void leaf_clear(struct leaf *leaf);
