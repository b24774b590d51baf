#include "guest/host/bridge.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum inside_state {
    INSIDE_SENDING,
    INSIDE_ENDED,     /* Its end follows `pending`. */
    INSIDE_DELIVERED, /* The socket has been given all of it, and its end. */
};

struct guest_bridge {
    struct guest_stream *stream; /* NULL once it has ended. */
    int socket;
    struct watch watch;
    struct buf pending;
    enum inside_state inside;
    loop_callback *on_connected, *on_done;
    void *owner;
};

/* Set from the start, so that the death of this process also shows as a cut. */
static void reset_on_close(int socket, bool reset)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset},
               sizeof(struct linger));
}

static bool write_socket(struct guest_bridge *bridge)
{
    struct slice bytes = buf_slice(&bridge->pending);
    ssize_t put = bytes.len ? send(bridge->socket, bytes.at, bytes.len, MSG_NOSIGNAL) : 0;
    if (put < 0)
        return errno == EAGAIN;
    buf_drop(&bridge->pending, (size_t)put);
    if (bridge->stream)
        guest_consumed(bridge->stream, (size_t)put);
    if (bridge->pending.len)
        return true;
    buf_free(&bridge->pending);
    if (bridge->inside == INSIDE_ENDED) {
        bridge->inside = INSIDE_DELIVERED;
        reset_on_close(bridge->socket, false);
        shutdown(bridge->socket, SHUT_WR);
    }
    return true;
}

static size_t room(const struct guest_bridge *bridge)
{
    return bridge->stream ? guest_room(bridge->stream) : 0;
}

static bool read_socket(struct guest_bridge *bridge)
{
    char bytes[GUEST_MAX_DATA_BYTES];
    if (!room(bridge))
        return true;
    ssize_t got = recv(bridge->socket, bytes, LESSER(room(bridge), sizeof bytes), 0);
    if (got > 0)
        guest_write(bridge->stream, (struct slice){bytes, (size_t)got});
    else if (got == 0)
        guest_write_eof(bridge->stream);
    return got >= 0 || errno == EAGAIN;
}

static void advance(void *owner, short ready)
{
    struct guest_bridge *bridge = owner;
    bool goes_on =
        !bridge->pending.failed && write_socket(bridge) &&
        (!(ready & EV_READ) || read_socket(bridge)) && (bridge->stream || bridge->pending.len) &&
        watch_want(&bridge->watch,
                   (short)((room(bridge) ? EV_READ : 0) | (bridge->pending.len ? EV_WRITE : 0)));
    if (!goes_on)
        bridge->on_done(bridge->owner);
}

static void on_started(void *owner, UNUSED uint32_t pid)
{
    struct guest_bridge *bridge = owner;
    if (bridge->on_connected)
        bridge->on_connected(bridge->owner);
    advance(bridge, EV_READ);
}

static void on_data(void *owner, UNUSED enum guest_channel channel, struct slice bytes)
{
    buf_add(&((struct guest_bridge *)owner)->pending, bytes);
    advance(owner, 0);
}

static void on_eof(void *owner)
{
    ((struct guest_bridge *)owner)->inside = INSIDE_ENDED;
    advance(owner, 0);
}

static void on_room(void *owner)
{
    advance(owner, 0);
}

static void on_end(void *owner, UNUSED const struct guest_result *result)
{
    ((struct guest_bridge *)owner)->stream = NULL;
    advance(owner, 0);
}

struct guest_bridge *guest_bridge_start(struct guest *guest, int socket, uint16_t port,
                                        loop_callback *on_done, void *owner)
{
    static const struct guest_stream_events events = {on_started, on_data, on_eof, on_room,
                                                      .on_end = on_end};
    struct guest_bridge *bridge = must_calloc(1, sizeof *bridge);
    *bridge = (struct guest_bridge){.socket = socket, .on_done = on_done, .owner = owner};
    reset_on_close(socket, true);
    watch_init(&bridge->watch, guest_loop(guest), socket, advance, bridge);
    struct problem problem;
    bridge->stream = guest_start(guest, &(struct guest_request){GUEST_CONNECT, .port = port},
                                 &events, bridge, &problem);
    if (bridge->stream)
        return bridge;
    guest_bridge_free(bridge);
    return NULL;
}

void guest_bridge_on_connected(struct guest_bridge *bridge, loop_callback *callback)
{
    bridge->on_connected = callback;
}

void guest_bridge_free(struct guest_bridge *bridge)
{
    guest_cancel(bridge->stream);
    watch_want(&bridge->watch, 0);
    close(bridge->socket);
    buf_free(&bridge->pending);
    free(bridge);
}
