#include "guest/host/mux.h"

#include "guest/host/wire.h"

#include <errno.h>
#include <unistd.h>

struct guest_mux {
    struct guest *guest;
    guest_mux_observer *observer;
    void *owner;
    struct link clients;
    size_t client_count;
};

struct client {
    struct link link;
    struct guest_mux *mux;
    struct wire wire;
    struct link routes;
    struct task release;
};

/* One stream, under the client's id and under the guest's. Credit passes from end to end. */
struct route {
    struct link link;
    struct client *client;
    uint32_t id;
    struct guest_stream *stream;
    size_t room;       /* What the client knows that it may send. */
    size_t unconsumed; /* What it has been sent, and has not returned as credit. */
};

static struct buf *output(struct route *route)
{
    return wire_output(&route->client->wire);
}

static void on_started(void *owner, uint32_t pid)
{
    struct route *route = owner;
    guest_number_add(output(route), route->id, GUEST_STARTED, pid);
}

static void on_data(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct route *route = owner;
    route->unconsumed += bytes.len;
    guest_frame_add(output(route), route->id, channel == GUEST_OUTPUT ? GUEST_DATA : GUEST_STDERR,
                    bytes);
}

static void on_eof(void *owner)
{
    struct route *route = owner;
    guest_frame_add(output(route), route->id, GUEST_EOF, (struct slice){0});
}

static void on_room(void *owner)
{
    struct route *route = owner;
    size_t room = guest_room(route->stream);
    guest_number_add(output(route), route->id, GUEST_CREDIT, (uint32_t)(room - route->room));
    route->room = room;
}

static void on_stopped(void *owner, int signal)
{
    struct route *route = owner;
    guest_number_add(output(route), route->id, GUEST_STOPPED, (uint32_t)signal);
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct route *route = owner;
    guest_result_add(output(route), route->id, result);
    list_remove(&route->link);
    free(route);
}

static void refuse(struct route *route, int error, const char *why)
{
    on_end(route, &(struct guest_result){(uint64_t)error, why, GUEST_STATUS_FAILED});
}

static void open_route(struct client *client, const struct guest_frame *frame)
{
    static const struct guest_stream_events events = {on_started, on_data,    on_eof,
                                                      on_room,    on_stopped, on_end};
    struct guest_mux *mux = client->mux;
    struct route *route = must_calloc(1, sizeof *route);
    *route = (struct route){.client = client, .id = frame->stream, .room = GUEST_WINDOW_BYTES};
    list_append(&client->routes, &route->link);
    struct guest_request request;
    struct problem problem;
    if (!guest_request_parse(frame->payload, &request))
        refuse(route, EINVAL, "the request is malformed, or from another version of yett");
    else if (request.operation == GUEST_SETUP || request.operation == GUEST_SHUTDOWN ||
             request.stdio == GUEST_INHERIT)
        refuse(route, EPERM, "only the sandbox's supervisor may ask for that");
    else if (!(route->stream = guest_start(mux->guest, &request, &events, route, &problem)))
        refuse(route, EAGAIN, problem.text);
    else if (mux->observer)
        mux->observer(mux->owner, &request);
}

static bool pass_on(struct route *route, const struct guest_frame *frame)
{
    struct guest_stream *stream = route->stream;
    uint32_t number = frame->number;
    if (frame->type == GUEST_DATA && frame->payload.len <= route->room) {
        route->room -= frame->payload.len;
        guest_write(stream, frame->payload);
    } else if (frame->type == GUEST_EOF) {
        route->room = 0;
        guest_write_eof(stream);
    } else if (frame->type == GUEST_CREDIT && number <= route->unconsumed) {
        route->unconsumed -= number;
        guest_consumed(stream, number);
    } else if (frame->type == GUEST_SIGNAL) {
        guest_signal(stream, (int)(number & UINT8_MAX), (enum guest_reach)(number >> 8));
    } else if (frame->type == GUEST_RESIZE) {
        guest_resize(stream, (uint16_t)(number >> 16), (uint16_t)number);
    } else if (frame->type == GUEST_UNREAD) {
        guest_stop_reading(stream, (enum guest_channel)number);
    } else if (frame->type == GUEST_CANCEL) {
        guest_cancel(stream);
        refuse(route, ECANCELED, "the request was cancelled");
    } else {
        return false;
    }
    return true;
}

static bool on_frame(void *owner, const struct guest_frame *frame)
{
    struct client *client = owner;
    /* Losing this client is better than losing the guest, and the sandbox with it. */
    if (guest_congested(client->mux->guest))
        return false;
    LIST_EACH (link, &client->routes) {
        struct route *route = CONTAINER_OF(link, struct route, link);
        if (route->id == frame->stream)
            return pass_on(route, frame);
    }
    if (frame->type == GUEST_OPEN)
        open_route(client, frame);
    return true;
}

static void release(void *owner)
{
    struct client *client = owner;
    wire_free(&client->wire);
    free(client);
}

static void drop(struct client *client)
{
    for (struct link *link; (link = list_pop(&client->routes));) {
        struct route *route = CONTAINER_OF(link, struct route, link);
        guest_cancel(route->stream);
        free(route);
    }
    wire_stop(&client->wire);
    list_remove(&client->link);
    client->mux->client_count--;
    task_schedule(client->wire.loop, &client->release, release, client);
}

static void on_fault(void *owner, UNUSED enum wire_fault fault)
{
    drop(owner);
}

struct guest_mux *guest_mux_new(struct guest *guest, guest_mux_observer *observer, void *owner)
{
    struct guest_mux *mux = must_calloc(1, sizeof *mux);
    *mux = (struct guest_mux){guest, observer, owner};
    return mux;
}

bool guest_mux_add(struct guest_mux *mux, int socket)
{
    static const struct wire_events events = {GUEST_FROM_HOST, on_frame, on_fault};
    if (mux->client_count >= GUEST_MAX_CLIENTS) {
        close(socket);
        return false;
    }
    struct client *client = must_calloc(1, sizeof *client);
    client->mux = mux;
    wire_start(&client->wire, guest_loop(mux->guest), socket, socket, &events, client);
    list_append(&mux->clients, &client->link);
    mux->client_count++;
    return true;
}

bool guest_mux_has_output(const struct guest_mux *mux)
{
    LIST_EACH (link, &mux->clients)
        if (CONTAINER_OF(link, struct client, link)->wire.out.len)
            return true;
    return false;
}

void guest_mux_free(struct guest_mux *mux)
{
    if (!mux)
        return;
    for (struct link *link; (link = list_pop(&mux->clients));)
        drop(CONTAINER_OF(link, struct client, link));
    free(mux);
}
