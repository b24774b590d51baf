/* The input is what a guest says to a host that has one stream of each kind open, two of them for a
 * client of the multiplexer. Whatever reaches that client is well formed. The same bytes are also
 * read as a client's frames, and as records. */
#include "guest/host/mux.h"
#include "guest/record.h"

#include <sys/socket.h>
#include <unistd.h>

enum { PIECE_BYTES = 4096, TURNS = 3 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct listener {
    struct guest_stream *stream;
    size_t unconsumed;
};

static void on_data(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct listener *listener = owner;
    INVARIANT(listener->stream && bytes.len);
    listener->unconsumed += bytes.len;
    INVARIANT(listener->unconsumed <= GUEST_WINDOW_BYTES);
    if (bytes.at[0] == 'c') {
        guest_cancel(listener->stream);
        listener->stream = NULL;
    } else if (channel == GUEST_OUTPUT) {
        guest_consumed(listener->stream, bytes.len);
        listener->unconsumed -= bytes.len;
    }
}

static void on_room(void *owner)
{
    struct listener *listener = owner;
    INVARIANT(guest_room(listener->stream) <= GUEST_WINDOW_BYTES);
    guest_write(listener->stream, SLICE("x"));
}

static void on_stopped(void *owner, int signal)
{
    INVARIANT(((struct listener *)owner)->stream && guest_signal_stops(signal));
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct listener *listener = owner;
    int status = guest_exit_status(result);
    INVARIANT(listener->stream && status >= 0 && status <= 255 && (status || !result->error));
    INVARIANT(strlen(result->message) < sizeof(struct problem));
    listener->stream = NULL;
}

static void on_client_lost(UNUSED void *owner, const char *why)
{
    INVARIANT(slice_starts(slice_of(why), SLICE("cannot use the sandbox")));
}

static void start_listener(struct listener *listener, struct guest *guest,
                           enum guest_operation operation)
{
    static const struct guest_stream_events events = {
        .on_data = on_data, .on_room = on_room, .on_stopped = on_stopped, .on_end = on_end};
    struct guest_request request = {operation, .arguments = SLICE("sh\0"), .port = 80, .path = "f"};
    struct problem problem;
    listener->stream = must_have(guest_start(guest, &request, &events, listener, &problem));
    guest_write(listener->stream, SLICE("some input"));
}

static void turn(struct loop *loop)
{
    for (int i = 0; i < TURNS; i++)
        event_base_loop(loop_base(loop), EVLOOP_NONBLOCK);
}

static void feed(struct loop *loop, int fd, struct slice bytes)
{
    for (; bytes.len; bytes = slice_after(bytes, PIECE_BYTES)) {
        send(fd, bytes.at, LESSER(bytes.len, PIECE_BYTES), MSG_NOSIGNAL);
        turn(loop);
    }
}

static int open_pair(int *other)
{
    int ends[2];
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    *other = ends[1];
    return ends[0];
}

static void read_records(struct slice rest)
{
    for (struct guest_record record; guest_record_take(&rest, &record) == GUEST_PARSED;) {
        INVARIANT(strlen(record.path) + strlen(record.owner) + strlen(record.group) +
                      strlen(record.link_target) + record.content.len <
                  GUEST_MAX_RECORD_BYTES);
        for (const char *pair; (pair = guest_list_take(&record.attributes));)
            INVARIANT(strchr(pair, '='));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct guest_events client_events = {.on_lost = on_client_lost};
    struct slice input = {(const char *)data, size};
    struct loop *loop = must_have(loop_new());
    AUTO_CLOSE int as_guest = -1;
    AUTO_CLOSE int as_client = -1;
    int served, to_guest = open_pair(&as_guest), to_mux = open_pair(&served);
    struct guest *guest = guest_open(loop, to_guest, to_guest, 0, NULL, NULL);
    struct guest_mux *mux = guest_mux_new(guest, NULL, NULL);
    struct guest *client = guest_open(loop, to_mux, to_mux, 0, &client_events, NULL);
    INVARIANT(guest_mux_add(mux, served) && guest_mux_add(mux, open_pair(&as_client)));

    /* The guest's ids: 1 is the ping, 2 to 4 are these, 5 is the client's ping, and 6 and 7. */
    struct listener listeners[5] = {0};
    start_listener(&listeners[0], guest, GUEST_SPAWN);
    start_listener(&listeners[1], guest, GUEST_CONNECT);
    start_listener(&listeners[2], guest, GUEST_READ);
    start_listener(&listeners[3], client, GUEST_SPAWN);
    start_listener(&listeners[4], client, GUEST_WRITE);
    turn(loop);
    feed(loop, as_client, input);
    feed(loop, as_guest, input);
    read_records(input);

    guest_close(client);
    guest_mux_free(mux);
    guest_close(guest);
    loop_free(loop);
    return 0;
}
