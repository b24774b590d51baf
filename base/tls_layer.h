/* TLS between buffers, with no socket: what a stream stacks on its bytes. OpenSSL is never left
 * holding a whole record that was not read, so nothing stalls inside it. */
#pragma once

#include "base/buf.h"

#include <openssl/types.h>

enum { TLS_RECORD_BYTES = 16 * KIB };

enum tls_state { TLS_HANDSHAKING, TLS_OPEN, TLS_PEER_CLOSED, TLS_FAILED };

struct tls_layer {
    SSL *ssl;
    enum tls_state state;
    const char *error;       /* Static; set in TLS_FAILED. */
    struct slice unread;     /* Only during tls_layer_open. */
    struct tls_layer *outer; /* Records are written into this layer, if there is one, */
    struct buf *wire;        /* and otherwise here. */
};

/* Takes `ssl`, also when it fails (NULL). */
struct tls_layer *tls_layer_new(SSL *ssl, struct tls_layer *outer, struct buf *wire);
void tls_layer_free(struct tls_layer *layer);

/* Takes all of `records`, advances the handshake, and appends what they held to `plain`. */
void tls_layer_open(struct tls_layer *layer, struct slice records, struct buf *plain);
MUST_USE bool tls_layer_seal(struct tls_layer *layer, struct slice plain);
void tls_layer_close_notify(struct tls_layer *layer);
