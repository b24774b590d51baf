#include "ca/p256.h"

#include <openssl/core_names.h>
#include <openssl/err.h>

bool p256_generate(struct p256_key *key)
{
    size_t length = 0;
    key->pair = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (key->pair &&
        EVP_PKEY_get_octet_string_param(key->pair, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
                                        (unsigned char *)key->point, sizeof key->point, &length) &&
        length == sizeof key->point)
        return true;
    EVP_PKEY_free(key->pair);
    key->pair = NULL;
    ERR_clear_error();
    return false;
}
