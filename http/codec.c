/* Hands each call of stream.h and connection.h to the codec of the right version. */
#include "http/codec.h"

#include "base/clock.h"

static struct http_connection *start(struct stream *transport, enum http_version version,
                                     struct http_connection common)
{
    common.codec = version == HTTP_2 ? &h2_codec : &h1_codec;
    struct http_connection *c = common.codec->start(transport, &common);
    if (!c)
        stream_close(transport, CLOSE_NOW);
    return c;
}

struct http_connection *http_accept(struct stream *transport, enum http_version version,
                                    struct http_timeouts timeouts,
                                    const struct http_connection_handler *handler, void *owner)
{
    return start(transport, version,
                 (struct http_connection){NULL, handler, owner, timeouts, PEER_CLIENT});
}

struct http_connection *http_connect(struct stream *transport, enum http_version version,
                                     struct http_timeouts timeouts,
                                     const struct http_connection_handler *handler, void *owner)
{
    return start(transport, version,
                 (struct http_connection){NULL, handler, owner, timeouts, PEER_ORIGIN});
}

struct stream *http_connection_transport(const struct http_connection *c)
{
    return c->codec->transport(c);
}

size_t http_connection_room(const struct http_connection *c)
{
    return c->codec->room(c);
}

struct http_stream *http_connection_open_stream(struct http_connection *c)
{
    return c->codec->open_stream(c);
}

size_t http_connection_streams(const struct http_connection *c)
{
    return c->codec->streams(c);
}

void http_connection_drain(struct http_connection *c)
{
    c->codec->drain(c);
}

void http_connection_abort(struct http_connection *c, enum fault fault)
{
    INVARIANT(fault != FAULT_NONE);
    c->codec->abort(c, fault);
}

struct http_failure http_origin_gone(const struct stream *transport)
{
    /* TLS 1.3 refuses a client's certificate only after the handshake has seemed to succeed. */
    const char *error = stream_error(transport);
    if (strstr(error, " alert "))
        return HTTP_FAILED(ORIGIN_TLS, error);
    return HTTP_FAILED(ORIGIN_CLOSED, "the origin closed the connection before it had answered");
}

int64_t http_idle_left_ms(const struct http_connection *c, const struct stream *transport)
{
    return stream_active_ms(transport) + c->timeouts.idle_ms - clock_ms();
}

void http_stream_set_owner(struct http_stream *s, const struct http_stream_handler *handler,
                           void *owner)
{
    s->handler = handler;
    s->owner = owner;
}

void http_stream_send_head(struct http_stream *s, const struct http_head *head)
{
    s->codec->send_head(s, head);
}

void http_stream_send_data(struct http_stream *s, struct slice bytes)
{
    if (bytes.len)
        s->codec->send_data(s, bytes);
}

void http_stream_send_end(struct http_stream *s, const struct http_fields *trailers)
{
    static const struct http_fields none;
    s->codec->send_end(s, trailers ? trailers : &none);
}

bool http_stream_congested(struct http_stream *s)
{
    return s->codec->congested(s);
}

bool http_stream_multiplexed(const struct http_stream *s)
{
    return s->codec == &h2_codec;
}

void http_stream_forbid_half_close(struct http_stream *s)
{
    s->forbids_half_close = true;
}

void http_stream_resume(struct http_stream *s)
{
    s->codec->resume(s);
}

void http_stream_release(struct http_stream *s)
{
    s->handler = NULL;
    s->codec->release(s);
}
