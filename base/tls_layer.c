#include "base/tls_layer.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

enum { RECORD_OVERHEAD_BYTES = 32 };

static BIO_METHOD *bio_method;
static pthread_once_t bio_method_made = PTHREAD_ONCE_INIT;

static int bio_read(BIO *bio, char *out, size_t room, size_t *count)
{
    struct tls_layer *layer = BIO_get_data(bio);
    *count = LESSER(room, layer->unread.len);
    if (!*count) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, layer->unread.at, *count);
    layer->unread = slice_after(layer->unread, *count);
    return 1;
}

static int bio_write(BIO *bio, const char *bytes, size_t len, size_t *count)
{
    struct tls_layer *layer = BIO_get_data(bio);
    *count = len;
    if (layer->outer)
        return tls_layer_seal(layer->outer, (struct slice){bytes, len});
    buf_add(layer->wire, (struct slice){bytes, len});
    return !layer->wire->failed;
}

static long bio_control(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED)
{
    return command == BIO_CTRL_FLUSH;
}

static void make_bio_method(void)
{
    bio_method = must_have(BIO_meth_new(BIO_TYPE_SOURCE_SINK | BIO_get_new_index(), "yett"));
    BIO_meth_set_read_ex(bio_method, bio_read);
    BIO_meth_set_write_ex(bio_method, bio_write);
    BIO_meth_set_ctrl(bio_method, bio_control);
}

struct tls_layer *tls_layer_new(SSL *ssl, struct tls_layer *outer, struct buf *wire)
{
    pthread_once(&bio_method_made, make_bio_method);
    struct tls_layer *layer = malloc(sizeof *layer);
    BIO *bio = layer && ssl ? BIO_new(bio_method) : NULL;
    if (!bio) {
        free(layer);
        SSL_free(ssl);
        return NULL;
    }
    *layer = (struct tls_layer){.ssl = ssl, .outer = outer, .wire = wire};
    BIO_set_data(bio, layer);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
    SSL_set_read_ahead(ssl, 0);
    SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    return layer;
}

void tls_layer_free(struct tls_layer *layer)
{
    if (!layer)
        return;
    /* Otherwise OpenSSL would take the session of an idle connection for a bad one, and not resume
     * it. */
    if (layer->state != TLS_FAILED)
        SSL_set_shutdown(layer->ssl, SSL_SENT_SHUTDOWN);
    SSL_free(layer->ssl);
    free(layer);
}

static void fail(struct tls_layer *layer)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    layer->error = reason ? reason : "TLS failed";
    layer->state = TLS_FAILED;
    ERR_clear_error();
}

static void note_stop(struct tls_layer *layer, int result)
{
    int error = SSL_get_error(layer->ssl, result);
    if (error == SSL_ERROR_ZERO_RETURN && layer->state == TLS_OPEN)
        layer->state = TLS_PEER_CLOSED;
    else if (error != SSL_ERROR_WANT_READ)
        fail(layer);
}

static void read_records(struct tls_layer *layer, struct buf *plain)
{
    size_t room;
    while (layer->state == TLS_OPEN && (room = layer->unread.len + SSL_pending(layer->ssl)) > 0) {
        size_t count;
        char *out = buf_reserve(plain, room);
        if (!out)
            fail(layer);
        else if (SSL_read_ex(layer->ssl, out, room, &count))
            buf_commit(plain, count);
        else
            note_stop(layer, 0);
    }
}

void tls_layer_open(struct tls_layer *layer, struct slice records, struct buf *plain)
{
    /* SSL_get_error would take another call's leftovers for this one's. */
    if (ERR_peek_error())
        ERR_clear_error();
    layer->unread = records;
    if (layer->state == TLS_HANDSHAKING) {
        int result = SSL_do_handshake(layer->ssl);
        if (result == 1)
            layer->state = TLS_OPEN;
        else
            note_stop(layer, result);
    }
    /* The first record may have begun in an earlier call; one block should still hold them all. */
    if (layer->state == TLS_OPEN && layer->unread.len > TLS_RECORD_BYTES)
        buf_reserve(plain, layer->unread.len + TLS_RECORD_BYTES);
    read_records(layer, plain);
    layer->unread = (struct slice){0};
}

bool tls_layer_seal(struct tls_layer *layer, struct slice plain)
{
    size_t count;
    if (layer->state == TLS_FAILED || layer->state == TLS_HANDSHAKING)
        return false;
    if (plain.len > TLS_RECORD_BYTES)
        buf_reserve(layer->wire,
                    plain.len + (plain.len / TLS_RECORD_BYTES + 1) * RECORD_OVERHEAD_BYTES);
    for (; plain.len; plain = slice_after(plain, count))
        if (!SSL_write_ex(layer->ssl, plain.at, plain.len, &count)) {
            fail(layer);
            return false;
        }
    return true;
}

void tls_layer_close_notify(struct tls_layer *layer)
{
    if ((layer->state == TLS_OPEN || layer->state == TLS_PEER_CLOSED) &&
        SSL_shutdown(layer->ssl) < 0)
        ERR_clear_error();
}
