#include "gateway/worker/listener_tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

static void free_bio(BIO **bio)
{
    BIO_free(*bio);
}

#define AUTO_BIO CLEANUP(free_bio)

static BIO *read_from(struct slice pem)
{
    return BIO_new_mem_buf(pem.at ? pem.at : "", (int)pem.len);
}

static bool use_chain(SSL_CTX *context, struct slice pem)
{
    AUTO_BIO BIO *in = read_from(pem);
    X509 *certificate = PEM_read_bio_X509(in, NULL, NULL, NULL);
    bool used = certificate && SSL_CTX_use_certificate(context, certificate);
    X509_free(certificate);
    while (used && (certificate = PEM_read_bio_X509(in, NULL, NULL, NULL))) {
        used = SSL_CTX_add1_chain_cert(context, certificate);
        X509_free(certificate);
    }
    return used;
}

static bool use_key(SSL_CTX *context, struct slice pem)
{
    AUTO_BIO BIO *in = read_from(pem);
    /* The empty passphrase keeps OpenSSL from asking for one. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(in, NULL, NULL, "");
    bool used = key && SSL_CTX_use_PrivateKey(context, key) && SSL_CTX_check_private_key(context);
    EVP_PKEY_free(key);
    return used;
}

static bool verify_clients(SSL_CTX *context, struct slice pem)
{
    AUTO_BIO BIO *in = read_from(pem);
    bool added = false;
    for (X509 *ca; (ca = PEM_read_bio_X509(in, NULL, NULL, NULL));) {
        added = X509_STORE_add_cert(SSL_CTX_get_cert_store(context), ca) &&
                SSL_CTX_add_client_CA(context, ca);
        X509_free(ca);
        if (!added)
            break;
    }
    /* Naming an intermediate trusts that alone, and not its siblings. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return added;
}

static bool set_up(SSL_CTX *context, const struct listen_spec *spec, const struct listener_pem *pem,
                   struct problem *problem)
{
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384"))
        return problem_set(problem, "cannot set up TLS for the proxy listener");
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    /* No resumption: a session would outlive the certificate that it was verified with. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);

    if (!use_chain(context, pem->chain))
        return problem_set(problem, "%s: OpenSSL refuses this certificate; its key may be too weak",
                           spec->cert);
    if (!use_key(context, pem->key))
        return problem_set(problem,
                           "%s is not the unencrypted PEM key of the first certificate in %s",
                           spec->key, spec->cert);
    if (pem->client_ca.len && !verify_clients(context, pem->client_ca))
        return problem_set(problem, "%s: OpenSSL refuses these certificates", spec->client_ca);
    return true;
}

SSL_CTX *listener_tls_new(const struct listen_spec *spec, const struct listener_pem *pem,
                          struct problem *problem)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    bool usable = set_up(context, spec, pem, problem);
    ERR_clear_error();
    if (usable)
        return context;
    SSL_CTX_free(context);
    return NULL;
}
