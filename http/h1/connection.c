/* The life of an HTTP/1 connection: streams come and go, timers run, and it closes. */
#include "base/net.h"
#include "http/h1/session.h"

enum { HALF_CLOSED_PROBE_S = 1 };

static struct h1_connection *connection_of(const struct http_connection *c)
{
    return CONTAINER_OF(c, struct h1_connection, common);
}

struct h1_stream *h1_stream_new(struct h1_connection *c)
{
    struct arena arena = {0};
    struct h1_stream *s = ARENA_NEW(&arena, struct h1_stream, 1);
    if (!s)
        return NULL;
    s->common.codec = &h1_codec;
    s->arena = arena;
    s->connection = c;
    s->loop = stream_loop(c->transport);
    c->stream = s;
    c->awaits_head = c->probing = false;
    return s;
}

static void free_stream(void *owner)
{
    struct h1_stream *s = owner;
    arena_free(&s->arena);
}

static void detach_stream(struct h1_connection *c)
{
    struct h1_stream *s = c->stream;
    if (!s)
        return;
    c->stream = NULL;
    s->connection = NULL;
    if (s->released)
        task_schedule(s->loop, &s->free_task, free_stream, s);
}

static struct stream *detach_transport(struct h1_connection *c)
{
    struct stream *transport = c->transport;
    c->transport = NULL;
    detach_stream(c);
    timer_stop(&c->timer);
    task_schedule(stream_loop(transport), &c->free_task, free, c);
    return transport;
}

static void close_connection(struct h1_connection *c, enum stream_close how)
{
    stream_close(detach_transport(c), how);
    c->common.handler->on_closed(c->common.owner, NULL);
}

static bool request_is_whole(const struct h1_stream *s)
{
    return s->output == OUT_ENDED || (s->output == OUT_SIZED && !s->output_left);
}

static enum stream_close how_to_close(const struct h1_connection *c)
{
    const struct h1_stream *s = c->stream;
    if (!s)
        return c->common.peer == PEER_CLIENT ? CLOSE_CLEAN : CLOSE_NOW;
    if (s->upgraded || c->common.peer == PEER_CLIENT)
        return s->output == OUT_ENDED ? CLOSE_CLEAN : CLOSE_CUT;
    if (!request_is_whole(s))
        return CLOSE_CUT;
    /* A clean close would go on reading a response that nobody wants. */
    return s->input == IN_ENDED || !stream_flushed(c->transport) ? CLOSE_CLEAN : CLOSE_NOW;
}

static bool outlives_stream(const struct h1_connection *c, const struct h1_stream *s)
{
    if (c->common.peer == PEER_CLIENT)
        return s->keep_alive && s->output == OUT_ENDED && h1_input_is_whole(s);
    if (s->output == OUT_UNSTARTED)
        return s->input == IN_HEAD;
    return s->keep_alive && request_is_whole(s) && h1_input_is_whole(s) &&
           stream_flushed(c->transport);
}

static void retire_stream(struct h1_connection *c)
{
    struct h1_stream *s = c->stream;
    if (!outlives_stream(c, s)) {
        close_connection(c, how_to_close(c));
        return;
    }
    stream_consume(c->transport, s->input_left);
    detach_stream(c);
    c->used = true;
    timer_start(&c->timer, c->draining ? HTTP_DRAIN_GRACE_MS : c->common.timeouts.idle_ms);
}

/* A FIN is not among these: a peer that has half-closed may still be listening. */
static void check_peer_connected(struct h1_stream *s)
{
    const struct h1_connection *c = s->connection;
    if (s->input == IN_ENDED && s->output == OUT_ENDED)
        return;
    enum stream_input input = stream_input_state(c->transport);
    bool has_left =
        s->common.forbids_half_close && s->input == IN_ENDED && !s->upgraded && input != INPUT_OPEN;
    if (!stream_write_failed(c->transport) && input != INPUT_BROKEN && !has_left)
        return;
    if (c->common.peer == PEER_CLIENT)
        h1_fail(s, HTTP_FAILED(CLIENT_GONE, "the client's connection broke"));
    else if (s->upgraded && s->input == IN_ENDED)
        h1_fail(s, HTTP_FAILED(ORIGIN_CLOSED, "the origin's connection broke"));
}

/* A client that has closed looks like one that has half-closed, until it is sent something. While
 * its origin is silent, only a probe can show that the request has been abandoned. */
static void probe_half_closed_client(struct h1_connection *c)
{
    if (c->common.peer != PEER_CLIENT || stream_input_state(c->transport) == INPUT_OPEN ||
        c->probing)
        return;
    c->probing = true;
    net_probe_when_silent(stream_fd(c->transport), HALF_CLOSED_PROBE_S);
    timer_start(&c->timer, HALF_CLOSED_PROBE_S * 1000);
}

static void check_probe(struct h1_connection *c)
{
    if (net_error(stream_fd(c->transport)))
        h1_fail(c->stream, HTTP_FAILED(CLIENT_GONE, "the client closed its connection"));
    else
        timer_start(&c->timer, HALF_CLOSED_PROBE_S * 1000);
}

static void serve_stream(struct h1_stream *s)
{
    if (s->send_failure.fault)
        h1_fail(s, s->send_failure);
    h1_receive(s);
    if (s->released)
        return;
    check_peer_connected(s);
    probe_half_closed_client(s->connection);
    if (s->wants_drain && !s->released && s->input != IN_FAILED &&
        !stream_congested(s->connection->transport)) {
        s->wants_drain = false;
        s->common.handler->on_drain(s->common.owner);
    }
}

static void await_request(struct h1_connection *c, bool late)
{
    bool broken = stream_write_failed(c->transport);
    /* A client that pipelines and does not read gets no further. */
    if (!broken && !late && stream_congested(c->transport))
        return;
    if (broken || !h1_receive_request(c, late))
        close_connection(c, CLOSE_NOW);
    else if (c->transport && !c->stream && (late || stream_input_state(c->transport) != INPUT_OPEN))
        close_connection(c, CLOSE_CLEAN);
}

static struct stream *transport_of(const struct http_connection *connection)
{
    return connection_of(connection)->transport;
}

static size_t room(const struct http_connection *connection)
{
    const struct h1_connection *c = connection_of(connection);
    return c->transport && !c->stream && !c->draining && !c->abort_fault &&
           !stream_input(c->transport).len && stream_input_state(c->transport) == INPUT_OPEN;
}

static void abort_now(struct h1_connection *c)
{
    struct h1_stream *s = c->stream;
    bool answered = s && s->input == IN_ENDED &&
                    (s->output == OUT_ENDED || (c->common.peer == PEER_ORIGIN && !s->upgraded));
    if (s && !answered)
        h1_fail(s, HTTP_ABORTED(c->abort_fault));
    if (c->transport)
        close_connection(c, how_to_close(c));
}

static void on_transport(void *owner)
{
    struct h1_connection *c = owner;
    if (c->abort_fault) {
        abort_now(c);
        return;
    }
    bool was_busy = c->stream != NULL;
    if (was_busy && !c->stream->released)
        serve_stream(c->stream);
    if (c->stream && c->stream->released)
        retire_stream(c);
    if (!c->transport || c->stream)
        return;

    if (c->common.peer == PEER_CLIENT) {
        await_request(c, false);
        if (c->stream && !c->stream->released)
            serve_stream(c->stream);
    } else if (!room(&c->common)) {
        /* An origin sends bytes unasked only when it is about to close. */
        close_connection(c, c->draining ? CLOSE_CLEAN : CLOSE_NOW);
    } else if (was_busy) {
        c->common.handler->on_room(c->common.owner);
    }
}

static void on_timer(void *owner)
{
    struct h1_connection *c = owner;
    if (c->stream && c->probing)
        check_probe(c);
    if (c->stream)
        return;
    if (c->awaits_head) {
        await_request(c, true);
        return;
    }
    int64_t left_ms = http_idle_left_ms(&c->common, c->transport);
    if (left_ms > 0 && !c->draining)
        timer_start(&c->timer, left_ms);
    else
        close_connection(c, CLOSE_CLEAN);
}

static struct http_connection *start(struct stream *transport, const struct http_connection *common)
{
    struct h1_connection *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->common = *common;
    c->transport = transport;
    c->awaits_head = common->peer == PEER_CLIENT;
    timer_init(&c->timer, stream_loop(transport), on_timer, c);
    timer_start(&c->timer, c->awaits_head ? common->timeouts.head_ms : common->timeouts.idle_ms);
    stream_set_owner(transport, on_transport, c);
    return &c->common;
}

static size_t streams(const struct http_connection *connection)
{
    return connection_of(connection)->stream != NULL;
}

static struct http_stream *open_stream(struct http_connection *connection)
{
    struct h1_connection *c = connection_of(connection);
    INVARIANT(c->transport && !c->stream);
    struct h1_stream *s = h1_stream_new(c);
    return s ? &s->common : NULL;
}

static void drain(struct http_connection *connection)
{
    struct h1_connection *c = connection_of(connection);
    if (!c->transport || c->draining)
        return;
    c->draining = true;
    if (!c->scanned) {
        c->awaits_head = false;
        timer_start(&c->timer, HTTP_DRAIN_GRACE_MS);
    }
    stream_request_callback(c->transport);
}

static void abort_soon(struct http_connection *connection, enum fault fault)
{
    struct h1_connection *c = connection_of(connection);
    if (!c->transport)
        return;
    c->abort_fault = fault;
    stream_request_callback(c->transport);
}

static void resume(struct http_stream *stream)
{
    struct h1_stream *s = h1_stream_of(stream);
    if (s->stalled && s->connection)
        stream_request_callback(s->connection->transport);
    s->stalled = false;
}

static void release(struct http_stream *stream)
{
    struct h1_stream *s = h1_stream_of(stream);
    s->released = true;
    if (s->connection)
        stream_request_callback(s->connection->transport);
    else
        task_schedule(s->loop, &s->free_task, free_stream, s);
}

bool http_stream_client_closed(struct http_stream *stream)
{
    const struct h1_stream *s = stream->codec == &h1_codec ? h1_stream_of(stream) : NULL;
    return s && (!s->connection || !s->connection->transport ||
                 stream_input_state(s->connection->transport) != INPUT_OPEN);
}

struct stream *http_stream_take_transport(struct http_stream *stream)
{
    if (stream->codec != &h1_codec)
        return NULL;
    struct h1_stream *s = h1_stream_of(stream);
    INVARIANT(s->connection && s->connect_request && s->output == OUT_UNSTARTED);
    s->released = true;
    return detach_transport(s->connection);
}

void http_connection_use_proxy(struct http_connection *c, const struct slice *authorization)
{
    INVARIANT(c->codec == &h1_codec && c->peer == PEER_ORIGIN);
    connection_of(c)->proxy_authorization = authorization;
}

const struct http_codec h1_codec = {
    .start = start,
    .transport = transport_of,
    .room = room,
    .streams = streams,
    .open_stream = open_stream,
    .drain = drain,
    .abort = abort_soon,
    .send_head = h1_send_head,
    .send_data = h1_send_data,
    .send_end = h1_send_end,
    .congested = h1_congested,
    .resume = resume,
    .release = release,
};
