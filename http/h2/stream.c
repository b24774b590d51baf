/* What an HTTP/2 stream's owner hears, and the end of the stream's life. */
#include "base/clock.h"
#include "http/h2/session.h"

struct h2_stream *h2_stream_new(struct h2_connection *c)
{
    struct arena arena = {0};
    struct h2_stream *s = ARENA_NEW(&arena, struct h2_stream, 1);
    if (!s)
        return NULL;
    s->common.codec = &h2_codec;
    s->arena = arena;
    s->connection = c;
    s->loop = c->loop;
    s->window = H2_STREAM_WINDOW_BYTES;
    list_append(&c->streams, &s->link);
    c->stream_count++;
    c->owned_count++;
    return s;
}

static void free_bulk(void *owner)
{
    arena_free(&((struct h2_stream *)owner)->bulk);
}

static void free_stream(void *owner)
{
    struct h2_stream *s = owner;
    free_bulk(s);
    buf_free(&s->backlog);
    buf_free(&s->queue);
    arena_free(&s->arena);
}

void h2_stream_detach(struct h2_stream *s)
{
    struct h2_connection *c = s->connection;
    list_remove(&s->link);
    list_remove(&s->ready);
    c->stream_count--;
    c->window_growth -= s->window - H2_STREAM_WINDOW_BYTES;
    c->room_changed = true;
    s->connection = NULL;
    if (s->released) {
        task_cancel(&s->free_task); /* To the back of the queue. */
        task_schedule(s->loop, &s->free_task, free_stream, s);
    }
}

void h2_stream_wake(struct h2_stream *s)
{
    struct h2_connection *c = s->connection;
    if (!c)
        return;
    list_remove(&s->ready);
    list_append(&c->ready, &s->ready);
    h2_wake(c);
}

void h2_stream_fail(struct h2_stream *s, struct http_failure failure)
{
    if (!s->failure.fault)
        s->failure = failure;
    h2_stream_wake(s);
}

void h2_stream_cut(struct h2_stream *s, struct http_failure failure)
{
    s->output = H2_OUT_CUT;
    h2_stream_fail(s, failure);
}

void h2_stream_deliver_request(struct h2_stream *s, struct http_head *head,
                               struct http_failure failure)
{
    const struct http_connection *c = &s->connection->common;
    s->input = failure.fault ? H2_IN_FAILED : H2_IN_BODY;
    c->handler->on_request(c->owner, &s->common, head, failure.fault ? &failure : NULL);
}

static void grow_window(struct h2_stream *s)
{
    struct h2_connection *c = s->connection;
    s->taken_promptly = 0;
    if (s->window >= H2_LARGEST_WINDOW_BYTES ||
        c->window_growth + s->window > H2_WINDOW_GROWTH_BYTES ||
        nghttp2_session_set_local_window_size(c->session, NGHTTP2_FLAG_NONE, s->id,
                                              (int32_t)(2 * s->window)) != 0)
        return;
    c->window_growth += s->window;
    s->window *= 2;
}

static void reopen_window(struct h2_stream *s, size_t taken)
{
    struct h2_connection *c = s->connection;
    if (!taken || !s->in_session || s->input != H2_IN_BODY)
        return;
    if (nghttp2_session_consume_stream(c->session, s->id, taken) != 0)
        h2_stream_cut(s, HTTP_NO_MEMORY);
    s->taken_promptly += taken;
    if (s->taken_promptly >= 2 * s->window)
        grow_window(s);
}

/* So that a client which reads only after it has sent all does not wait for the reset. */
static void discard(const struct h2_stream *s, size_t len)
{
    if (len && s->in_session && !h2_faces_origin(s->connection))
        nghttp2_session_consume_stream(s->connection->session, s->id, len);
}

static size_t offer(struct h2_stream *s, struct slice bytes)
{
    size_t taken = http_offer_data(&s->common, &s->stalled, bytes);
    reopen_window(s, taken);
    return taken;
}

void h2_stream_take_data(struct h2_stream *s, struct slice bytes)
{
    if (s->released || s->input != H2_IN_BODY || s->failure.fault || !bytes.len) {
        discard(s, bytes.len);
        return;
    }
    if (!s->stalled && !s->backlog.len)
        bytes = slice_after(bytes, offer(s, bytes));
    buf_add(&s->backlog, bytes);
    if (s->backlog.len > s->window / 2)
        s->taken_promptly = 0;
    if (s->backlog.failed)
        h2_stream_cut(s, HTTP_NO_MEMORY);
}

static void deliver_backlog(struct h2_stream *s)
{
    /* In pieces, so that an owner that takes all or nothing is not handed megabytes at once. */
    while (s->backlog.len && !s->stalled && !s->released) {
        size_t taken = offer(s, slice_first(buf_slice(&s->backlog), STREAM_INPUT_BYTES));
        buf_drop(&s->backlog, taken);
        if (!taken)
            break;
    }
    if (!s->backlog.len)
        buf_free(&s->backlog);
}

static bool failure_is_due(const struct h2_stream *s)
{
    const struct h2_connection *c = s->connection;
    if (!s->failure.fault || s->input == H2_IN_FAILED)
        return false;
    if (!h2_faces_origin(c))
        return s->input != H2_IN_ENDED || s->output != H2_OUT_ENDED;
    if (s->input == H2_IN_ENDED)
        return false;
    return c->abort_fault || (s->input != H2_IN_WHOLE && !s->backlog.len);
}

static void report_failure(struct h2_stream *s)
{
    if (s->input == H2_IN_HEAD && !h2_faces_origin(s->connection)) {
        struct http_head nothing = {0}, *head = ARENA_NEW(&s->arena, struct http_head, 1);
        h2_stream_deliver_request(s, head ? head : &nothing, s->failure);
        return;
    }
    s->input = H2_IN_FAILED;
    buf_free(&s->backlog);
    if (s->output == H2_OUT_BODY)
        s->output = H2_OUT_CUT;
    s->common.handler->on_failure(s->common.owner, &s->failure);
}

static void count_unread(struct h2_stream *s)
{
    struct h2_connection *c = s->connection;
    bool was_full = c->unread >= H2_UNREAD_BYTES;
    c->unread = c->unread - s->unread + s->queue.len;
    s->unread = s->queue.len;
    if (!was_full || c->unread >= H2_UNREAD_BYTES)
        return;
    LIST_EACH (link, &c->streams) {
        struct h2_stream *other = CONTAINER_OF(link, struct h2_stream, link);
        if (other->wants_drain && !other->released)
            h2_stream_wake(other);
    }
}

/* A released stream that nghttp2 still holds either finishes by itself or must be reset. */
static void finish_or_reset(struct h2_stream *s)
{
    struct h2_connection *c = s->connection;
    count_unread(s);
    discard(s, s->backlog.len);
    buf_free(&s->backlog);
    if (!s->in_session) {
        h2_stream_detach(s);
        return;
    }
    bool peer_finished = nghttp2_session_get_stream_remote_close(c->session, s->id) == 1;
    list_remove(&s->ready);
    if (s->output == H2_OUT_ENDED && !h2_faces_origin(c)) {
        if (!s->linger_until_ms)
            s->linger_until_ms = clock_ms() + H2_LINGER_MS;
        list_append(&c->lingering, &s->ready);
        if (!timer_running(&c->linger_timer))
            timer_start(&c->linger_timer, H2_LINGER_MS);
    } else if (s->output != H2_OUT_ENDING || (h2_faces_origin(c) && !peer_finished)) {
        list_append(&c->cutting, &s->ready);
    }
}

void h2_stream_serve(struct h2_stream *s)
{
    if (!s->released && !failure_is_due(s))
        deliver_backlog(s);
    if (!s->released && failure_is_due(s))
        report_failure(s);
    if (!s->released && s->input == H2_IN_WHOLE && !s->backlog.len && !s->stalled) {
        s->input = H2_IN_ENDED;
        s->common.handler->on_end(s->common.owner, &s->trailers);
    }
    if (!s->released && s->wants_drain && s->input != H2_IN_FAILED && !h2_stream_congested(s)) {
        s->wants_drain = false;
        s->common.handler->on_drain(s->common.owner);
    }
    if (s->released)
        finish_or_reset(s);
}

void h2_resume(struct http_stream *stream)
{
    struct h2_stream *s = h2_stream_of(stream);
    if (s->stalled)
        h2_stream_wake(s);
    s->stalled = false;
}

void h2_release(struct http_stream *stream)
{
    struct h2_stream *s = h2_stream_of(stream);
    s->released = true;
    if (!s->connection) {
        task_schedule(s->loop, &s->free_task, free_stream, s);
        return;
    }
    task_schedule(s->loop, &s->free_task, free_bulk, s);
    s->connection->owned_count--;
    count_unread(s);
    if (s->output < H2_OUT_ENDING)
        s->output = H2_OUT_CUT;
    h2_stream_wake(s);
}
