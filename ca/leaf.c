#define OPENSSL_SUPPRESS_DEPRECATED /* For plain_public_key. */
#include "ca/leaf.h"

#include "ca/der.h"
#include "ca/leaf_cache.h"

#include <openssl/err.h>
#include <openssl/provider.h>
#include <openssl/x509v3.h>

/* A key that belongs to no provider, which OpenSSL writes out directly. */
static EVP_PKEY *plain_public_key(const struct p256_key *key)
{
    EVP_PKEY *wrapped = EVP_PKEY_new();
    EC_KEY *plain = EC_KEY_new_by_curve_name(NID_X9_62_prime256v1);
    if (!wrapped || !plain ||
        !EC_KEY_oct2key(plain, (const unsigned char *)key->point, sizeof key->point, NULL) ||
        !EVP_PKEY_set1_EC_KEY(wrapped, plain)) {
        EVP_PKEY_free(wrapped);
        wrapped = NULL;
    }
    EC_KEY_free(plain);
    return wrapped;
}

bool leaf_maker_open(struct leaf_maker *maker)
{
    if (maker->key.pair)
        return true;
    if (p256_generate(&maker->key) && (maker->public_key = plain_public_key(&maker->key)) &&
        (maker->no_decoders = OSSL_LIB_CTX_new()) &&
        (maker->null_provider = OSSL_PROVIDER_load(maker->no_decoders, "null")))
        return true;
    leaf_maker_close(maker);
    ERR_clear_error();
    return false;
}

void leaf_maker_close(struct leaf_maker *maker)
{
    sk_X509_pop_free(maker->chain, X509_free);
    buf_free(&maker->chain_der);
    if (maker->null_provider)
        OSSL_PROVIDER_unload(maker->null_provider);
    OSSL_LIB_CTX_free(maker->no_decoders);
    EVP_PKEY_free(maker->public_key);
    EVP_PKEY_free(maker->key.pair);
    *maker = (struct leaf_maker){0};
}

static X509 *parse_in(OSSL_LIB_CTX *context, struct slice der)
{
    const unsigned char *cursor = (const unsigned char *)der.at;
    return (X509 *)ASN1_item_d2i_ex(NULL, &cursor, (long)der.len, ASN1_ITEM_rptr(X509), context,
                                    NULL);
}

static bool encodes_as(const X509 *certificate, struct slice der)
{
    unsigned char *bytes = NULL;
    int length = i2d_X509(certificate, &bytes);
    bool same = length > 0 && slice_equal((struct slice){(char *)bytes, (size_t)length}, der);
    OPENSSL_free(bytes);
    return same;
}

/* Nine tenths of the time that OpenSSL 3.0 takes to parse a certificate goes into searching for a
 * decoder for its key. We hold that key, so we parse where there is no decoder to find and then put
 * the key in. NULL if this OpenSSL does not go along with that. */
static X509 *parse_quickly(const struct leaf_maker *maker, struct slice der)
{
    X509 *certificate = parse_in(maker->no_decoders, der);
    if (certificate && X509_set_pubkey(certificate, maker->public_key) &&
        X509_check_purpose(certificate, -1, 0) == 1 && encodes_as(certificate, der))
        return certificate;
    X509_free(certificate);
    return NULL;
}

static bool update_chain(struct leaf_maker *maker, struct slice der)
{
    if (maker->chain && slice_equal(buf_slice(&maker->chain_der), der))
        return true;
    sk_X509_pop_free(maker->chain, X509_free);
    maker->chain = NULL;
    buf_free(&maker->chain_der);
    buf_add(&maker->chain_der, der);

    STACK_OF(X509) *chain = sk_X509_new_null();
    for (struct slice one; chain && der_take(&der, DER_SEQUENCE, &one, NULL);) {
        X509 *certificate = parse_in(NULL, one);
        if (!certificate || !sk_X509_push(chain, certificate)) {
            X509_free(certificate);
            sk_X509_pop_free(chain, X509_free);
            return false;
        }
    }
    maker->chain = chain;
    return chain != NULL;
}

bool leaf_parse(struct leaf *leaf, struct leaf_maker *maker, struct slice der)
{
    struct slice first;
    struct leaf parsed = {.key = maker->key.pair};
    if (der_take(&der, DER_SEQUENCE, &first, NULL) && update_chain(maker, der)) {
        parsed.chain = X509_chain_up_ref(maker->chain);
        parsed.certificate = parse_quickly(maker, first);
        if (!parsed.certificate)
            parsed.certificate = parse_in(NULL, first);
    }
    ERR_clear_error();
    if (!parsed.chain || !parsed.certificate) {
        leaf_clear(&parsed);
        return false;
    }
    leaf_clear(leaf);
    *leaf = parsed;
    return true;
}

void leaf_clear(struct leaf *leaf)
{
    X509_free(leaf->certificate);
    sk_X509_pop_free(leaf->chain, X509_free);
    *leaf = (struct leaf){0};
}

bool leaf_use(const struct leaf *leaf, SSL *ssl)
{
    if (SSL_use_cert_and_key(ssl, leaf->certificate, leaf->key, leaf->chain, 1) == 1)
        return true;
    ERR_clear_error();
    return false;
}
