/* nghttp2's session: its options, and what each frame that it reports means for a stream. */
#include "base/clock.h"
#include "http/h2/session.h"

#include <malloc.h>

enum {
    /* Frames that move no message forward. Each frame that does earns some more, since peers
     * answer data with WINDOW_UPDATE and gRPC measures the path with PING. */
    CONTROL_BURST = 2000,
    CONTROLS_PER_SECOND = 200,
    CONTROLS_PER_USEFUL_FRAME = 4,
    /* Streams that a client resets before their response begins, or that are malformed. */
    RESET_BURST = 512,
    RESETS_PER_SECOND = 32,
    /* HPACK lets a few bytes stand for kilobytes. Past this, a block is not even skipped. */
    BLOCK_BOMB_BYTES = 16 * HTTP_HEAD_BYTES,
    SMALL_BLOCK_BYTES = 2 * KIB,
    SMALL_BLOCK_FIELDS = 32,
    CONNECTION_WINDOW_BYTES = 1024 * MIB,
};

static bool spend(struct h2_allowance *allowance, int64_t burst, int64_t per_second)
{
    if (allowance->left <= 0) {
        int64_t now = clock_ms(), earned = (now - allowance->refilled_ms) * per_second / 1000;
        if (earned <= 0)
            return false;
        allowance->left = LESSER(earned, burst);
        allowance->refilled_ms = now;
    }
    allowance->left--;
    return true;
}

static int end_connection(struct h2_connection *c, struct http_failure failure)
{
    if (!c->failure.fault)
        c->failure = failure;
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int count_reset(struct h2_connection *c)
{
    if (h2_faces_origin(c) || spend(&c->resets, RESET_BURST, RESETS_PER_SECOND))
        return 0;
    return end_connection(c, HTTP_FAILED(PROTOCOL, "too many HTTP/2 streams were reset"));
}

static struct http_failure peer_failure(const struct h2_connection *c, const char *why)
{
    return (struct http_failure){h2_faces_origin(c) ? FAULT_ORIGIN_PROTOCOL : FAULT_PROTOCOL, why};
}

static struct h2_stream *find_stream(const struct h2_connection *c, int32_t id)
{
    return nghttp2_session_get_stream_user_data(c->session, id);
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static void clear_block(struct h2_connection *c)
{
    buf_free(&c->block.cookie);
    c->block = (struct h2_block){0};
}

static struct arena *arena_for(const struct h2_block *block, size_t more_bytes)
{
    bool small = block->bytes + more_bytes <= SMALL_BLOCK_BYTES &&
                 block->head.fields.count < SMALL_BLOCK_FIELDS;
    return small ? &block->stream->arena : &block->stream->bulk;
}

static int on_begin_frame(nghttp2_session *session UNUSED, const nghttp2_frame_hd *frame,
                          void *connection)
{
    struct h2_connection *c = connection;
    if (frame->type == NGHTTP2_DATA && frame->length) {
        c->controls.left += CONTROLS_PER_USEFUL_FRAME;
        return 0;
    }
    if (spend(&c->controls, CONTROL_BURST, CONTROLS_PER_SECOND))
        return 0;
    return end_connection(c, peer_failure(c, "too many HTTP/2 frames carried nothing"));
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    struct h2_connection *c = connection;
    clear_block(c);
    if (!h2_faces_origin(c) && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        struct h2_stream *s = h2_stream_new(c);
        if (!s)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        s->id = frame->hd.stream_id;
        s->in_session = nghttp2_session_set_stream_user_data(session, s->id, s) == 0;
        INVARIANT(s->in_session);
    }
    c->block.stream = find_stream(c, frame->hd.stream_id);
    return 0;
}

static int on_header(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED,
                     const uint8_t *name, size_t name_len, const uint8_t *value, size_t value_len,
                     uint8_t flags UNUSED, void *connection)
{
    struct h2_connection *c = connection;
    if (c->block.stream && c->block.stream->released)
        c->block.bytes += name_len + value_len;
    else if (c->block.stream)
        h2_block_add(&c->block, arena_for(&c->block, name_len + value_len),
                     (struct slice){(const char *)name, name_len},
                     (struct slice){(const char *)value, value_len});
    if (c->block.bytes > BLOCK_BOMB_BYTES)
        return end_connection(c, peer_failure(c, "an HTTP/2 header block is larger than 1 MiB"));
    return 0;
}

static int on_invalid_header(nghttp2_session *session, const nghttp2_frame *frame,
                             const uint8_t *name, size_t name_len, const uint8_t *value,
                             size_t value_len, uint8_t flags, void *connection)
{
    struct h2_connection *c = connection;
    if (!c->block.failure.fault)
        c->block.failure = HTTP_FAILED(BAD_REQUEST, "a field holds a byte that HTTP/2 forbids");
    return on_header(session, frame, name, name_len, value, value_len, flags, connection);
}

/* The owner may keep a head for as long as the stream, and the block is about to be reused. */
static struct http_head *keep_head(struct h2_stream *s, const struct h2_block *block)
{
    struct http_head *head = ARENA_NEW(&s->arena, struct http_head, 1);
    if (head)
        *head = block->head;
    else
        h2_stream_cut(s, HTTP_NO_MEMORY);
    return head;
}

static void take_request(struct h2_stream *s, struct h2_block *block, bool ends)
{
    struct http_failure failure = h2_block_to_request(block, arena_for(block, 0), ends);
    struct http_head *head = keep_head(s, block);
    s->head_request = slice_equal(block->head.method, SLICE("HEAD"));
    if (head)
        h2_stream_deliver_request(s, head, failure);
}

static void take_response(struct h2_stream *s, struct h2_block *block, bool ends)
{
    struct http_failure failure =
        h2_block_to_response(block, arena_for(block, 0), ends, s->head_request);
    bool final = block->head.status >= 200;
    if (!failure.fault && !final && !http_interims_admit(&s->interims, block->bytes))
        failure = HTTP_MANY_INTERIMS;
    if (failure.fault) {
        h2_stream_cut(s, failure);
        return;
    }
    struct http_head *head = keep_head(s, block);
    if (!head)
        return;
    if (final)
        s->input = H2_IN_BODY;
    s->connection->answered_before = true;
    s->common.handler->on_head(s->common.owner, head);
}

static void take_trailers(struct h2_stream *s, const struct h2_block *block)
{
    if (block->failure.fault) {
        h2_stream_fail(s, h2_faces_origin(s->connection) ? http_blame_origin(block->failure)
                                                         : block->failure);
        return;
    }
    s->trailers = block->head.fields;
    http_validate_trailers(&s->trailers);
}

static void take_block(struct h2_connection *c, bool ends)
{
    struct h2_stream *s = c->block.stream;
    if (s && !s->released && !s->failure.fault) {
        c->controls.left += CONTROLS_PER_USEFUL_FRAME;
        if (s->input == H2_IN_BODY)
            take_trailers(s, &c->block);
        else if (s->input == H2_IN_HEAD)
            (h2_faces_origin(c) ? take_response : take_request)(s, &c->block, ends);
    }
    clear_block(c);
}

/* RFC 9113 section 7. */
static void note_error_code(struct h2_connection *c, uint32_t code)
{
    c->wants_http1 |= h2_faces_origin(c) && code == NGHTTP2_HTTP_1_1_REQUIRED;
    c->room_changed = true;
}

static int on_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *connection)
{
    struct h2_connection *c = connection;
    struct h2_stream *s = find_stream(c, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_HEADERS) {
        take_block(c, ends_stream(frame));
    } else if (frame->hd.type == NGHTTP2_SETTINGS) {
        c->has_settings = c->room_changed = true;
    } else if (frame->hd.type == NGHTTP2_GOAWAY) {
        note_error_code(c, frame->goaway.error_code);
    } else if (frame->hd.type == NGHTTP2_RST_STREAM && s) {
        s->reset_by_peer = true;
        note_error_code(c, frame->rst_stream.error_code);
        return s->output == H2_OUT_UNSTARTED ? count_reset(c) : 0;
    }
    if (s && ends_stream(frame) && s->input == H2_IN_BODY && !s->failure.fault) {
        s->input = H2_IN_WHOLE;
        h2_stream_wake(s);
    }
    return 0;
}

static int on_invalid_frame(nghttp2_session *session UNUSED, const nghttp2_frame *frame, int error,
                            void *connection)
{
    struct h2_connection *c = connection;
    struct h2_stream *s = find_stream(c, frame->hd.stream_id);
    clear_block(c);
    if (s)
        h2_stream_cut(s, peer_failure(c, error == NGHTTP2_ERR_HTTP_HEADER ||
                                                 error == NGHTTP2_ERR_HTTP_MESSAGING
                                             ? "the HTTP/2 message is malformed"
                                             : "an HTTP/2 frame broke the protocol"));
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags UNUSED, int32_t id, const uint8_t *data,
                   size_t len, void *connection)
{
    struct h2_connection *c = connection;
    struct h2_stream *s = find_stream(c, id);
    if (s)
        h2_stream_take_data(s, (struct slice){(const char *)data, len});
    return nghttp2_session_consume_connection(session, len) ? end_connection(c, HTTP_NO_MEMORY) : 0;
}

static struct http_failure why_closed(const struct h2_stream *s, uint32_t code)
{
    const struct h2_connection *c = s->connection;
    bool refused = code == NGHTTP2_REFUSED_STREAM || code == NGHTTP2_HTTP_1_1_REQUIRED;
    if (!s->reset_by_peer && !refused && code != NGHTTP2_NO_ERROR)
        return peer_failure(c, "an HTTP/2 stream broke its stated length or its window");
    if (!h2_faces_origin(c))
        return HTTP_FAILED(CLIENT_GONE, "the client reset the stream");
    struct http_failure failure = refused
                                      ? HTTP_FAILED(ORIGIN_CLOSED, "the origin refused the stream")
                                      : HTTP_FAILED(ORIGIN_CLOSED, "the origin reset the stream");
    failure.unprocessed = refused && s->input == H2_IN_HEAD && !s->interims.heads;
    return failure;
}

static int on_stream_close(nghttp2_session *session UNUSED, int32_t id, uint32_t code,
                           void *connection)
{
    struct h2_connection *c = connection;
    struct h2_stream *s = find_stream(c, id);
    if (!s)
        return 0;
    if (c->block.stream == s)
        clear_block(c);
    s->in_session = false;
    buf_free(&s->queue);
    if (s->output == H2_OUT_ENDED && (s->input == H2_IN_WHOLE || s->input == H2_IN_ENDED))
        h2_stream_wake(s);
    else
        h2_stream_fail(s, why_closed(s, code));
    return 0;
}

static int before_send(nghttp2_session *session UNUSED, const nghttp2_frame *frame,
                       void *connection)
{
    struct h2_connection *c = connection;
    const struct h2_stream *s =
        frame->hd.type == NGHTTP2_HEADERS ? find_stream(c, frame->hd.stream_id) : NULL;
    if (s && s->sensitive)
        stream_output(c->transport)->sensitive = true;
    return 0;
}

static int on_sent(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *connection)
{
    struct h2_connection *c = connection;
    struct h2_stream *s = ends_stream(frame) ? find_stream(c, frame->hd.stream_id) : NULL;
    if (s) {
        s->output = H2_OUT_ENDED;
        h2_stream_wake(s);
    }
    if (frame->hd.type == NGHTTP2_DATA)
        c->controls.left += CONTROLS_PER_USEFUL_FRAME;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code && !c->failure.fault)
        c->failure = peer_failure(c, "an HTTP/2 frame broke the protocol");
    if (frame->hd.type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code != NGHTTP2_NO_ERROR &&
        frame->rst_stream.error_code != NGHTTP2_INTERNAL_ERROR)
        count_reset(c);
    return 0;
}

static int on_not_sent(nghttp2_session *session UNUSED, const nghttp2_frame *frame, int error,
                       void *connection)
{
    struct h2_stream *s = find_stream(connection, frame->hd.stream_id);
    if (s && frame->hd.type == NGHTTP2_HEADERS && error == NGHTTP2_ERR_FRAME_SIZE_ERROR)
        h2_stream_cut(s, HTTP_FAILED(HEAD_TOO_LARGE, "the head is too large for HTTP/2"));
    return 0;
}

/* Toward an origin, nghttp2's copies of a head may hold a secret. */
static void *allocate(size_t size, void *user UNUSED)
{
    return malloc(size);
}

static void *allocate_zeroed(size_t count, size_t size, void *user UNUSED)
{
    return calloc(count, size);
}

static void wipe(void *block, void *user UNUSED)
{
    free_wiped(block);
}

static void *move_and_wipe(void *block, size_t size, void *user UNUSED)
{
    void *moved = malloc(size);
    if (moved && block) {
        memcpy(moved, block, LESSER(size, malloc_usable_size(block)));
        free_wiped(block);
    }
    return moved;
}

static void set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, before_send);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_not_sent);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, h2_write_data_frame);
}

static nghttp2_session *make_session(struct h2_connection *c, nghttp2_session_callbacks *callbacks,
                                     nghttp2_option *options)
{
    nghttp2_session *session = NULL;
    set_callbacks(callbacks);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * HTTP_HEAD_BYTES);
    if (!h2_faces_origin(c))
        return nghttp2_session_server_new2(&session, callbacks, c, options) ? NULL : session;

    /* Further requests wait for the origin's SETTINGS, so that none is refused for their number. */
    nghttp2_option_set_peer_max_concurrent_streams(options, 1);
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
    nghttp2_mem wiping = {NULL, allocate, wipe, allocate_zeroed, move_and_wipe};
    return nghttp2_session_client_new3(&session, callbacks, c, options, &wiping) ? NULL : session;
}

static bool submit_settings(nghttp2_session *session, bool to_origin)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, H2_STREAM_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_HEAD_BYTES},
        to_origin
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, H2_MAX_STREAMS},
    };
    return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0,
                                                 CONNECTION_WINDOW_BYTES) == 0;
}

nghttp2_session *h2_session_new(struct h2_connection *c)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    nghttp2_session *session = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0)
        session = make_session(c, callbacks, options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    if (session && !submit_settings(session, h2_faces_origin(c))) {
        nghttp2_session_del(session);
        return NULL;
    }
    int64_t now = clock_ms();
    c->controls = (struct h2_allowance){CONTROL_BURST, now};
    c->resets = (struct h2_allowance){RESET_BURST, now};
    return session;
}
