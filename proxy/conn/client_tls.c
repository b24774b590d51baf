#include "proxy/conn/client_tls.h"

#include <openssl/ssl.h>

static int choose_protocol(SSL *tls UNUSED, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *unused UNUSED)
{
    static const unsigned char supported[] = "\2h2\10http/1.1";
    unsigned char *match;
    if (!offered_len || SSL_select_next_proto(&match, chosen_len, supported, sizeof supported - 1,
                                              offered, offered_len) != OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_NOACK;
    *chosen = match;
    return SSL_TLSEXT_ERR_OK;
}

void client_tls_offer_versions(SSL_CTX *context)
{
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
}

SSL_CTX *client_tls_new_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384") ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                           "TLS_CHACHA20_POLY1305_SHA256") ||
        !SSL_CTX_set_cipher_list(context, "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20")) {
        SSL_CTX_free(context);
        return NULL;
    }
    /* No resumption: a ticket costs every handshake, and would outlive a change of CA. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    client_tls_offer_versions(context);
    return context;
}

SSL *client_tls_new(SSL_CTX **context, const struct leaf *leaf)
{
    if (!*context)
        *context = client_tls_new_context();
    SSL *tls = *context ? SSL_new(*context) : NULL;
    if (!tls || !leaf_use(leaf, tls)) {
        SSL_free(tls);
        return NULL;
    }
    SSL_set_accept_state(tls);
    return tls;
}

enum http_version client_tls_version(const SSL *tls)
{
    const unsigned char *name;
    unsigned len;
    SSL_get0_alpn_selected(tls, &name, &len);
    return slice_equal((struct slice){(const char *)name, len}, SLICE("h2")) ? HTTP_2 : HTTP_1;
}
