/* Hands an owner's message to nghttp2, and writes its DATA frames. */
#include "http/h2/session.h"

enum {
    FRAME_HEAD_BYTES = 9,
    USUAL_FIELDS = 48,
    OWN_FIELDS = 6, /* Four pseudo-headers, Content-Length and TE. */
    /* Less than this is queued, to share a frame with what follows it. More is framed at once,
     * which spares a copy. */
    DIRECT_BYTES = 4 * KIB,
};

struct pairs {
    nghttp2_nv *at;
    size_t count;
    nghttp2_nv usual[USUAL_FIELDS];
};

static bool pairs_init(struct pairs *pairs, struct h2_stream *s, size_t field_count)
{
    size_t needed = field_count + OWN_FIELDS;
    pairs->count = 0;
    pairs->at = needed <= USUAL_FIELDS ? pairs->usual : ARENA_NEW(&s->arena, nghttp2_nv, needed);
    return pairs->at != NULL;
}

/* nghttp2 copies the pair and puts the name in lower case. */
static void add_pair(struct pairs *pairs, struct slice name, struct slice value, bool sensitive)
{
    pairs->at[pairs->count++] =
        (nghttp2_nv){(uint8_t *)name.at, (uint8_t *)(value.len ? value.at : ""), name.len,
                     value.len, sensitive ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE};
}

static void add_fields(struct pairs *pairs, const struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        add_pair(pairs, fields->at[i].name, fields->at[i].value, fields->at[i].sensitive);
}

struct digits {
    char text[20];
};

static struct slice decimal(uint64_t value, struct digits *room)
{
    size_t first = sizeof room->text;
    do {
        room->text[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    return slice_after((struct slice){room->text, sizeof room->text}, first);
}

static bool submit_trailers(struct h2_stream *s)
{
    struct pairs pairs;
    if (!pairs_init(&pairs, s, s->sent_trailers.count))
        return false;
    add_fields(&pairs, &s->sent_trailers);
    return nghttp2_submit_trailer(s->connection->session, s->id, pairs.at, pairs.count) == 0;
}

static ssize_t measure_data_frame(nghttp2_session *session UNUSED, int32_t id UNUSED,
                                  uint8_t *out UNUSED, size_t room, uint32_t *flags,
                                  nghttp2_data_source *source, void *connection UNUSED)
{
    struct h2_stream *s = source->ptr;
    size_t waiting = s->queue.len + s->lent.len;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (s->output == H2_OUT_ENDING && waiting <= room) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (s->sent_trailers.count) {
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            if (!submit_trailers(s))
                return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        }
    } else if (!waiting) {
        s->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    return (ssize_t)LESSER(waiting, room);
}

int h2_write_data_frame(nghttp2_session *session UNUSED, nghttp2_frame *frame UNUSED,
                        const uint8_t *frame_head, size_t length, nghttp2_data_source *source,
                        void *connection)
{
    struct h2_connection *c = connection;
    struct h2_stream *s = source->ptr;
    struct slice queued = slice_first(buf_slice(&s->queue), length);
    struct slice lent = slice_first(s->lent, length - queued.len);
    stream_write(c->transport, (struct slice){(const char *)frame_head, FRAME_HEAD_BYTES});
    stream_write(c->transport, queued);
    stream_write(c->transport, lent);
    s->lent = slice_after(s->lent, lent.len);
    buf_drop(&s->queue, queued.len);
    if (!s->queue.len)
        buf_free(&s->queue);
    if (s->wants_drain && s->queue.len < H2_STREAM_QUEUE_BYTES / 2)
        h2_stream_wake(s);
    return stream_congested(c->transport) ? NGHTTP2_ERR_PAUSE : 0;
}

/* Returns what nghttp2 reads the body from, or NULL if the head ends the stream. */
static const nghttp2_data_provider *expect_body(struct h2_stream *s, const struct http_head *head,
                                                bool possible, nghttp2_data_provider *provider)
{
    s->sized = head->body == BODY_SIZED;
    s->output_left = head->length;
    bool follows = possible && (head->body == BODY_STREAMED || (s->sized && head->length));
    s->output = follows ? H2_OUT_BODY : H2_OUT_ENDING;
    *provider = (nghttp2_data_provider){.source.ptr = s, .read_callback = measure_data_frame};
    return follows ? provider : NULL;
}

static bool submit_request(struct h2_stream *s, const struct http_head *head, struct pairs *pairs)
{
    struct digits length;
    add_pair(pairs, SLICE(":method"), head->method, false);
    add_pair(pairs, SLICE(":scheme"), head->scheme, false);
    add_pair(pairs, SLICE(":path"), head->target, head->sensitive_target);
    add_pair(pairs, SLICE(":authority"), head->authority, false);
    add_fields(pairs, &head->fields);
    if (head->body == BODY_SIZED)
        add_pair(pairs, SLICE("content-length"), decimal(head->length, &length), false);
    if (head->accepts_trailers)
        add_pair(pairs, SLICE("te"), SLICE("trailers"), false);

    nghttp2_data_provider provider;
    s->head_request = slice_equal(head->method, SLICE("HEAD"));
    s->sensitive = http_head_sensitive(head);
    s->id = nghttp2_submit_request(s->connection->session, NULL, pairs->at, pairs->count,
                                   expect_body(s, head, true, &provider), s);
    s->in_session = s->id > 0;
    return s->in_session;
}

static bool submit_response(struct h2_stream *s, const struct http_head *head, struct pairs *pairs)
{
    nghttp2_session *session = s->connection->session;
    struct digits status, length;
    add_pair(pairs, SLICE(":status"), decimal(head->status, &status), false);
    add_fields(pairs, &head->fields);
    if (head->status < 200)
        return nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, s->id, NULL, pairs->at,
                                      pairs->count, NULL) == 0;

    bool has_body = !s->head_request && http_status_has_body(head->status);
    if (head->status != 204 &&
        (head->body == BODY_SIZED || (head->body == BODY_OMITTED && !has_body)))
        add_pair(pairs, SLICE("content-length"), decimal(head->length, &length), false);
    nghttp2_data_provider provider;
    return nghttp2_submit_response(session, s->id, pairs->at, pairs->count,
                                   expect_body(s, head, has_body, &provider)) == 0;
}

void h2_send_head(struct http_stream *stream, const struct http_head *head)
{
    struct h2_stream *s = h2_stream_of(stream);
    struct h2_connection *c = s->connection;
    if (!c || !c->session || s->output != H2_OUT_UNSTARTED)
        return;
    if (h2_faces_origin(c) ? s->failure.fault != FAULT_NONE : !s->in_session)
        return;
    struct pairs pairs;
    if (!http_secrets_fit_fields(&head->fields))
        h2_stream_cut(s, HTTP_UNFIT_SECRET);
    else if (head->upgrade.len || head->status == 101)
        h2_stream_cut(s, HTTP_FAILED(UPGRADE_REFUSED, "HTTP/2 has no upgrades"));
    else if (!pairs_init(&pairs, s, head->fields.count) ||
             !(h2_faces_origin(c) ? submit_request : submit_response)(s, head, &pairs))
        h2_stream_cut(s, HTTP_NO_MEMORY);
    h2_wake(c);
}

static void resume_sending(struct h2_stream *s)
{
    if (s->deferred && nghttp2_session_resume_data(s->connection->session, s->id) != 0)
        h2_stream_cut(s, HTTP_NO_MEMORY);
    s->deferred = false;
    h2_wake(s->connection);
}

void h2_send_data(struct http_stream *stream, struct slice bytes)
{
    struct h2_stream *s = h2_stream_of(stream);
    if (!s->in_session || s->output != H2_OUT_BODY)
        return;
    if (s->sized && bytes.len > s->output_left) {
        h2_stream_cut(s, HTTP_WRONG_LENGTH);
        return;
    }
    s->output_left -= s->sized ? bytes.len : 0;
    s->lent = bytes;
    resume_sending(s);
    if (bytes.len >= DIRECT_BYTES && !s->connection->in_nghttp2)
        h2_flush(s->connection);
    if (s->in_session)
        buf_add(&s->queue, s->lent);
    s->lent = (struct slice){0};
    if (s->queue.failed)
        h2_stream_cut(s, HTTP_NO_MEMORY);
}

void h2_send_end(struct http_stream *stream, const struct http_fields *trailers)
{
    struct h2_stream *s = h2_stream_of(stream);
    if (!s->in_session || s->output != H2_OUT_BODY)
        return;
    for (size_t i = 0; i < trailers->count; i++)
        http_field_add(&s->sent_trailers, &s->arena, arena_copy(&s->arena, trailers->at[i].name),
                       arena_copy(&s->arena, trailers->at[i].value));
    if (s->arena.failed) {
        h2_stream_cut(s, HTTP_NO_MEMORY);
    } else if (s->sized && s->output_left) {
        h2_stream_cut(s, HTTP_WRONG_LENGTH);
    } else {
        s->output = H2_OUT_ENDING;
        resume_sending(s);
    }
}

bool h2_congested(struct http_stream *stream)
{
    struct h2_stream *s = h2_stream_of(stream);
    bool congested = h2_stream_congested(s);
    s->wants_drain |= congested;
    return congested;
}
