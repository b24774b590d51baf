#include "guest/host/connection.h"

#include "guest/host/wire.h"

#include <errno.h>

enum connection_state { CONNECTION_OPEN, CONNECTION_LOST, CONNECTION_CLOSED };

struct guest {
    enum connection_state state;
    struct wire wire;
    const struct guest_events *events;
    void *owner;
    struct link streams;
    size_t stream_count;
    uint32_t last_id;
    struct problem why_lost;
    struct task release;
};

enum stream_state {
    STREAM_OPEN,
    STREAM_CANCELLED, /* Has no owner. It keeps its id, and is checked, until the guest's END. */
    STREAM_ENDING,    /* Inside on_end. */
};

struct guest_stream {
    struct link link;
    struct guest *guest;
    uint32_t id;
    enum stream_state state;
    enum guest_operation operation;
    const struct guest_stream_events *events;
    void *owner;
    struct timer answer;

    size_t sent;     /* What the guest has not yet returned as credit. */
    size_t received; /* What the owner has not yet consumed. */
    uint64_t stops_allowed;
    bool started, sent_eof, received_eof;
};

static const struct guest_stream_events no_events;

static struct guest_stream *find_stream(struct guest *guest, uint32_t id)
{
    LIST_EACH (link, &guest->streams) {
        struct guest_stream *stream = CONTAINER_OF(link, struct guest_stream, link);
        if (stream->id == id)
            return stream;
    }
    return NULL;
}

static void end_stream(struct guest_stream *stream, const struct guest_result *result)
{
    list_remove(&stream->link);
    timer_stop(&stream->answer);
    stream->guest->stream_count--;
    stream->state = STREAM_ENDING;
    if (stream->guest->state != CONNECTION_CLOSED && stream->events->on_end)
        stream->events->on_end(stream->owner, result);
    free(stream);
}

static void end_streams(struct guest *guest)
{
    struct guest_result result = {ECONNABORTED, guest->why_lost.text, GUEST_STATUS_FAILED};
    for (struct link *link; (link = list_pop(&guest->streams));)
        end_stream(CONTAINER_OF(link, struct guest_stream, link), &result);
}

static void lose(struct guest *guest, const char *why)
{
    if (guest->state != CONNECTION_OPEN)
        return;
    guest->state = CONNECTION_LOST;
    problem_set(&guest->why_lost, "%s", why);
    wire_stop(&guest->wire);
    if (guest->events && guest->events->on_lost)
        guest->events->on_lost(guest->owner, guest->why_lost.text);
    end_streams(guest);
}

static void on_fault(void *owner, enum wire_fault fault)
{
    static const char *const reasons[] = {
        [WIRE_ENDED] = "the sandbox's init died, and the command with it",
        [WIRE_GARBAGE] = "the sandbox's init sent something that its protocol does not allow",
        [WIRE_UNREAD] = "the sandbox's init has stopped reading what is sent to it",
        [WIRE_NO_RESOURCES] = "cannot talk to the sandbox's init: out of memory or descriptors",
    };
    lose(owner, reasons[fault]);
}

static bool take_data(struct guest_stream *stream, enum guest_channel channel, struct slice bytes)
{
    bool allowed = channel == GUEST_ERRORS
                       ? stream->operation == GUEST_SPAWN
                       : stream->operation >= GUEST_SPAWN && !stream->received_eof;
    if (!allowed || bytes.len > GUEST_WINDOW_BYTES - stream->received)
        return false;
    stream->received += bytes.len;
    if (stream->events->on_data)
        stream->events->on_data(stream->owner, channel, bytes);
    else
        guest_consumed(stream, bytes.len);
    return true;
}

static bool take_eof(struct guest_stream *stream)
{
    if (stream->operation < GUEST_SPAWN || stream->received_eof)
        return false;
    stream->received_eof = true;
    if (stream->events->on_eof)
        stream->events->on_eof(stream->owner);
    return true;
}

static bool take_credit(struct guest_stream *stream, uint32_t bytes)
{
    if (bytes > stream->sent)
        return false;
    stream->sent -= bytes;
    if (stream->events->on_room && !stream->sent_eof)
        stream->events->on_room(stream->owner);
    return true;
}

static bool take_started(struct guest_stream *stream, uint32_t pid)
{
    if (stream->started || (stream->operation != GUEST_SPAWN && stream->operation != GUEST_CONNECT))
        return false;
    stream->started = true;
    if (stream->events->on_started)
        stream->events->on_started(stream->owner, pid);
    return true;
}

static bool take_stopped(struct guest_stream *stream, int signal)
{
    if (stream->operation != GUEST_SPAWN || !stream->stops_allowed)
        return false;
    stream->stops_allowed--;
    if (stream->events->on_stopped)
        stream->events->on_stopped(stream->owner, signal);
    return true;
}

static bool take_end(struct guest_stream *stream, struct slice payload)
{
    struct guest_result result;
    if (!guest_result_parse(payload, &result))
        return false;
    /* So that it fits in a problem, and in a frame again. */
    if (strlen(result.message) >= sizeof(struct problem))
        return false;
    end_stream(stream, &result);
    return true;
}

static bool on_frame(void *owner, const struct guest_frame *frame)
{
    struct guest_stream *stream = find_stream(owner, frame->stream);
    if (!stream)
        return false;
    switch (frame->type) {
    case GUEST_DATA:
        return take_data(stream, GUEST_OUTPUT, frame->payload);
    case GUEST_STDERR:
        return take_data(stream, GUEST_ERRORS, frame->payload);
    case GUEST_EOF:
        return take_eof(stream);
    case GUEST_CREDIT:
        return take_credit(stream, frame->number);
    case GUEST_STARTED:
        return take_started(stream, frame->number);
    case GUEST_STOPPED:
        return take_stopped(stream, (int)frame->number);
    case GUEST_END:
        return take_end(stream, frame->payload);
    case GUEST_OPEN:
    case GUEST_SIGNAL:
    case GUEST_RESIZE:
    case GUEST_UNREAD:
    case GUEST_CANCEL:
        break;
    }
    return false;
}

static void on_first_answer(void *owner, const struct guest_result *result)
{
    struct guest *guest = owner;
    if (result->error) {
        struct problem why;
        problem_set(&why, "cannot use the sandbox: %s", result->message);
        lose(guest, why.text);
    } else if (guest->events && guest->events->on_ready) {
        guest->events->on_ready(guest->owner);
    }
}

struct guest *guest_open(struct loop *loop, int read_fd, int write_fd, int64_t answer_ms,
                         const struct guest_events *events, void *owner)
{
    static const struct wire_events wire_events = {GUEST_FROM_GUEST, on_frame, on_fault};
    static const struct guest_stream_events ping_events = {.on_end = on_first_answer};
    struct guest *guest = must_calloc(1, sizeof *guest);
    guest->events = events;
    guest->owner = owner;
    wire_start(&guest->wire, loop, read_fd, write_fd, &wire_events, guest);
    struct problem problem;
    struct guest_request ping = {GUEST_PING, .version = GUEST_VERSION};
    struct guest_stream *stream =
        must_have(guest_start(guest, &ping, &ping_events, guest, &problem));
    if (answer_ms)
        guest_expect_end(stream, answer_ms);
    return guest;
}

static void release(void *owner)
{
    struct guest *guest = owner;
    end_streams(guest);
    wire_free(&guest->wire);
    free(guest);
}

void guest_close(struct guest *guest)
{
    if (!guest)
        return;
    guest->state = CONNECTION_CLOSED;
    wire_stop(&guest->wire);
    task_schedule(guest->wire.loop, &guest->release, release, guest);
}

struct loop *guest_loop(const struct guest *guest)
{
    return guest->wire.loop;
}

bool guest_congested(const struct guest *guest)
{
    return guest->wire.out.len > WIRE_MAX_QUEUED_BYTES / 2;
}

static void on_no_answer(void *owner)
{
    lose(((struct guest_stream *)owner)->guest,
         "the sandbox's init does not answer; the sandbox may be paused, or hung");
}

static bool send_request(struct guest *guest, const struct guest_request *request,
                         struct problem *problem)
{
    if (guest->state != CONNECTION_OPEN)
        return problem_set(problem, "%s", guest->why_lost.text);
    if (guest->stream_count >= GUEST_MAX_STREAMS)
        return problem_set(problem,
                           "the sandbox already has %d commands, transfers and connections open",
                           GUEST_MAX_STREAMS);
    while (find_stream(guest, ++guest->last_id))
        continue;
    return guest_request_add(wire_output(&guest->wire), guest->last_id, request) ||
           problem_set(problem, "the arguments and variables are more than %d MiB",
                       GUEST_MAX_REQUEST_BYTES / MIB);
}

struct guest_stream *guest_start(struct guest *guest, const struct guest_request *request,
                                 const struct guest_stream_events *events, void *owner,
                                 struct problem *problem)
{
    if (!send_request(guest, request, problem))
        return NULL;
    struct guest_stream *stream = must_calloc(1, sizeof *stream);
    *stream = (struct guest_stream){
        .guest = guest,
        .id = guest->last_id,
        .operation = request->operation == GUEST_ADOPT ? GUEST_SPAWN
                                                       : (enum guest_operation)request->operation,
        .events = events ? events : &no_events,
        .owner = owner,
        .stops_allowed = 1,
    };
    timer_init(&stream->answer, guest_loop(guest), on_no_answer, stream);
    list_append(&guest->streams, &stream->link);
    guest->stream_count++;
    return stream;
}

void guest_expect_end(struct guest_stream *stream, int64_t within_ms)
{
    timer_start(&stream->answer, within_ms);
}

static void send_frame(struct guest_stream *stream, enum guest_frame_type type, struct slice bytes)
{
    if (stream->state == STREAM_OPEN)
        guest_frame_add(wire_output(&stream->guest->wire), stream->id, type, bytes);
}

static void send_number(struct guest_stream *stream, enum guest_frame_type type, uint32_t number)
{
    if (stream->state == STREAM_OPEN)
        guest_number_add(wire_output(&stream->guest->wire), stream->id, type, number);
}

size_t guest_room(const struct guest_stream *stream)
{
    return stream->sent_eof ? 0 : GUEST_WINDOW_BYTES - stream->sent;
}

void guest_write(struct guest_stream *stream, struct slice bytes)
{
    INVARIANT(bytes.len <= guest_room(stream));
    stream->sent += bytes.len;
    for (; bytes.len; bytes = slice_after(bytes, GUEST_MAX_DATA_BYTES))
        send_frame(stream, GUEST_DATA, slice_first(bytes, GUEST_MAX_DATA_BYTES));
}

void guest_write_eof(struct guest_stream *stream)
{
    if (!stream->sent_eof)
        send_frame(stream, GUEST_EOF, (struct slice){0});
    stream->sent_eof = true;
}

void guest_consumed(struct guest_stream *stream, size_t bytes)
{
    INVARIANT(bytes <= stream->received);
    stream->received -= bytes;
    if (bytes)
        send_number(stream, GUEST_CREDIT, (uint32_t)bytes);
}

void guest_signal(struct guest_stream *stream, int signal, enum guest_reach reach)
{
    /* The number may come from a sandbox's system call, and a bad frame would end the guest. */
    if (signal < 1 || signal > GUEST_MAX_SIGNAL)
        return;
    stream->stops_allowed++;
    send_number(stream, GUEST_SIGNAL, (uint32_t)reach << 8 | (uint32_t)signal);
}

void guest_resize(struct guest_stream *stream, uint16_t rows, uint16_t columns)
{
    send_number(stream, GUEST_RESIZE, (uint32_t)rows << 16 | columns);
}

void guest_stop_reading(struct guest_stream *stream, enum guest_channel channel)
{
    send_number(stream, GUEST_UNREAD, channel);
}

void guest_cancel(struct guest_stream *stream)
{
    if (!stream || stream->state != STREAM_OPEN)
        return;
    send_frame(stream, GUEST_CANCEL, (struct slice){0});
    timer_stop(&stream->answer);
    stream->state = STREAM_CANCELLED;
    stream->events = &no_events;
}
