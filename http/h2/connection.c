/* The life of an HTTP/2 connection: bytes to and from nghttp2, timers, draining and closing. */
#include "base/clock.h"
#include "http/h2/session.h"

enum {
    ASSUMED_STREAMS = 100, /* Until the origin has stated its limit (RFC 9113 section 6.5.2). */
    UNSENT_FRAMES = 4096,  /* More than this means a peer that asks and never reads. */
    INPUT_PIECE_BYTES = 32 * KIB,
    INPUT_HOLD_MS = 100,
};

static struct h2_connection *connection_of(const struct http_connection *c)
{
    return CONTAINER_OF(c, struct h2_connection, common);
}

static void note_error(struct h2_connection *c, ssize_t error)
{
    if (c->failure.fault)
        return;
    if (error == NGHTTP2_ERR_NOMEM)
        c->failure = HTTP_NO_MEMORY;
    else if (error == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
        c->failure = HTTP_FAILED(PROTOCOL, "the connection did not begin with the HTTP/2 preface");
    else
        c->failure = HTTP_FAILED(PROTOCOL, "more HTTP/2 frames came than any peer needs to send");
}

static void send_frames(struct h2_connection *c, bool despite_congestion)
{
    c->in_nghttp2 = true;
    while (despite_congestion || !stream_congested(c->transport)) {
        const uint8_t *bytes;
        ssize_t len = nghttp2_session_mem_send(c->session, &bytes);
        if (len < 0)
            note_error(c, len);
        if (len <= 0)
            break;
        stream_write(c->transport, (struct slice){(const char *)bytes, (size_t)len});
    }
    c->in_nghttp2 = false;
}

void h2_flush(struct h2_connection *c)
{
    if (c->session && !c->failure.fault)
        send_frames(c, false);
}

/* While an origin's only stream is stalled, what follows is best left in the kernel: most stalls
 * are brief, and reading on would only copy it all into the backlog. After INPUT_HOLD_MS it is read
 * anyway, so that a PING is answered. */
static bool holds_input(struct h2_connection *c)
{
    const struct h2_stream *only =
        h2_faces_origin(c) && c->stream_count == 1
            ? CONTAINER_OF(list_first(&c->streams), struct h2_stream, link)
            : NULL;
    if (!only || !only->backlog.len || stream_input_state(c->transport) != INPUT_OPEN) {
        c->hold_until_ms = 0;
        return false;
    }
    int64_t now_ms = clock_ms();
    if (!c->hold_until_ms) {
        c->hold_until_ms = now_ms + INPUT_HOLD_MS;
        timer_start(&c->hold_timer, INPUT_HOLD_MS);
    }
    return now_ms < c->hold_until_ms;
}

static void receive_piece(struct h2_connection *c, struct slice input)
{
    c->in_nghttp2 = true;
    ssize_t result = nghttp2_session_mem_recv(c->session, (const uint8_t *)input.at, input.len);
    c->in_nghttp2 = false;
    stream_consume(c->transport, input.len);
    if (result < 0)
        note_error(c, result);
    else if (nghttp2_session_get_outbound_queue_size(c->session) > UNSENT_FRAMES &&
             stream_congested(c->transport))
        note_error(c, NGHTTP2_ERR_FLOODED);
}

static void receive_frames(struct h2_connection *c)
{
    while (!c->failure.fault && !c->abort_fault && !holds_input(c) &&
           stream_input(c->transport).len)
        receive_piece(c, slice_first(stream_input(c->transport), INPUT_PIECE_BYTES));
}

static void serve_streams(struct h2_connection *c)
{
    for (struct link *link; (link = list_pop(&c->ready));)
        h2_stream_serve(CONTAINER_OF(link, struct h2_stream, ready));
}

static void reset_cut_streams(struct h2_connection *c)
{
    for (struct link *link; (link = list_pop(&c->cutting));) {
        const struct h2_stream *s = CONTAINER_OF(link, struct h2_stream, ready);
        /* RFC 9113 section 8.1: after a whole response, NO_ERROR declines the rest of the request.
         */
        uint32_t code = h2_faces_origin(c)          ? NGHTTP2_CANCEL
                        : s->output == H2_OUT_ENDED ? NGHTTP2_NO_ERROR
                                                    : NGHTTP2_INTERNAL_ERROR;
        if (nghttp2_submit_rst_stream(c->session, NGHTTP2_FLAG_NONE, s->id, code) != 0)
            note_error(c, NGHTTP2_ERR_NOMEM);
    }
}

static struct http_failure why_streams_fail(const struct h2_connection *c)
{
    if (c->abort_fault)
        return HTTP_ABORTED(c->abort_fault);
    if (c->failure.fault)
        return h2_faces_origin(c) ? http_blame_origin(c->failure) : c->failure;
    return h2_faces_origin(c) ? http_origin_gone(c->transport)
                              : HTTP_FAILED(CLIENT_GONE, "the client's connection ended");
}

static void fail_streams(struct h2_connection *c)
{
    struct http_failure failure = why_streams_fail(c);
    LIST_EACH (link, &c->streams) {
        struct h2_stream *s = CONTAINER_OF(link, struct h2_stream, link);
        if (failure.fault == FAULT_ORIGIN_CLOSED) {
            failure.stale = c->answered_before && s->input == H2_IN_HEAD && !s->interims.heads;
            failure.unprocessed = s->output == H2_OUT_UNSTARTED;
        }
        h2_stream_fail(s, failure);
    }
}

static void close_transport(struct h2_connection *c)
{
    fail_streams(c);
    /* After a callback has failed, nghttp2 is still good for this one frame. */
    uint32_t code = !c->failure.fault                        ? NGHTTP2_NO_ERROR
                    : c->failure.fault == FAULT_NO_RESOURCES ? NGHTTP2_INTERNAL_ERROR
                                                             : NGHTTP2_ENHANCE_YOUR_CALM;
    if (nghttp2_session_terminate_session(c->session, code) == 0)
        send_frames(c, true);
    nghttp2_session_del(c->session);
    c->session = NULL;
    LIST_EACH (link, &c->streams) {
        struct h2_stream *s = CONTAINER_OF(link, struct h2_stream, link);
        s->in_session = false;
        buf_free(&s->queue);
    }
    stream_close(c->transport, c->abort_fault && h2_faces_origin(c) ? CLOSE_NOW : CLOSE_CLEAN);
    c->transport = NULL;
    timer_stop(&c->idle_timer);
    timer_stop(&c->head_timer);
    timer_stop(&c->drain_timer);
    timer_stop(&c->linger_timer);
    timer_stop(&c->hold_timer);
    buf_free(&c->block.cookie);
    c->phase = H2_CLOSED;
    c->room_changed = true;
}

static bool should_close(struct h2_connection *c)
{
    if (c->failure.fault || c->abort_fault || stream_input_state(c->transport) != INPUT_OPEN)
        return true;
    /* An origin's last frames may still be unread when a write fails; the input ends soon after. */
    if (!h2_faces_origin(c) && stream_write_failed(c->transport))
        return true;
    if (h2_faces_origin(c) && c->phase == H2_DRAINING && !c->stream_count)
        return true;
    return !nghttp2_session_want_read(c->session) && !nghttp2_session_want_write(c->session);
}

static void time_header_block(struct h2_connection *c)
{
    int32_t arriving = c->block.stream ? c->block.stream->id : 0;
    if (!c->has_settings)
        return;
    if (!arriving || h2_faces_origin(c))
        timer_stop(&c->head_timer);
    else if (arriving != c->timed_block)
        timer_start(&c->head_timer, c->common.timeouts.head_ms);
    c->timed_block = arriving;
}

static void exchange_frames(struct h2_connection *c)
{
    if (c->abort_fault) /* Before the close, so that an owner can still send its refusal. */
        fail_streams(c);
    do {
        serve_streams(c);
        receive_frames(c);
        h2_flush(c);
        if (!list_empty(&c->cutting)) {
            reset_cut_streams(c);
            h2_flush(c);
        }
    } while (!list_empty(&c->ready));
    if (should_close(c))
        close_transport(c);
    else
        time_header_block(c);
}

static bool has_undelivered_events(const struct h2_connection *c)
{
    LIST_EACH (link, &c->streams)
        if (CONTAINER_OF(link, struct h2_stream, link)->input < H2_IN_ENDED)
            return true;
    return false;
}

static void finish(struct h2_connection *c)
{
    while (!list_empty(&c->streams))
        h2_stream_detach(CONTAINER_OF(list_first(&c->streams), struct h2_stream, link));
    c->phase = H2_OVER;
    task_cancel(&c->task);
    task_schedule(c->loop, &c->task, free, c);
    c->common.handler->on_closed(c->common.owner, c->failure.fault ? &c->failure : NULL);
}

static void run(void *owner)
{
    struct h2_connection *c = owner;
    if (c->phase < H2_CLOSED)
        exchange_frames(c);
    else if (c->abort_fault)
        fail_streams(c);
    serve_streams(c);
    task_cancel(&c->task); /* Whatever asked for another run has just been done. */
    if (c->phase == H2_CLOSED && !has_undelivered_events(c)) {
        finish(c);
    } else if (c->room_changed && h2_faces_origin(c)) {
        c->room_changed = false;
        c->common.handler->on_room(c->common.owner);
    }
}

void h2_wake(struct h2_connection *c)
{
    if (c->phase != H2_OVER)
        task_schedule(c->loop, &c->task, run, c);
}

static void on_transport(void *owner)
{
    struct h2_connection *c = owner;
    receive_frames(c);
    serve_streams(c);
    h2_wake(c);
}

static void on_idle_timer(void *owner)
{
    struct h2_connection *c = owner;
    int64_t left_ms = http_idle_left_ms(&c->common, c->transport);
    if (c->owned_count || left_ms > 0) {
        timer_start(&c->idle_timer, left_ms > 0 ? left_ms : c->common.timeouts.idle_ms);
        return;
    }
    close_transport(c);
    h2_wake(c);
}

static void on_head_timer(void *owner)
{
    struct h2_connection *c = owner;
    if (!c->failure.fault)
        c->failure = h2_faces_origin(c) ? HTTP_FAILED(ORIGIN_PROTOCOL, "no HTTP/2 SETTINGS came")
                                        : HTTP_HEAD_LATE;
    h2_wake(c);
}

static void on_linger_timer(void *owner)
{
    struct h2_connection *c = owner;
    int64_t now = clock_ms();
    LIST_EACH (link, &c->lingering)
        if (CONTAINER_OF(link, struct h2_stream, ready)->linger_until_ms <= now) {
            list_remove(link);
            list_append(&c->cutting, link);
        }
    if (!list_empty(&c->lingering))
        timer_start(&c->linger_timer, H2_LINGER_MS / 4);
    h2_wake(c);
}

static void on_drain_timer(void *owner)
{
    struct h2_connection *c = owner;
    c->phase = H2_DRAINING;
    if (nghttp2_submit_goaway(c->session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(c->session), NGHTTP2_NO_ERROR,
                              NULL, 0) != 0)
        note_error(c, NGHTTP2_ERR_NOMEM);
    h2_wake(c);
}

static struct http_connection *start(struct stream *transport, const struct http_connection *common)
{
    struct h2_connection *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->common = *common;
    c->loop = stream_loop(transport);
    c->transport = transport;
    c->session = h2_session_new(c);
    if (!c->session) {
        free(c);
        return NULL;
    }
    timer_init(&c->idle_timer, c->loop, on_idle_timer, c);
    timer_init(&c->head_timer, c->loop, on_head_timer, c);
    timer_init(&c->linger_timer, c->loop, on_linger_timer, c);
    timer_init(&c->hold_timer, c->loop, on_transport, c);
    timer_init(&c->drain_timer, c->loop, on_drain_timer, c);
    timer_start(&c->idle_timer, common->timeouts.idle_ms);
    timer_start(&c->head_timer, common->timeouts.head_ms);
    stream_set_owner(transport, on_transport, c);
    return &c->common;
}

static struct stream *transport_of(const struct http_connection *connection)
{
    return connection_of(connection)->transport;
}

static size_t room(const struct http_connection *connection)
{
    const struct h2_connection *c = connection_of(connection);
    if (c->phase != H2_OPEN || c->failure.fault || c->abort_fault || c->wants_http1 ||
        stream_input_state(c->transport) != INPUT_OPEN ||
        !nghttp2_session_check_request_allowed(c->session))
        return 0;
    size_t limit = c->has_settings ? nghttp2_session_get_remote_settings(
                                         c->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS)
                                   : ASSUMED_STREAMS;
    limit = LESSER(limit, (size_t)H2_MAX_STREAMS);
    return limit > c->stream_count ? limit - c->stream_count : 0;
}

static size_t streams(const struct http_connection *connection)
{
    return connection_of(connection)->stream_count;
}

static struct http_stream *open_stream(struct http_connection *connection)
{
    struct h2_connection *c = connection_of(connection);
    INVARIANT(c->phase < H2_CLOSED);
    struct h2_stream *s = h2_stream_new(c);
    return s ? &s->common : NULL;
}

static void drain(struct http_connection *connection)
{
    struct h2_connection *c = connection_of(connection);
    if (c->phase != H2_OPEN)
        return;
    c->phase = h2_faces_origin(c) ? H2_DRAINING : H2_WARNED;
    c->room_changed = true;
    if (c->phase == H2_WARNED) { /* RFC 9113 section 6.8 */
        if (nghttp2_submit_shutdown_notice(c->session) != 0)
            note_error(c, NGHTTP2_ERR_NOMEM);
        timer_start(&c->drain_timer, HTTP_DRAIN_GRACE_MS);
    }
    h2_wake(c);
}

static void abort_soon(struct http_connection *connection, enum fault fault)
{
    struct h2_connection *c = connection_of(connection);
    c->abort_fault = fault;
    h2_wake(c);
}

bool http_connection_version_confirmed(const struct http_connection *c)
{
    return c->codec != &h2_codec || connection_of(c)->has_settings;
}

bool http_connection_wants_http1(const struct http_connection *c)
{
    return c->codec == &h2_codec && connection_of(c)->wants_http1;
}

const struct http_codec h2_codec = {
    .start = start,
    .transport = transport_of,
    .room = room,
    .streams = streams,
    .open_stream = open_stream,
    .drain = drain,
    .abort = abort_soon,
    .send_head = h2_send_head,
    .send_data = h2_send_data,
    .send_end = h2_send_end,
    .congested = h2_congested,
    .resume = h2_resume,
    .release = h2_release,
};
