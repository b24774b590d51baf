#include "tenant/token.h"

#include "base/encoding.h"
#include "ca/digest.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#define PREFIX "yett1."

bool token_key_set(struct token_key *key, struct slice bytes, struct problem *problem)
{
    /* Every sandbox holds a token against which to try guesses. */
    if (bytes.len < TOKEN_KEY_MIN_BYTES)
        return problem_set(problem,
                           "a key under `gateway.identity.tokens` is shorter than %d bytes; make "
                           "one with `openssl rand -hex 32`",
                           TOKEN_KEY_MIN_BYTES);
    char digest[SHA256_BYTES];
    digest_sha256(bytes, digest);
    key->bytes = bytes;
    memcpy(&key->mark, digest, sizeof key->mark);
    return true;
}

bool token_id_valid(struct slice id)
{
    for (size_t i = 0; i < id.len; i++)
        if (id.at[i] <= ' ' || id.at[i] > '~')
            return false;
    return id.len > 0 && id.len <= TOKEN_NAME_BYTES;
}

/* The MAC covers the text as it is sent, and is compared as text, so a token has one spelling. */
static void write_mac(struct slice signed_text, const struct token_key *key, struct buf *out)
{
    unsigned char mac[SHA256_BYTES];
    if (HMAC(EVP_sha256(), key->bytes.at, (int)key->bytes.len,
             (const unsigned char *)signed_text.at, signed_text.len, mac, NULL))
        base64url_encode(out, (struct slice){(const char *)mac, sizeof mac});
    else
        out->failed = true;
}

static void add_time(struct buf *out, int64_t wall_ms)
{
    buf_add_u16(out, (uint16_t)(wall_ms >> 32));
    buf_add_u32(out, (uint32_t)wall_ms);
}

static bool take_time(struct slice *rest, int64_t *wall_ms)
{
    uint16_t high;
    uint32_t low;
    if (!slice_take_u16(rest, &high) || !slice_take_u32(rest, &low))
        return false;
    *wall_ms = (int64_t)high << 32 | low;
    return true;
}

/* The claims are two times of 48 bits, the id, a space, and the policy's name. */
void token_write(const struct token *token, const struct token_key *key, struct buf *out)
{
    AUTO_BUF struct buf claims = {0}, text = {0};
    add_time(&claims, token->issued_wall_ms);
    add_time(&claims, token->expires_wall_ms);
    buf_printf(&claims, "%s %s", token->id, token->policy);
    buf_add_text(&text, PREFIX);
    base64url_encode(&text, buf_slice(&claims));
    buf_add_byte(&text, '.');
    buf_add(out, buf_slice(&text));
    write_mac(buf_slice(&text), key, out);
    out->failed |= claims.failed || text.failed;
}

static const struct token_key *find_signer(struct slice signed_text, struct slice mac,
                                           const struct token_key *keys, size_t key_count)
{
    for (size_t i = 0; i < key_count; i++) {
        AUTO_BUF struct buf expected = {.sensitive = true};
        write_mac(signed_text, &keys[i], &expected);
        if (!expected.failed && expected.len == mac.len &&
            CRYPTO_memcmp(buf_slice(&expected).at, mac.at, mac.len) == 0)
            return &keys[i];
    }
    return NULL;
}

static bool read_claims(struct slice encoded, struct token *token)
{
    AUTO_BUF struct buf claims = {0};
    if (!base64_decode(&claims, encoded) || claims.failed)
        return false;
    struct slice rest = buf_slice(&claims), id;
    return take_time(&rest, &token->issued_wall_ms) && take_time(&rest, &token->expires_wall_ms) &&
           token->expires_wall_ms - token->issued_wall_ms <= TOKEN_MAX_LIFE_MS &&
           slice_take_until(&rest, ' ', &id) && token_id_valid(id) &&
           slice_to_text(id, token->id, sizeof token->id) &&
           slice_to_text(rest, token->policy, sizeof token->policy);
}

enum token_verdict token_read(struct slice text, const struct token_key *keys, size_t key_count,
                              int64_t wall_ms, struct token *token, const struct token_key **signer)
{
    struct slice mac = text, encoded;
    if (text.len > TOKEN_TEXT_BYTES || !slice_take_prefix(&mac, SLICE(PREFIX)) ||
        !slice_take_until(&mac, '.', &encoded))
        return TOKEN_MALFORMED;
    const struct token_key *key =
        find_signer(slice_first(text, text.len - mac.len), mac, keys, key_count);
    if (!key)
        return TOKEN_FORGED;
    struct token claimed = {0};
    if (!read_claims(encoded, &claimed))
        return TOKEN_MALFORMED;
    /* One from the future would outlast its revocation. */
    if (claimed.issued_wall_ms > wall_ms + TOKEN_SKEW_MS)
        return TOKEN_EARLY;
    if (claimed.expires_wall_ms <= wall_ms)
        return TOKEN_EXPIRED;
    *token = claimed;
    *signer = key;
    return TOKEN_VALID;
}

bool token_from_authorization(struct slice value, struct buf *text)
{
    struct slice scheme = slice_take_item(&value, ' ');
    value = slice_trim(value);
    if (slice_equal_nocase(scheme, SLICE("Bearer"))) {
        buf_add(text, value);
        return !text->failed;
    }
    AUTO_BUF struct buf login = {.sensitive = true};
    if (!slice_equal_nocase(scheme, SLICE("Basic")) || !base64_decode(&login, value))
        return false;
    /* No token has a colon, but a user named after a sandbox's id may. */
    struct slice rest = buf_slice(&login), found = {0};
    while (rest.len)
        found = slice_take_item(&rest, ':');
    buf_add(text, found);
    return !login.failed && !text->failed;
}
