/* Reads the peer's message off the transport and tells the stream's owner. After any callback the
 * stream may be released; it and its connection stay in memory until the turn ends. */
#include "http/h1/session.h"

enum {
    LEADING_EMPTY_LINES = 4
}; /* RFC 9112 section 2.2: some peers end a body with a spare one. */

static size_t leading_empty_lines(struct slice input)
{
    struct slice rest = input;
    for (int i = 0; i < LEADING_EMPTY_LINES && slice_take_prefix(&rest, SLICE("\r\n")); i++)
        continue;
    return slice_equal(rest, SLICE("\r")) ? input.len : input.len - rest.len;
}

static void expect_body(struct h1_stream *s, const struct h1_message *message)
{
    s->keep_alive = message->keep_alive;
    s->input_left = message->head.body == BODY_SIZED ? message->head.length : 0;
    if (message->head.body != BODY_STREAMED)
        s->input = IN_SIZED;
    else
        s->input = message->chunked ? IN_CHUNKED : IN_UNTIL_CLOSE;
}

static struct http_failure check_unfinished_request(struct h1_connection *c, struct slice input,
                                                    size_t scanned_before, bool late)
{
    struct http_failure failure = h1_check_partial_request(input, scanned_before);
    if (failure.fault)
        return failure;
    if (stream_input_state(c->transport) != INPUT_OPEN)
        return HTTP_FAILED(BAD_REQUEST, "the connection ended in the middle of a request's head");
    if (late)
        return HTTP_HEAD_LATE;
    if (!c->awaits_head)
        timer_start(&c->timer, c->common.timeouts.head_ms);
    c->awaits_head = true;
    return HTTP_PASSED;
}

bool h1_receive_request(struct h1_connection *c, bool late)
{
    struct slice input = stream_input(c->transport);
    size_t skipped = leading_empty_lines(input), scanned_before = c->scanned;
    input = slice_after(input, skipped);
    if (!input.len)
        return true;
    struct http_failure failure = HTTP_PASSED;
    size_t len = h1_section_length(input, &c->scanned);
    if (!len && !(failure = check_unfinished_request(c, input, scanned_before, late)).fault)
        return true;

    struct h1_stream *s = h1_stream_new(c);
    if (!s)
        return false;
    struct h1_message *message = &s->request;
    if (len)
        failure = h1_parse_request(slice_first(input, len), &s->arena, message);
    /* If a bad body came with its head, the request is refused before any origin sees it. */
    if (!failure.fault && message->chunked)
        failure = chunks_preview(slice_after(input, len));
    stream_consume(c->transport, skipped + len);

    s->http_1_0 = message->http_1_0;
    s->head_request = slice_equal(message->head.method, SLICE("HEAD"));
    s->connect_request = slice_equal(message->head.method, SLICE("CONNECT"));
    expect_body(s, message);
    if (failure.fault)
        s->input = IN_FAILED;
    else if (s->connect_request || message->head.upgrade.len)
        s->input = IN_UNDECIDED;
    c->common.handler->on_request(c->common.owner, &s->common, &message->head,
                                  failure.fault ? &failure : NULL);
    return true;
}

void h1_fail(struct h1_stream *s, struct http_failure failure)
{
    if (s->input == IN_FAILED || s->released)
        return;
    s->input = IN_FAILED;
    s->keep_alive = false;
    bool may_refuse = s->output == OUT_UNSTARTED && s->connection->common.peer == PEER_CLIENT;
    if (!may_refuse && s->output != OUT_ENDED)
        s->output = OUT_CUT;
    s->common.handler->on_failure(s->common.owner, &failure);
}

static void fail_unanswered(struct h1_stream *s, bool any_byte)
{
    struct http_failure failure = http_origin_gone(s->connection->transport);
    failure.stale = s->connection->used && !any_byte && !s->interims.heads;
    failure.unprocessed = s->output == OUT_UNSTARTED;
    h1_fail(s, failure);
}

static struct http_failure accept_response(struct h1_stream *s, const struct h1_message *message,
                                           size_t head_bytes)
{
    const struct http_head *head = &message->head;
    if (head->status == 407 && s->connection->proxy_authorization)
        return HTTP_FAILED(PARENT, "the parent proxy refused the gateway's login");
    if (head->status >= 200) {
        expect_body(s, message);
        return HTTP_PASSED;
    }
    if (head->status != 101)
        return http_interims_admit(&s->interims, head_bytes) ? HTTP_PASSED : HTTP_MANY_INTERIMS;

    if (!head->upgrade.len || !http_list_has(s->upgrade, head->upgrade))
        return HTTP_FAILED(ORIGIN_PROTOCOL, "the origin switched to a protocol not asked for");
    s->upgraded = true;
    s->input = IN_UNTIL_CLOSE;
    if (s->output == OUT_ENDED)
        stream_end_output(s->connection->transport);
    else if (s->output == OUT_SIZED)
        s->output = OUT_UNTIL_CLOSE;
    return HTTP_PASSED;
}

/* Each receive_ function returns whether it got anywhere. */
static bool receive_response_head(struct h1_stream *s)
{
    struct h1_connection *c = s->connection;
    struct slice input = stream_input(c->transport);
    /* Bytes before any request mean that the origin is closing, as with a 408. */
    if (input.len && s->output == OUT_UNSTARTED) {
        fail_unanswered(s, false);
        return false;
    }
    size_t skipped = leading_empty_lines(input);
    input = slice_after(input, skipped);
    size_t len = h1_section_length(input, &c->scanned);
    if (!len) {
        if (!slice_starts(SLICE("HTTP/1."), slice_first(input, 7)))
            h1_fail(s, HTTP_FAILED(ORIGIN_PROTOCOL, "the origin's answer is not HTTP/1"));
        else if (input.len >= HTTP_HEAD_BYTES)
            h1_fail(s, HTTP_FAILED(ORIGIN_PROTOCOL, "the response's head is larger than 64 KiB"));
        else if (stream_input_state(c->transport) != INPUT_OPEN)
            fail_unanswered(s, input.len > 0);
        return false;
    }

    struct h1_message *message = ARENA_NEW(&s->arena, struct h1_message, 1);
    struct http_failure failure =
        message ? h1_parse_response(slice_first(input, len), s->head_request, &s->arena, message)
                : HTTP_NO_MEMORY;
    if (!failure.fault)
        failure = accept_response(s, message, len);
    if (failure.fault) {
        h1_fail(s, failure);
        return false;
    }
    stream_consume(c->transport, skipped + len);
    s->common.handler->on_head(s->common.owner, &message->head);
    return true;
}

static bool end_input(struct h1_stream *s)
{
    s->input = IN_ENDED;
    s->common.handler->on_end(s->common.owner, &s->chunks.trailers);
    return false;
}

/* The body needs more than the transport holds. */
static bool await_input(struct h1_stream *s)
{
    if (stream_input_state(s->connection->transport) == INPUT_OPEN)
        return false;
    h1_fail(s, s->connection->common.peer == PEER_ORIGIN
                   ? HTTP_FAILED(ORIGIN_CLOSED, "the origin's connection ended within a body")
                   : HTTP_FAILED(CLIENT_GONE, "the client's connection ended within a body"));
    return false;
}

static bool receive_sized(struct h1_stream *s)
{
    struct stream *transport = s->connection->transport;
    if (!s->input_left)
        return end_input(s);
    struct slice bytes = slice_first(stream_input(transport), s->input_left);
    if (!bytes.len)
        return await_input(s);
    size_t taken = http_offer_data(&s->common, &s->stalled, bytes);
    stream_consume(transport, taken);
    s->input_left -= taken;
    return taken > 0;
}

static bool receive_chunked(struct h1_stream *s)
{
    struct stream *transport = s->connection->transport;
    struct slice input = stream_input(transport), rest = input;
    struct http_failure failure =
        chunks_take_framing(&s->chunks, &rest, s->connection->common.peer, &s->arena);
    if (failure.fault) {
        h1_fail(s, failure);
        return false;
    }
    stream_consume(transport, input.len - rest.len);
    if (s->chunks.phase == CHUNK_DONE)
        return end_input(s);
    if (s->chunks.phase != CHUNK_DATA || !rest.len)
        return await_input(s);
    size_t taken = http_offer_data(&s->common, &s->stalled, slice_first(rest, s->chunks.left));
    stream_consume(transport, taken);
    chunks_took_data(&s->chunks, taken);
    return taken > 0;
}

static bool receive_until_close(struct h1_stream *s)
{
    struct stream *transport = s->connection->transport;
    struct slice bytes = stream_input(transport);
    if (bytes.len) {
        size_t taken = http_offer_data(&s->common, &s->stalled, bytes);
        stream_consume(transport, taken);
        return taken > 0;
    }
    /* Too many servers leave out close_notify for its absence to be taken as a truncation. */
    enum stream_input state = stream_input_state(transport);
    return state == INPUT_ENDED || state == INPUT_UNSEALED ? end_input(s) : await_input(s);
}

static bool receive_step(struct h1_stream *s)
{
    switch (s->input) {
    case IN_HEAD:
        return receive_response_head(s);
    case IN_SIZED:
        return receive_sized(s);
    case IN_CHUNKED:
        return receive_chunked(s);
    case IN_UNTIL_CLOSE:
        return receive_until_close(s);
    case IN_UNDECIDED:
    case IN_ENDED:
    case IN_FAILED:
        break;
    }
    return false;
}

void h1_receive(struct h1_stream *s)
{
    while (!s->released && !s->stalled && receive_step(s))
        continue;
}

bool h1_input_is_whole(const struct h1_stream *s)
{
    return s->input == IN_ENDED ||
           (s->input == IN_SIZED && s->input_left <= stream_input(s->connection->transport).len);
}
