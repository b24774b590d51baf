#include "ca/p256.h"

#include "ca/der.h"
#include "ca/digest.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/param_build.h>

/* The curve, and scratch numbers that are wiped when it is closed. */
struct curve {
    EC_GROUP *group;
    EC_POINT *point;
    BN_CTX *numbers;
};

static bool curve_open(struct curve *curve)
{
    curve->numbers = BN_CTX_secure_new();
    if (!curve->numbers)
        return false;
    BN_CTX_start(curve->numbers);
    curve->group = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    curve->point = curve->group ? EC_POINT_new(curve->group) : NULL;
    return curve->point != NULL;
}

static void curve_close(struct curve *curve)
{
    EC_POINT_clear_free(curve->point);
    EC_GROUP_free(curve->group);
    BN_CTX_end(curve->numbers);
    BN_CTX_free(curve->numbers);
}

static BIGNUM *number_from(struct curve *curve, const void *bytes)
{
    BIGNUM *number = BN_CTX_get(curve->numbers);
    if (!number || !BN_bin2bn(bytes, P256_SCALAR_BYTES, number))
        return NULL;
    BN_set_flags(number, BN_FLG_CONSTTIME);
    return number;
}

/* Draws until the scalar is in range, so that it is uniform (FIPS 186-5 appendix A.2.2). */
static bool draw_key(struct curve *curve, struct p256_key *key)
{
    BIGNUM *scalar;
    do {
        random_fill(key->scalar, sizeof key->scalar);
        scalar = number_from(curve, key->scalar);
        if (!scalar)
            return false;
    } while (BN_is_zero(scalar) || BN_cmp(scalar, EC_GROUP_get0_order(curve->group)) >= 0);
    return EC_POINT_mul(curve->group, curve->point, scalar, NULL, NULL, curve->numbers) &&
           EC_POINT_point2oct(curve->group, curve->point, POINT_CONVERSION_UNCOMPRESSED,
                              (unsigned char *)key->point, sizeof key->point,
                              curve->numbers) == sizeof key->point;
}

bool p256_generate(struct p256_key *key)
{
    CLEANUP(curve_close) struct curve curve = {0};
    return curve_open(&curve) && draw_key(&curve, key);
}

EVP_PKEY *p256_to_evp(const struct p256_key *key)
{
    EVP_PKEY *made = NULL;
    OSSL_PARAM *parameters = NULL;
    BIGNUM *scalar = BN_secure_new();
    OSSL_PARAM_BLD *list = OSSL_PARAM_BLD_new();
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    if (scalar && list && BN_bin2bn(key->scalar, sizeof key->scalar, scalar) &&
        OSSL_PARAM_BLD_push_utf8_string(list, OSSL_PKEY_PARAM_GROUP_NAME, "prime256v1", 0) &&
        OSSL_PARAM_BLD_push_BN(list, OSSL_PKEY_PARAM_PRIV_KEY, scalar) &&
        OSSL_PARAM_BLD_push_octet_string(list, OSSL_PKEY_PARAM_PUB_KEY, key->point,
                                         sizeof key->point))
        parameters = OSSL_PARAM_BLD_to_param(list);
    if (context && parameters && EVP_PKEY_fromdata_init(context) == 1)
        EVP_PKEY_fromdata(context, &made, EVP_PKEY_KEYPAIR, parameters);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(list);
    BN_clear_free(scalar);
    return made;
}

static void add_integer(struct buf *out, const BIGNUM *number)
{
    unsigned char bytes[P256_SCALAR_BYTES + 1];
    int length = BN_num_bits(number) / 8 + 1; /* Leaves the sign bit clear. */
    BN_bn2binpad(number, bytes, length);
    der_add(out, DER_INTEGER, (struct slice){(char *)bytes, (size_t)length});
}

/* FIPS 186-5 section 6.4.1: r is the x of the nonce's point, and s = (hash + r * key) / nonce. */
static bool sign_with(struct curve *curve, const struct p256_key *key, const struct p256_key *nonce,
                      const char hash[SHA256_BYTES], struct buf *out)
{
    const BIGNUM *order = EC_GROUP_get0_order(curve->group);
    BN_CTX *scratch = curve->numbers;
    BIGNUM *e = number_from(curve, hash);
    BIGNUM *k = number_from(curve, nonce->scalar);
    BIGNUM *r = number_from(curve, nonce->point + 1);
    BIGNUM *s = number_from(curve, key->scalar);
    BIGNUM *inverse = BN_CTX_get(scratch);
    if (!e || !k || !r || !s || !inverse || !BN_nnmod(r, r, order, scratch) ||
        !BN_mod_inverse(inverse, k, order, scratch) || !BN_mod_mul(s, s, r, order, scratch) ||
        !BN_mod_add(s, s, e, order, scratch) || !BN_mod_mul(s, s, inverse, order, scratch) ||
        BN_is_zero(r) || BN_is_zero(s))
        return false;
    size_t pair = der_open(out, DER_SEQUENCE);
    add_integer(out, r);
    add_integer(out, s);
    der_close(out, pair);
    return !out->failed;
}

bool p256_sign_once(const struct p256_key *key, struct slice message, struct buf *out)
{
    CLEANUP(curve_close) struct curve curve = {0};
    struct p256_key nonce;
    char hash[SHA256_BYTES];
    digest_sha256(message, hash);
    bool done =
        curve_open(&curve) && draw_key(&curve, &nonce) && sign_with(&curve, key, &nonce, hash, out);
    explicit_bzero(&nonce, sizeof nonce);
    return done;
}
