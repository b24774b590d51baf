#include "secrets/backends/jwt.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "secrets/backends/call.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/pem.h>

static void add_time(struct buf *claims, const char *name, int64_t seconds)
{
    char digits[sizeof "-9223372036854775808"];
    snprintf(digits, sizeof digits, "%" PRId64, seconds);
    object_add_raw(claims, name, slice_of(digits));
}

void jwt_add_times(struct buf *claims, int64_t issued_s, int64_t expires_s)
{
    int64_t now_s = clock_wall_ms() / 1000;
    add_time(claims, "iat", now_s + issued_s);
    add_time(claims, "exp", now_s + expires_s);
}

static EVP_PKEY *read_key(struct slice pem)
{
    BIO *in = BIO_new_mem_buf(pem.at, (int)pem.len);
    /* The empty passphrase keeps OpenSSL from asking for one on the terminal. */
    EVP_PKEY *key = in ? PEM_read_bio_PrivateKey(in, NULL, NULL, "") : NULL;
    BIO_free(in);
    return key;
}

static bool append_signature(EVP_PKEY *key, struct arena *arena, struct buf *text)
{
    size_t len = (size_t)EVP_PKEY_get_size(key);
    uint8_t *signature = arena_alloc(arena, len);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done =
        signature && context && EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
        EVP_DigestSign(context, signature, &len, (const uint8_t *)buf_slice(text).at, text->len) ==
            1;
    EVP_MD_CTX_free(context);
    if (done) {
        buf_add_byte(text, '.');
        base64url_encode(text, (struct slice){(const char *)signature, len});
    }
    return done;
}

bool jwt_sign(struct job *job, struct slice key_pem, struct slice key_id, struct buf *claims,
              struct slice *token)
{
    struct buf header = {0}, text = {.sensitive = true};
    object_add(&header, "alg", SLICE("RS256"));
    object_add(&header, "typ", SLICE("JWT"));
    object_add(&header, "kid", key_id);
    base64url_encode(&text, job_keep(job, &header));
    buf_add_byte(&text, '.');
    base64url_encode(&text, job_keep(job, claims));

    EVP_PKEY *key = read_key(key_pem);
    bool done = key && EVP_PKEY_is_a(key, "RSA") && append_signature(key, &job->arena, &text);
    EVP_PKEY_free(key);
    ERR_clear_error();
    *token = job_keep(job, &text);
    if (!done)
        job_fail(job, JOB_FAILED, "the private key must be RSA, in PEM, with no passphrase");
    return done;
}
