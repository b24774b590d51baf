#include "api/fleet/keyring.h"

#include "base/encoding.h"

#include <openssl/hmac.h>
#include <openssl/ssl.h>

enum { NONCE_BYTES = 12, TAG_BYTES = 16 };

static void derive(struct slice key, const char *use, unsigned char out[SHA256_BYTES])
{
    must_have(HMAC(EVP_sha256(), key.at, (int)key.len, (const unsigned char *)use, strlen(use), out,
                   NULL));
}

void keyring_add(struct keyring *keyring, struct slice secret)
{
    INVARIANT(keyring->count < FLEET_MOST_KEYS);
    struct fleet_key *key = &keyring->keys[keyring->count++];
    unsigned char name[SHA256_BYTES];
    AUTO_BUF struct buf hex = {0};
    derive(secret, "yett fleet 1 name", name);
    derive(secret, "yett fleet 1 tls", key->for_tls);
    derive(secret, "yett fleet 1 sealing", key->for_sealing);
    hex_encode(&hex, (struct slice){(const char *)name, KEY_NAME_BYTES / 2});
    snprintf(key->name, sizeof key->name, "%s", buf_text(&hex));
}

static const struct fleet_key *find_key(const struct keyring *keyring, struct slice name)
{
    for (size_t i = 0; i < keyring->count; i++)
        if (slice_equal(name, slice_of(keyring->keys[i].name)))
            return &keyring->keys[i];
    return NULL;
}

static unsigned give_psk(const struct fleet_key *key, unsigned char *psk, unsigned room)
{
    if (!key || room < sizeof key->for_tls)
        return 0;
    memcpy(psk, key->for_tls, sizeof key->for_tls);
    return sizeof key->for_tls;
}

static unsigned offer_key(SSL *tls, UNUSED const char *hint, char *name, unsigned name_room,
                          unsigned char *psk, unsigned psk_room)
{
    const struct keyring *keyring = SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls));
    snprintf(name, name_room, "%s", keyring->keys[0].name);
    return give_psk(&keyring->keys[0], psk, psk_room);
}

static unsigned accept_key(SSL *tls, const char *name, unsigned char *psk, unsigned psk_room)
{
    const struct keyring *keyring = SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls));
    return give_psk(find_key(keyring, slice_of(name)), psk, psk_room);
}

SSL_CTX *keyring_tls_context(const struct keyring *keyring, bool is_server)
{
    SSL_CTX *context =
        must_have(SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method()));
    /* These callbacks give keys for SHA-256 alone. */
    INVARIANT(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
              SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
              SSL_CTX_set_app_data(context, (void *)keyring));
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    if (is_server) {
        SSL_CTX_set_psk_server_callback(context, accept_key);
    } else {
        SSL_CTX_set_psk_client_callback(context, offer_key);
        /* It trusts no CA, so a server that answers with a certificate is refused. */
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    }
    return context;
}

/* In place. `bytes` is the nonce, the text and the tag. */
static bool transform(const struct fleet_key *key, const char *place, struct buf *bytes,
                      bool sealing)
{
    if (bytes->failed || bytes->len < NONCE_BYTES + TAG_BYTES || bytes->len > INT32_MAX)
        return false;
    int len = (int)bytes->len - NONCE_BYTES - TAG_BYTES, ignored;
    unsigned char *nonce = (unsigned char *)buf_slice(bytes).at, *text = nonce + NONCE_BYTES;
    unsigned char *tag = text + len;
    EVP_CIPHER_CTX *cipher = must_have(EVP_CIPHER_CTX_new());
    bool done =
        EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->for_sealing, nonce, sealing) &&
        EVP_CipherUpdate(cipher, NULL, &ignored, (const unsigned char *)place,
                         (int)strlen(place)) &&
        EVP_CipherUpdate(cipher, text, &ignored, text, len) &&
        (sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag)) &&
        EVP_CipherFinal_ex(cipher, tag, &ignored) &&
        (!sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(cipher);
    return done;
}

json_t *keyring_seal(const struct keyring *keyring, const char *place, const json_t *value)
{
    AUTO_FREE char *text = must_have(json_dumps(value, JSON_COMPACT));
    AUTO_BUF struct buf bytes = {0};
    AUTO_BUF struct buf sealed = {0};
    char nonce[NONCE_BYTES], tag[TAG_BYTES] = {0};
    random_fill(nonce, sizeof nonce);
    buf_add(&bytes, (struct slice){nonce, sizeof nonce});
    buf_add_text(&bytes, text);
    buf_add(&bytes, (struct slice){tag, sizeof tag});
    bool done = transform(&keyring->keys[0], place, &bytes, true);
    buf_printf(&sealed, "1.%s.", keyring->keys[0].name);
    base64url_encode(&sealed, buf_slice(&bytes));
    return must_have(done && !sealed.failed ? json_string(buf_text(&sealed)) : NULL);
}

json_t *keyring_open(const struct keyring *keyring, const char *place, const char *sealed)
{
    struct slice rest = slice_of(sealed);
    AUTO_BUF struct buf bytes = {0};
    if (!slice_take_prefix(&rest, SLICE("1.")))
        return NULL;
    const struct fleet_key *key = find_key(keyring, slice_take_item(&rest, '.'));
    if (!key || !base64_decode(&bytes, rest) || !transform(key, place, &bytes, false))
        return NULL;
    return json_loadb(slice_after(buf_slice(&bytes), NONCE_BYTES).at,
                      bytes.len - NONCE_BYTES - TAG_BYTES, 0, NULL);
}
