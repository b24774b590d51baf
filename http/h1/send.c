/* Writes an owner's message, in the framing that this hop needs. */
#include "http/h1/session.h"
#include "http/h1/write.h"

static void cut(struct h1_stream *s, struct http_failure failure)
{
    s->output = OUT_CUT;
    s->send_failure = failure;
    stream_request_callback(s->connection->transport);
}

static void send_request(struct h1_stream *s, const struct http_head *head)
{
    struct h1_connection *c = s->connection;
    struct buf *out = stream_output(c->transport);
    if (http_head_sensitive(head) || c->proxy_authorization)
        out->sensitive = true;
    h1_write_request(out, head, c->proxy_authorization);

    s->head_request = slice_equal(head->method, SLICE("HEAD"));
    if (head->upgrade.len)
        s->upgrade = arena_copy(&s->arena, head->upgrade);
    s->output = head->body == BODY_STREAMED ? OUT_CHUNKED : OUT_SIZED;
    s->output_left = head->body == BODY_SIZED ? head->length : 0;
}

static struct h1_framing frame_body(struct h1_stream *s, const struct http_head *head)
{
    bool sized = head->body == BODY_SIZED;
    if (s->head_request || !http_status_has_body(head->status)) {
        s->output = OUT_DISCARDED;
        return (struct h1_framing){.states_length =
                                       head->status != 204 && (sized || head->body == BODY_OMITTED),
                                   .length = head->length};
    }
    if (head->body != BODY_STREAMED) {
        s->output = OUT_SIZED;
        s->output_left = sized ? head->length : 0;
        return (struct h1_framing){.states_length = true, .length = s->output_left};
    }
    s->output = s->http_1_0 ? OUT_UNTIL_CLOSE : OUT_CHUNKED;
    return (struct h1_framing){.chunked = !s->http_1_0};
}

static struct h1_framing frame_final_response(struct h1_stream *s, const struct http_head *head)
{
    struct h1_connection *c = s->connection;
    if (s->input == IN_UNDECIDED) {
        s->upgraded = head->status == 101;
        s->input = s->upgraded ? IN_UNTIL_CLOSE : IN_SIZED;
        stream_request_callback(c->transport);
    }
    if (s->upgraded) {
        s->keep_alive = false;
        s->output = OUT_UNTIL_CLOSE;
        return (struct h1_framing){0};
    }

    struct h1_framing framing = frame_body(s, head);
    /* After an early response the client may or may not send the rest of its body, and after a
     * refused CONNECT it may already have sent the tunnel's first bytes. */
    if (c->draining || s->output == OUT_UNTIL_CLOSE || s->connect_request || !h1_input_is_whole(s))
        s->keep_alive = false;
    if (!s->keep_alive)
        framing.connection = SLICE("close");
    else if (s->http_1_0)
        framing.connection = SLICE("keep-alive");
    return framing;
}

static void send_response(struct h1_stream *s, const struct http_head *head)
{
    struct h1_framing framing = {0};
    if (head->status == 101 && s->input != IN_UNDECIDED) {
        cut(s, HTTP_FAILED(ORIGIN_PROTOCOL, "a 101 answers a request for no upgrade"));
        return;
    }
    if (head->status >= 200 || head->status == 101)
        framing = frame_final_response(s, head);
    else if (s->http_1_0) /* RFC 9110 section 15.2 */
        return;
    h1_write_response(stream_output(s->connection->transport), head, &framing);
}

void h1_send_head(struct http_stream *stream, const struct http_head *head)
{
    struct h1_stream *s = h1_stream_of(stream);
    if (!s->connection || s->output != OUT_UNSTARTED)
        return;
    if (!http_secrets_fit_fields(&head->fields))
        cut(s, HTTP_UNFIT_SECRET);
    else if (s->connection->common.peer == PEER_ORIGIN)
        send_request(s, head);
    else
        send_response(s, head);
}

void h1_send_data(struct http_stream *stream, struct slice bytes)
{
    struct h1_stream *s = h1_stream_of(stream);
    if (!s->connection)
        return;
    struct stream *transport = s->connection->transport;
    switch (s->output) {
    case OUT_SIZED:
        if (bytes.len > s->output_left) { /* The excess would be read as the next message. */
            cut(s, HTTP_WRONG_LENGTH);
            break;
        }
        s->output_left -= bytes.len;
        stream_write(transport, bytes);
        break;
    case OUT_CHUNKED:
        h1_write_chunk_size(stream_output(transport), bytes.len);
        stream_write(transport, bytes);
        stream_write(transport, SLICE("\r\n"));
        break;
    case OUT_UNTIL_CLOSE:
        stream_write(transport, bytes);
        break;
    case OUT_UNSTARTED:
    case OUT_DISCARDED:
    case OUT_ENDED:
    case OUT_CUT:
        break;
    }
}

void h1_send_end(struct http_stream *stream, const struct http_fields *trailers)
{
    struct h1_stream *s = h1_stream_of(stream);
    if (!s->connection)
        return;
    switch (s->output) {
    case OUT_SIZED:
        if (s->output_left) {
            cut(s, HTTP_WRONG_LENGTH);
            return;
        }
        break;
    case OUT_CHUNKED:
        h1_write_last_chunk(stream_output(s->connection->transport), trailers);
        break;
    case OUT_UNTIL_CLOSE:
        stream_end_output(s->connection->transport);
        break;
    case OUT_DISCARDED:
        break;
    case OUT_UNSTARTED:
    case OUT_ENDED:
    case OUT_CUT:
        return;
    }
    s->output = OUT_ENDED;
}

bool h1_congested(struct http_stream *stream)
{
    struct h1_stream *s = h1_stream_of(stream);
    bool congested = s->connection && stream_congested(s->connection->transport);
    s->wants_drain |= congested;
    return congested;
}
