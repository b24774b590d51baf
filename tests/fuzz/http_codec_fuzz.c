/* A whole connection of either version, in either role. The first byte chooses those and the
 * owner's habits; the rest is what the peer sends. What a codec delivers must be safe to write as
 * HTTP/1, and a body must have the length that its head stated. */
#include "http/connection.h"

#include <sys/socket.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { SPEAKS_HTTP2 = 1, FACES_ORIGIN = 2, STALLS = 4, ANSWERS_EARLY = 8, TRICKLES = 16 };

struct owner {
    struct link link;
    struct http_stream *stream;
    const struct http_head *head;
    uint64_t received;
};

static uint8_t habits;
static struct link owners;
static struct http_connection *connection;

static void check_fields(const struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        INVARIANT(field_name_valid(fields->at[i].name) && field_value_valid(fields->at[i].value));
    INVARIANT(!http_field_find(fields, SLICE("content-length")) &&
              !http_field_find(fields, SLICE("transfer-encoding")) &&
              !http_field_find(fields, SLICE("host")));
}

static void finish(struct owner *owner)
{
    if (!(habits & FACES_ORIGIN)) {
        http_stream_send_head(owner->stream,
                              &(struct http_head){.status = 200, .body = BODY_STREAMED});
        http_stream_send_data(owner->stream, SLICE("body"));
        http_stream_send_end(owner->stream, NULL);
    }
    http_stream_release(owner->stream);
    list_remove(&owner->link);
    free(owner);
}

static void on_head(void *self, struct http_head *head)
{
    struct owner *owner = self;
    check_fields(&head->fields);
    owner->head = head;
    if (habits & ANSWERS_EARLY)
        finish(owner);
}

static size_t on_data(void *self, struct slice bytes)
{
    struct owner *owner = self;
    size_t taken = habits & STALLS ? bytes.len / 2 + bytes.len % 2 : bytes.len;
    owner->received += taken;
    INVARIANT(owner->head->body != BODY_SIZED || owner->received <= owner->head->length ||
              owner->head->upgrade.len);
    return taken;
}

static void on_end(void *self, struct http_fields *trailers)
{
    struct owner *owner = self;
    check_fields(trailers);
    INVARIANT(owner->head->body != BODY_SIZED || owner->received == owner->head->length);
    finish(owner);
}

static void on_drain(void *self UNUSED)
{
}

static void on_failure(void *self, const struct http_failure *failure)
{
    INVARIANT(failure->fault && failure->why);
    finish(self);
}

static struct owner *own(struct http_stream *stream)
{
    static const struct http_stream_handler handler = {on_head, on_data, on_end, on_drain,
                                                       on_failure};
    struct owner *owner = must_calloc(1, sizeof *owner);
    owner->stream = stream;
    list_append(&owners, &owner->link);
    http_stream_set_owner(stream, &handler, owner);
    return owner;
}

static void on_request(void *self UNUSED, struct http_stream *stream, struct http_head *head,
                       const struct http_failure *failure)
{
    if (failure) {
        on_failure(own(stream), failure);
        return;
    }
    INVARIANT(field_name_valid(head->method) && field_value_valid(head->target) &&
              !slice_has_byte(head->target, ' '));
    on_head(own(stream), head);
}

static void on_closed(void *self UNUSED, const struct http_failure *failure UNUSED)
{
    connection = NULL;
}

static void take_turn(struct loop *loop)
{
    for (int i = 0; i < 3 && (habits & FACES_ORIGIN) && connection; i++)
        if (http_connection_room(connection) && http_connection_streams(connection) < 3) {
            struct http_stream *stream = own(http_connection_open_stream(connection))->stream;
            http_stream_send_head(stream, &(struct http_head){SLICE("GET"), SLICE("https"),
                                                              SLICE("a.test"), SLICE("/")});
            http_stream_send_end(stream, NULL);
        }
    LIST_EACH (link, &owners)
        http_stream_resume(CONTAINER_OF(link, struct owner, link)->stream);
    loop_run_once(loop, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct http_connection_handler handler = {on_request, on_drain, on_closed};
    static struct loop *loop;
    struct slice input = {(const char *)data, size};
    int ends[2];
    if (!slice_take_u8(&input, &habits))
        return 0;
    loop = loop ? loop : must_have(loop_new());
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    connection = (habits & FACES_ORIGIN ? http_connect : http_accept)(
        stream_open(loop, ends[0]), habits & SPEAKS_HTTP2 ? HTTP_2 : HTTP_1,
        (struct http_timeouts){60000, 60000}, &handler, NULL);

    for (size_t step = habits & TRICKLES ? 1 + size / 16 : size; input.len && connection;
         input = slice_after(input, step)) {
        take_turn(loop);
        send(ends[1], input.at, LESSER(step, input.len), MSG_NOSIGNAL);
    }
    take_turn(loop);
    shutdown(ends[1], SHUT_WR);
    take_turn(loop);
    if (connection)
        http_connection_abort(connection, FAULT_SHUTDOWN);
    loop_run_once(loop, 0);
    INVARIANT(!connection && list_empty(&owners));
    stream_drop_closing();
    loop_run_once(loop, 0);
    close(ends[1]);
    return 0;
}
