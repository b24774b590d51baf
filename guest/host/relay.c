#include "guest/host/relay.h"

#include "base/same_file.h"
#include "guest/host/standard_stream.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

/* How often a job in the background looks whether the terminal has become its own to read. */
enum { BACKGROUND_RETRY_MS = 200 };

struct output {
    struct stdio_stream stream;
    struct buf pending;
    bool ended; /* To be closed once `pending` is written. */
};

struct guest_relay {
    struct guest_stream *stream; /* NULL once it has ended. */
    const struct guest_relay_events *events;
    void *owner;
    struct stdio_stream input;
    struct timer input_retry;
    struct output outputs[GUEST_CHANNELS];
    bool is_raw; /* The process has a terminal, and `modes` are to be restored on `input`. */
    struct termios modes;
    struct guest_result result;
    struct problem message;
    int write_error;
};

/* A terminal that controls no session of ours has no foreground to wait for. */
static bool in_background(int fd)
{
    pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}

static void make_raw(struct guest_relay *relay)
{
    struct termios raw = relay->modes;
    cfmakeraw(&raw);
    tcsetattr(relay->input.fd, TCSANOW, &raw);
}

static void restore_terminal(struct guest_relay *relay)
{
    if (relay->is_raw)
        tcsetattr(relay->input.fd, TCSANOW, &relay->modes);
    relay->is_raw = false;
}

static void end_input(struct guest_relay *relay)
{
    watch_want(&relay->input.watch, 0);
    timer_stop(&relay->input_retry);
    if (relay->stream)
        guest_write_eof(relay->stream);
    if (!relay->is_raw)
        stdio_close(&relay->input);
}

static bool read_input(struct guest_relay *relay)
{
    char bytes[GUEST_MAX_DATA_BYTES];
    size_t room = guest_room(relay->stream);
    ssize_t got = read(relay->input.fd, bytes, LESSER(room, sizeof bytes));
    if (got > 0)
        guest_write(relay->stream, (struct slice){bytes, (size_t)got});
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        end_input(relay);
    return got > 0;
}

static void want_input(void *owner)
{
    struct guest_relay *relay = owner;
    if (relay->input.kind == STDIO_ALWAYS_READY) {
        while (guest_room(relay->stream) && read_input(relay))
            continue;
    } else if (!watch_want(&relay->input.watch, guest_room(relay->stream) ? EV_READ : 0)) {
        end_input(relay);
    }
}

static void on_input(void *owner, UNUSED short ready)
{
    struct guest_relay *relay = owner;
    if (in_background(relay->input.fd)) {
        watch_want(&relay->input.watch, 0);
        timer_start(&relay->input_retry, BACKGROUND_RETRY_MS);
        return;
    }
    read_input(relay);
    want_input(relay);
}

/* A reader that has gone is the process's to notice, as it would without a relay. */
static void abandon_output(struct guest_relay *relay, enum guest_channel channel, int error)
{
    bool reader_has_gone = error == EPIPE || error == ECONNRESET || (error == EIO && relay->is_raw);
    if (!reader_has_gone)
        relay->write_error = error;
    stdio_close(&relay->outputs[channel].stream);
    if (relay->stream)
        guest_stop_reading(relay->stream, channel);
}

static void write_output(struct guest_relay *relay, enum guest_channel channel)
{
    struct output *output = &relay->outputs[channel];
    struct stdio_stream *stream = &output->stream;
    size_t held = output->pending.len;
    if (output->pending.failed)
        abandon_output(relay, channel, ENOMEM);
    while (output->pending.len && stream->fd >= 0) {
        ssize_t put = stdio_write(stream, buf_slice(&output->pending));
        if (put > 0)
            buf_drop(&output->pending, (size_t)put);
        else if (errno == EAGAIN && stream->kind != STDIO_ALWAYS_READY &&
                 watch_want(&stream->watch, EV_WRITE))
            break;
        else if (errno != EINTR)
            abandon_output(relay, channel, errno);
    }
    if (!output->pending.len || stream->fd < 0) {
        buf_free(&output->pending);
        watch_want(&stream->watch, 0);
        if (output->ended)
            stdio_close(stream);
    }
    if (relay->stream)
        guest_consumed(relay->stream, held - output->pending.len);
}

static void on_writable(void *owner, UNUSED short ready)
{
    struct guest_relay *relay = owner;
    write_output(relay, GUEST_OUTPUT);
    write_output(relay, GUEST_ERRORS);
    if (relay->stream || relay->outputs[GUEST_OUTPUT].pending.len ||
        relay->outputs[GUEST_ERRORS].pending.len)
        return;
    restore_terminal(relay);
    /* On the stack, since the callback may free the relay. */
    struct guest_result result = relay->result;
    struct problem message = relay->message;
    result.message = message.text;
    if (relay->write_error && !result.error) {
        result.error = (uint64_t)relay->write_error;
        result.status = GUEST_STATUS_FAILED;
        problem_set(&message, "cannot write all of the command's output to its file: %s",
                    strerror(relay->write_error));
    }
    relay->events->on_end(relay->owner, &result);
}

/* Input waits until now, so that a command that cannot run takes none of it. */
static void on_started(void *owner, uint32_t pid)
{
    struct guest_relay *relay = owner;
    want_input(relay);
    if (relay->events->on_started)
        relay->events->on_started(relay->owner, pid);
}

static void on_data(void *owner, enum guest_channel channel, struct slice bytes)
{
    struct guest_relay *relay = owner;
    buf_add(&relay->outputs[channel].pending, bytes);
    write_output(relay, channel);
}

static void on_eof(void *owner)
{
    struct guest_relay *relay = owner;
    relay->outputs[GUEST_OUTPUT].ended = true;
    write_output(relay, GUEST_OUTPUT);
}

static void on_stopped(void *owner, int signal)
{
    struct guest_relay *relay = owner;
    if (relay->events->on_stopped)
        relay->events->on_stopped(relay->owner, signal);
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct guest_relay *relay = owner;
    relay->stream = NULL;
    relay->result = *result;
    problem_set(&relay->message, "%s", result->message);
    end_input(relay);
    on_writable(relay, 0);
}

static struct winsize terminal_size(int fd)
{
    struct winsize size = {0};
    ioctl(fd, TIOCGWINSZ, &size);
    return size;
}

struct guest_relay *guest_relay_start(struct guest *guest, struct guest_request spawn,
                                      const int fds[3], const struct guest_relay_events *events,
                                      void *owner, struct problem *problem)
{
    static const struct guest_stream_events stream_events = {on_started, on_data,    on_eof,
                                                             want_input, on_stopped, on_end};
    struct loop *loop = guest_loop(guest);
    struct guest_relay *relay = must_calloc(1, sizeof *relay);
    relay->events = events;
    relay->owner = owner;
    timer_init(&relay->input_retry, loop, want_input, relay);
    bool opened = stdio_open(&relay->input, fds[0], false, loop, on_input, relay);
    for (size_t i = 0; i < GUEST_CHANNELS; i++)
        opened =
            stdio_open(&relay->outputs[i].stream, fds[i + 1], true, loop, on_writable, relay) &&
            opened;

    bool on_terminal = isatty(fds[1]) && isatty(fds[2]) && !in_background(fds[0]) &&
                       tcgetattr(fds[0], &relay->modes) == 0;
    struct winsize size = on_terminal ? terminal_size(fds[0]) : (struct winsize){0};
    spawn.operation = GUEST_SPAWN;
    spawn.stdio = on_terminal ? GUEST_TERMINAL : GUEST_PIPES;
    spawn.rows = size.ws_row;
    spawn.columns = size.ws_col;
    if (same_open_file(fds[1], fds[2])) { /* One pipe keeps the order. */
        spawn.flags |= GUEST_MERGE_ERRORS;
        stdio_close(&relay->outputs[GUEST_ERRORS].stream);
    }
    if (opened)
        relay->stream = guest_start(guest, &spawn, &stream_events, relay, problem);
    else
        problem_set(problem, "cannot relay the standard streams: one is closed, or descriptors "
                             "have run out");
    if (!relay->stream) {
        guest_relay_free(relay);
        return NULL;
    }
    relay->is_raw = on_terminal;
    if (on_terminal)
        make_raw(relay);
    return relay;
}

bool guest_relay_signal(struct guest_relay *relay, int signal)
{
    if (!relay->stream)
        return false;
    /* A shell resets the terminal when it sees its job stop. */
    if (relay->is_raw && signal == SIGCONT && !in_background(relay->input.fd))
        make_raw(relay);
    if (relay->is_raw && signal == SIGWINCH) {
        struct winsize size = terminal_size(relay->input.fd);
        guest_resize(relay->stream, size.ws_row, size.ws_col);
    } else {
        guest_signal(relay->stream, signal, GUEST_REACH_PROCESS);
    }
    return true;
}

void guest_relay_free(struct guest_relay *relay)
{
    if (!relay)
        return;
    guest_cancel(relay->stream);
    restore_terminal(relay);
    timer_stop(&relay->input_retry);
    stdio_close(&relay->input);
    for (size_t i = 0; i < GUEST_CHANNELS; i++) {
        stdio_close(&relay->outputs[i].stream);
        buf_free(&relay->outputs[i].pending);
    }
    free(relay);
}
