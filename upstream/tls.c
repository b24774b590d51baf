#include "upstream/tls.h"

#include <dirent.h>
#include <fnmatch.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <pthread.h>

struct client_certificate {
    X509 *leaf;
    STACK_OF(X509) * issuers;
    EVP_PKEY *key;
};

struct origin_tls {
    SSL_CTX *context; /* NULL until first used. */
    bool has_bundle;
    STACK_OF(X509) * extra_roots;
    size_t certificate_count;
    struct client_certificate certificates[];
};

/* The system's bundle, shared by all threads; NULL unless it had to be read. */
static STACK_OF(X509) * _Atomic bundled_roots;
static pthread_once_t bundle_read = PTHREAD_ONCE_INIT;

/* Without this, OpenSSL would ask on the terminal. */
static int no_passphrase(char *out UNUSED, int size UNUSED, int writing UNUSED, void *user UNUSED)
{
    return -1;
}

static BIO *bio_of(struct slice pem)
{
    return pem.len && pem.len <= INT_MAX ? BIO_new_mem_buf(pem.at, (int)pem.len) : NULL;
}

/* Frees the BIO. NULL if there is no certificate, or a damaged one. */
static STACK_OF(X509) * read_certificates(BIO *bio)
{
    STACK_OF(X509) *all = bio ? sk_X509_new_null() : NULL;
    for (X509 *one; all && (one = PEM_read_bio_X509_AUX(bio, NULL, no_passphrase, NULL));)
        if (!sk_X509_push(all, one)) {
            X509_free(one);
            break;
        }
    if (sk_X509_num(all) <= 0 || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
        sk_X509_pop_free(all, X509_free);
        all = NULL;
    }
    ERR_clear_error();
    BIO_free(bio);
    return all;
}

/* The tarball brings one system's OpenSSL to another, where its default path may not exist. The
 * worker must be allowed to read these: see gateway/confine.c. */
static void read_bundle(void)
{
    const char *paths[] = {X509_get_default_cert_file(), "/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt",
                           "/var/lib/ca-certificates/ca-bundle.pem"};
    for (size_t i = 0; !bundled_roots && i < COUNT_OF(paths); i++)
        bundled_roots = read_certificates(BIO_new_file(paths[i], "r"));
}

void upstream_preload_roots(void)
{
    pthread_once(&bundle_read, read_bundle);
}

static bool has_hashed_names(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return false;
    const struct dirent *entry;
    while ((entry = readdir(directory)) && fnmatch("????????.0", entry->d_name, 0) != 0)
        continue;
    bool found = entry != NULL;
    closedir(directory);
    return found;
}

static bool add_roots(X509_STORE *store, const STACK_OF(X509) * roots)
{
    for (int i = 0; i < sk_X509_num(roots); i++)
        if (!X509_STORE_add_cert(store, sk_X509_value(roots, i)))
            return false;
    return true;
}

static bool add_bundle(struct origin_tls *tls, X509_STORE *store)
{
    upstream_preload_roots();
    tls->has_bundle = add_roots(store, bundled_roots);
    return tls->has_bundle;
}

/* Parsing the whole bundle takes tens of milliseconds; a hashed directory yields one root a time.
 */
static bool add_system_roots(struct origin_tls *tls, X509_STORE *store)
{
    const char *directory = X509_get_default_cert_dir();
    if (!bundled_roots && has_hashed_names(directory)) {
        X509_LOOKUP *lookup = X509_STORE_add_lookup(store, X509_LOOKUP_hash_dir());
        return lookup && X509_LOOKUP_add_dir(lookup, directory, X509_FILETYPE_PEM) > 0;
    }
    return add_bundle(tls, store);
}

static int keep_session(SSL *ssl, SSL_SESSION *session)
{
    SSL_SESSION **place = SSL_get_app_data(ssl);
    /* Resuming skips verification, so a session must not outlive the trust that admitted it. */
    if (!place || !SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)))
        return 0;
    SSL_SESSION_free(*place);
    *place = session;
    return 1;
}

static SSL_CTX *make_context(struct origin_tls *tls)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context)
        return NULL;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, keep_session);
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    /* A partial chain lets `ca_files` name a company's issuing CA without its root. */
    if (X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN) &&
        SSL_CTX_set_app_data(context, tls) &&
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
        SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384:P-521") &&
        add_roots(store, tls->extra_roots) && add_system_roots(tls, store))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

static bool read_client_certificate(struct client_certificate *out,
                                    const struct client_certificate_pem *pem,
                                    struct problem *problem)
{
    out->issuers = read_certificates(bio_of(pem->chain));
    if (!out->issuers)
        return problem_set(problem, "`cert` does not hold certificates in PEM form");
    out->leaf = sk_X509_shift(out->issuers);
    BIO *bio = bio_of(pem->key);
    out->key = bio ? PEM_read_bio_PrivateKey(bio, NULL, no_passphrase, NULL) : NULL;
    BIO_free(bio);
    bool paired = out->key && X509_check_private_key(out->leaf, out->key);
    ERR_clear_error();
    if (!out->key)
        return problem_set(problem, "`key` does not hold an unencrypted private key in PEM form");
    return paired ||
           problem_set(problem, "`key` is not the key of the first certificate in `cert`");
}

static bool read_files(struct origin_tls *tls, const struct upstream_files *files,
                       struct problem *problem)
{
    if (files->ca_pem.len && !(tls->extra_roots = read_certificates(bio_of(files->ca_pem))))
        return problem_set(problem, "upstream.ca_files: each must hold certificates in PEM form");
    for (size_t i = 0; i < tls->certificate_count; i++)
        if (!read_client_certificate(&tls->certificates[i], &files->client_certificates[i],
                                     problem))
            return problem_prefix(problem, "upstream.client_certificates, entry %zu", i + 1);
    return true;
}

struct origin_tls *origin_tls_new(const struct upstream_files *files, struct problem *problem)
{
    size_t count = files->client_certificate_count;
    struct origin_tls *tls = calloc(1, sizeof *tls + count * sizeof tls->certificates[0]);
    if (!tls) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    tls->certificate_count = count;
    if (read_files(tls, files, problem))
        return tls;
    origin_tls_free(tls);
    return NULL;
}

void origin_tls_free(struct origin_tls *tls)
{
    if (!tls)
        return;
    if (tls->context)
        SSL_CTX_set_app_data(tls->context, NULL);
    SSL_CTX_free(tls->context);
    sk_X509_pop_free(tls->extra_roots, X509_free);
    for (size_t i = 0; i < tls->certificate_count; i++) {
        X509_free(tls->certificates[i].leaf);
        sk_X509_pop_free(tls->certificates[i].issuers, X509_free);
        EVP_PKEY_free(tls->certificates[i].key);
    }
    free(tls);
}

static bool expect_host(SSL *ssl, const struct host *host)
{
    if (host->is_address) /* RFC 6066 section 3: SNI carries no address. */
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host->text);
    return X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), host->text, host->len) &&
           SSL_set_tlsext_host_name(ssl, host->text);
}

static bool apply_options(struct origin_tls *tls, SSL *ssl,
                          const struct origin_tls_options *options)
{
    struct slice protocols =
        options->offer_http2 ? SLICE("\x02h2\x08http/1.1") : SLICE("\x08http/1.1");
    if (!expect_host(ssl, options->host) ||
        SSL_set_alpn_protos(ssl, (const uint8_t *)protocols.at, (unsigned)protocols.len) != 0)
        return false;
    if (options->has_certificate) {
        INVARIANT(options->certificate < tls->certificate_count);
        const struct client_certificate *own = &tls->certificates[options->certificate];
        if (SSL_use_cert_and_key(ssl, own->leaf, own->key, own->issuers, 1) != 1)
            return false;
        SSL_set_post_handshake_auth(ssl, 1); /* Some origins ask only once they see the path. */
    }
    return !options->session || (SSL_set_app_data(ssl, options->session) &&
                                 (!*options->session || SSL_set_session(ssl, *options->session)));
}

void origin_tls_prepare(struct origin_tls *tls)
{
    if (!tls->context)
        tls->context = make_context(tls);
}

SSL *origin_tls_client(struct origin_tls *tls, const struct origin_tls_options *options)
{
    origin_tls_prepare(tls);
    SSL *ssl = tls->context ? SSL_new(tls->context) : NULL;
    if (ssl && apply_options(tls, ssl, options)) {
        SSL_set_connect_state(ssl);
        return ssl;
    }
    SSL_free(ssl);
    ERR_clear_error();
    return NULL;
}

const char *origin_tls_certificate_error(const SSL *ssl)
{
    long result = SSL_get_verify_result(ssl);
    if (result != X509_V_OK)
        return X509_verify_cert_error_string(result);
    /* A system configuration could have enabled a cipher suite with no authentication. */
    return SSL_is_init_finished(ssl) && !SSL_get0_peer_certificate(ssl) ? "none was sent" : NULL;
}

bool origin_tls_has_bundle(const struct origin_tls *tls)
{
    return tls->has_bundle;
}

bool origin_tls_add_bundle(struct origin_tls *tls)
{
    return tls->has_bundle || add_bundle(tls, SSL_CTX_get_cert_store(tls->context));
}

bool origin_tls_lacks_issuer(const SSL *ssl)
{
    switch (SSL_get_verify_result(ssl)) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
        return true;
    default:
        return false;
    }
}

bool origin_tls_chose_http2(const SSL *ssl)
{
    const uint8_t *name;
    unsigned len;
    SSL_get0_alpn_selected(ssl, &name, &len);
    return slice_equal((struct slice){(const char *)name, len}, SLICE("h2"));
}
