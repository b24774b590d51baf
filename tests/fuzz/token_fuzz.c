/* The input is tried as a Proxy-Authorization value, as the claims of a token that is rightly
 * signed, and as a revocation file. */
#include "base/encoding.h"
#include "tenant/revoked_tokens.h"
#include "tenant/token.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define NOW INT64_C(1800000000000)

static const struct token_key key = {SLICE_INIT("a key that no seed was signed with")};

static void try_as_authorization(struct slice input)
{
    AUTO_BUF struct buf text = {0};
    struct token token;
    const struct token_key *signer;
    if (token_from_authorization(input, &text))
        INVARIANT(token_read(buf_slice(&text), &key, 1, NOW, &token, &signer) <= TOKEN_FORGED);
}

static void try_as_claims(struct slice input)
{
    AUTO_BUF struct buf text = {0}, again = {0};
    unsigned char mac[SHA256_DIGEST_LENGTH];
    buf_add_text(&text, "yett1.");
    base64url_encode(&text, input);
    buf_add_byte(&text, '.');
    HMAC(EVP_sha256(), key.bytes.at, (int)key.bytes.len, (const unsigned char *)buf_slice(&text).at,
         text.len, mac, NULL);
    base64url_encode(&text, (struct slice){(const char *)mac, sizeof mac});

    struct token token;
    const struct token_key *signer;
    enum token_verdict verdict = token_read(buf_slice(&text), &key, 1, NOW, &token, &signer);
    INVARIANT(verdict != TOKEN_FORGED);
    if (verdict != TOKEN_VALID)
        return;
    token_write(&token, &key, &again);
    INVARIANT(token.expires_wall_ms > NOW && slice_equal(buf_slice(&again), buf_slice(&text)));
}

static void try_as_revocations(struct slice input)
{
    struct revoked_tokens *set = revoked_tokens_new();
    revoked_tokens_add_lines(set, input);
    INVARIANT(!revoked_tokens_add_lines(set, input));
    revoked_tokens_free(set);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    try_as_authorization(input);
    try_as_claims(input);
    try_as_revocations(input);
    return 0;
}
