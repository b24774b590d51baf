/* TLS on the proxy listener itself, as against the TLS that is opened inside a CONNECT. */
#pragma once

#include "base/problem.h"
#include "policy/spec/gateway.h"

#include <openssl/types.h>

struct listener_pem {
    struct slice chain, key;
    struct slice client_ca; /* May be empty. */
};

/* With a client CA, a certificate that a client shows must verify; one that shows none may still be
 * known by a token or its address. `spec` gives the file names for errors. NULL on failure. */
SSL_CTX *listener_tls_new(const struct listen_spec *spec, const struct listener_pem *pem,
                          struct problem *problem);
