/* TLS toward origins and the parent proxy: one context, and no way to skip verification. */
#pragma once

#include "upstream/upstream.h"

#include <openssl/ssl.h>

struct origin_tls;

/* Parses the extra roots and the client certificates. */
struct origin_tls *origin_tls_new(const struct upstream_files *files, struct problem *);
void origin_tls_free(struct origin_tls *tls); /* Connections made with it go on. Ignores NULL. */

struct origin_tls_options {
    const struct host *host;
    bool offer_http2;
    bool has_certificate;
    size_t certificate; /* Its index in upstream_files. */
    /* May be NULL. The session there is resumed, and replaced when the server sends another, so
     * the place must last for as long as the connection is read. */
    SSL_SESSION **session;
};

/* Makes the context that the first client would. If that fails, the client tries again. */
void origin_tls_prepare(struct origin_tls *tls);
/* For stream_start_tls. NULL without memory. */
SSL *origin_tls_client(struct origin_tls *tls, const struct origin_tls_options *options);
/* After a handshake, whatever its outcome: what was wrong with the certificate, or NULL. */
const char *origin_tls_certificate_error(const SSL *ssl);
bool origin_tls_lacks_issuer(const SSL *ssl); /* That was wrong: no trusted CA signed it. */
bool origin_tls_chose_http2(const SSL *ssl);

/* The system's roots are first sought in its hashed directory, which is quick, but which lacks a CA
 * that was only appended to the bundle file. The file is added after a handshake has failed. */
bool origin_tls_has_bundle(const struct origin_tls *tls);
MUST_USE bool origin_tls_add_bundle(struct origin_tls *tls);
