/* The server's side of the TLS connections that the gateway opens. */
#pragma once

#include "ca/leaf_cache.h"
#include "http/connection.h"

SSL_CTX *client_tls_new_context(void); /* It serves every host. NULL on failure. */
/* Ready to accept. `*context` is made if it is NULL. NULL on failure. */
SSL *client_tls_new(SSL_CTX **context, const struct leaf *leaf);
void client_tls_offer_versions(SSL_CTX *context);     /* HTTP/2 and HTTP/1.1, by ALPN. */
enum http_version client_tls_version(const SSL *tls); /* As ALPN settled it. */
