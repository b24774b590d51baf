#include "audit/chain/key.h"

#include "base/encoding.h"
#include "base/file.h"

#include <openssl/err.h>
#include <openssl/pem.h>

enum { KEY_FILE_BYTES = 64 * KIB, PUBLIC_BYTES = 32, SIGNATURE_BYTES = 64 };

/* Keeps a signature from meaning anything else, if the key has another use. */
#define CONTEXT "yett audit chain 1 "

struct signed_text {
    unsigned char bytes[sizeof CONTEXT - 1 + LINK_HASH_DIGITS];
};

static struct signed_text text_to_sign(struct slice hash)
{
    INVARIANT(hash.len == LINK_HASH_DIGITS);
    struct signed_text text = {CONTEXT};
    memcpy(text.bytes + sizeof CONTEXT - 1, hash.at, hash.len);
    return text;
}

static EVP_PKEY *decode(struct slice pem, bool private_half)
{
    BIO *source = BIO_new_mem_buf(pem.at, (int)pem.len);
    /* With no passphrase given, OpenSSL would ask the terminal for one. */
    EVP_PKEY *key = !source        ? NULL
                    : private_half ? PEM_read_bio_PrivateKey(source, NULL, NULL, "")
                                   : PEM_read_bio_PUBKEY(source, NULL, NULL, "");
    BIO_free(source);
    ERR_clear_error();
    return key;
}

bool chain_key_read(const char *path, enum chain_key_use use, struct chain_key *key,
                    struct problem *problem)
{
    AUTO_BUF struct buf pem = {.sensitive = true}, digits = {0};
    if (!file_read(path, KEY_FILE_BYTES, &pem, problem))
        return false;
    *key = (struct chain_key){decode(buf_slice(&pem), true)};
    if (!key->pair && use == KEY_TO_VERIFY)
        key->pair = decode(buf_slice(&pem), false);
    char raw[PUBLIC_BYTES];
    size_t length = sizeof raw;
    if (key->pair && EVP_PKEY_is_a(key->pair, "ED25519") &&
        EVP_PKEY_get_raw_public_key(key->pair, (unsigned char *)raw, &length))
        hex_encode(&digits, (struct slice){raw, length});
    if (digits.len == sizeof key->public_digits) {
        memcpy(key->public_digits, buf_text(&digits), digits.len);
        return true;
    }
    chain_key_release(key);
    return problem_set(problem, "%s is not %s", path,
                       use == KEY_TO_SIGN
                           ? "an Ed25519 private key in PEM with no passphrase; make one with "
                             "`openssl genpkey -algorithm ed25519`"
                           : "an Ed25519 key in PEM; `openssl pkey -pubout` prints the public half "
                             "of the gateway's `audit.key`");
}

struct chain_key chain_key_hold(const struct chain_key *key)
{
    if (key->pair)
        EVP_PKEY_up_ref(key->pair);
    return *key;
}

void chain_key_release(struct chain_key *key)
{
    EVP_PKEY_free(key->pair);
    key->pair = NULL;
}

bool chain_key_sign(const struct chain_key *key, struct slice hash, struct buf *out)
{
    struct signed_text text = text_to_sign(hash);
    char signature[SIGNATURE_BYTES];
    size_t length = sizeof signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done =
        context && EVP_DigestSignInit(context, NULL, NULL, NULL, key->pair) == 1 &&
        EVP_DigestSign(context, (unsigned char *)signature, &length, text.bytes, sizeof text) == 1;
    EVP_MD_CTX_free(context);
    if (done)
        hex_encode(out, (struct slice){signature, length});
    return done;
}

/* The digits have been checked by link_parse. */
static void hex_to_bytes(struct slice digits, unsigned char *out, size_t size)
{
    INVARIANT(digits.len == 2 * size);
    for (size_t i = 0; i < size; i++)
        out[i] = (unsigned char)(hex_digit_value(digits.at[2 * i]) * 16 +
                                 hex_digit_value(digits.at[2 * i + 1]));
}

bool chain_signature_valid(const struct chain_link *link)
{
    unsigned char raw[PUBLIC_BYTES], signature[SIGNATURE_BYTES];
    hex_to_bytes(link->key, raw, sizeof raw);
    hex_to_bytes(link->sig, signature, sizeof signature);
    struct signed_text text = text_to_sign(link->hash);
    EVP_PKEY *key = must_have(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, raw, sizeof raw));
    EVP_MD_CTX *context = must_have(EVP_MD_CTX_new());
    bool valid =
        EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
        EVP_DigestVerify(context, signature, sizeof signature, text.bytes, sizeof text) == 1;
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    return valid;
}
