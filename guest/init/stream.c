#include "guest/init/stream.h"

#include "guest/init/port.h"
#include "guest/init/signals.h"
#include "guest/init/terminal.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 512,
    /* More than a terminal can hold. It cannot say how much it does hold, as a pipe can. */
    TERMINAL_BACKLOG_BYTES = 256 * KIB,
};

struct stream *stream_new(struct host_pipe *host, uint32_t id, enum stream_kind kind)
{
    struct stream *stream = must_calloc(1, sizeof *stream);
    *stream = (struct stream){
        .host = host,
        .id = id,
        .kind = kind,
        .phase = kind == STREAM_FILES ? STREAM_RUNNING : STREAM_STARTING,
        .fds = {-1, -1, -1, -1, -1},
        .credit = GUEST_WINDOW_BYTES,
    };
    return stream;
}

void stream_close_fds(struct stream *stream)
{
    for (size_t i = 0; i < STREAM_FDS; i++)
        close_descriptor(&stream->fds[i]);
}

void stream_free(struct stream *stream)
{
    list_remove(&stream->in_list);
    stream_close_fds(stream);
    buf_free(&stream->pending);
    free((char *)stream->result.message);
    free(stream->label);
    free(stream);
}

static bool has_outputs(const struct stream *stream)
{
    return stream->fds[FD_OUTPUT] >= 0 || stream->fds[FD_ERRORS] >= 0;
}

bool stream_is_spent(const struct stream *stream)
{
    return stream->phase == STREAM_DISCARDING && !has_outputs(stream) && !stream->pid;
}

static void set_error(struct stream *stream, int error, int status, const char *why)
{
    if (stream->result.error)
        return;
    stream->result.error = (uint64_t)error;
    stream->result.status = (uint64_t)status;
    stream->result.signal = 0;
    stream->result.message = strdup(why);
}

static void set_port_error(struct stream *stream, const char *verb)
{
    struct problem why;
    problem_errno(&why, "cannot %s port %u in the sandbox", verb, stream->port);
    set_error(stream, errno, GUEST_STATUS_FAILED, why.text);
}

/* Closing the last descriptor of a terminal hangs it up, so a terminal's stays open. */
static void close_input(struct stream *stream, enum input_state state)
{
    stream->input = state;
    buf_free(&stream->pending);
    if (stream->kind == STREAM_PORT && state == INPUT_ENDED && stream->fds[FD_INPUT] >= 0)
        shutdown(stream->fds[FD_INPUT], SHUT_WR);
    if (!stream->on_terminal)
        close_descriptor(&stream->fds[FD_INPUT]);
}

void stream_drop_input(struct stream *stream)
{
    if (stream->phase != STREAM_STARTING)
        close_input(stream, INPUT_BROKEN);
}

static void forget_process(struct stream *stream)
{
    stream->pid = 0;
    close_input(stream, INPUT_BROKEN);
    for (size_t i = GUEST_CHANNELS; i < STREAM_FDS; i++)
        close_descriptor(&stream->fds[i]);
}

static void end(struct stream *stream)
{
    host_pipe_end(stream->host, stream->id, stream->result);
    stream->phase = STREAM_DISCARDING;
    forget_process(stream);
}

static void begin_running(struct stream *stream)
{
    stream->phase = STREAM_RUNNING;
    guest_number_add(&stream->host->out, stream->id, GUEST_STARTED, (uint32_t)stream->pid);
}

static void read_report(struct stream *stream)
{
    struct report report;
    if (stream->fds[FD_REPORT] < 0)
        return;
    ssize_t got = read(stream->fds[FD_REPORT], &report, sizeof report);
    if (got < 0)
        return;
    close_descriptor(&stream->fds[FD_REPORT]);
    if (got == sizeof report) {
        report.problem.text[sizeof report.problem.text - 1] = '\0';
        set_error(stream, report.error, report.status, report.problem.text);
    } else if (stream->phase == STREAM_STARTING) {
        begin_running(stream);
    }
}

static short ready(const struct stream *stream, enum stream_fd which)
{
    return (short)(stream->polled[which] ? stream->polled[which]->revents : 0);
}

static void write_input(struct stream *stream)
{
    if (stream->pending.len) {
        ssize_t put =
            write(stream->fds[FD_INPUT], buf_slice(&stream->pending).at, stream->pending.len);
        if (put > 0) {
            buf_drop(&stream->pending, (size_t)put);
            guest_number_add(&stream->host->out, stream->id, GUEST_CREDIT, (uint32_t)put);
        } else if (errno != EAGAIN || (ready(stream, FD_INPUT) & (POLLHUP | POLLERR))) {
            if (stream->kind == STREAM_PORT)
                set_port_error(stream, "write to");
            close_input(stream, INPUT_BROKEN);
        }
    }
    if (stream->pending.len)
        return;
    buf_free(&stream->pending);
    if (stream->input == INPUT_ENDING)
        close_input(stream, INPUT_ENDED);
}

static bool may_send(const struct stream *stream)
{
    return stream->credit && !host_pipe_is_full(stream->host);
}

static void close_output(struct stream *stream, enum guest_channel channel)
{
    close_descriptor(&stream->fds[channel]);
    stream->unsent[channel] = 0;
}

static void read_output(struct stream *stream, enum guest_channel channel)
{
    bool discarding = stream->phase == STREAM_DISCARDING, exited = stream->phase == STREAM_EXITED;
    size_t room = discarding ? GUEST_MAX_DATA_BYTES : LESSER(stream->credit, GUEST_MAX_DATA_BYTES);
    if (exited)
        room = LESSER(room, stream->unsent[channel]);
    if (stream->fds[channel] < 0 || !room || (!discarding && !may_send(stream)))
        return;
    char *bytes = must_have(buf_reserve(&stream->host->scratch, GUEST_MAX_DATA_BYTES));
    ssize_t got = read(stream->fds[channel], bytes, room);
    if (got > 0 && !discarding) {
        guest_frame_add(&stream->host->out, stream->id,
                        channel == GUEST_OUTPUT ? GUEST_DATA : GUEST_STDERR,
                        (struct slice){bytes, (size_t)got});
        stream->credit -= (size_t)got;
        stream->unsent[channel] -= exited ? (size_t)got : 0;
    } else if (got < 0 && errno == EAGAIN) {
        stream->unsent[channel] = 0;
    } else if (got < 0 && stream->kind == STREAM_PORT) {
        set_port_error(stream, "read from");
        stream_close_fds(stream);
    } else if (got <= 0) {
        close_output(stream, channel);
        if (channel == GUEST_OUTPUT && !discarding)
            guest_frame_add(&stream->host->out, stream->id, GUEST_EOF, (struct slice){0});
    }
}

static short wanted(const struct stream *stream, enum stream_fd which)
{
    bool starting = stream->phase == STREAM_STARTING;
    if (which == FD_REPORT)
        return POLLIN;
    if (which == FD_SIGNALS)
        return 0;
    if (which == FD_INPUT)
        return (starting ? stream->kind == STREAM_PORT : stream->pending.len > 0) ? POLLOUT : 0;
    bool reads =
        stream->phase == STREAM_DISCARDING || (stream->phase == STREAM_RUNNING && may_send(stream));
    return reads ? POLLIN : 0;
}

bool stream_prepare(struct stream *stream, struct pollfd *polls, size_t *count)
{
    for (enum stream_fd which = 0; which < STREAM_FDS; which++) {
        short events = wanted(stream, which);
        stream->polled[which] = NULL;
        if (stream->fds[which] < 0 || !events)
            continue;
        stream->polled[which] = &polls[*count];
        polls[(*count)++] = (struct pollfd){stream->fds[which], events};
    }
    return stream->phase == STREAM_EXITED && may_send(stream);
}

static void advance_connection(struct stream *stream)
{
    if (stream->family && !ready(stream, FD_INPUT))
        return;
    enum port_progress progress = port_connect(stream);
    if (progress == PORT_CONNECTED) {
        begin_running(stream);
    } else if (progress == PORT_FAILED) {
        set_port_error(stream, "connect to");
        end(stream);
    }
}

void stream_advance(struct stream *stream)
{
    if (ready(stream, FD_REPORT))
        read_report(stream);
    if (stream->phase == STREAM_STARTING && stream->kind == STREAM_PORT)
        advance_connection(stream);
    if (stream->phase == STREAM_STARTING)
        return;
    for (enum guest_channel channel = 0; channel < GUEST_CHANNELS; channel++)
        if (stream->phase == STREAM_EXITED || ready(stream, (enum stream_fd)channel))
            read_output(stream, channel);
    if (stream->phase == STREAM_RUNNING && (!stream->polled[FD_INPUT] || ready(stream, FD_INPUT)))
        write_input(stream);

    bool port_is_done = stream->kind == STREAM_PORT && stream->phase == STREAM_RUNNING &&
                        !has_outputs(stream) && stream->fds[FD_INPUT] < 0;
    bool all_is_sent = stream->phase == STREAM_EXITED && !stream->unsent[GUEST_OUTPUT] &&
                       !stream->unsent[GUEST_ERRORS];
    if (port_is_done || all_is_sent)
        end(stream);
}

/* Input that is still pending belongs to the window of the stream that ends here. */
static void await_adoption(struct stream *stream)
{
    host_pipe_fail(stream->host, stream->id, ECANCELED, "the request was cancelled");
    stream->phase = STREAM_DISCARDING;
    buf_free(&stream->pending);
    if (stream->input == INPUT_ENDING)
        close_input(stream, INPUT_ENDED);
}

bool stream_adopt(struct stream *stream, uint32_t id)
{
    if (stream->phase != STREAM_DISCARDING || !stream->pid)
        return false;
    struct slice label = {stream->label, strlen(stream->label) + 1};
    stream->id = id;
    stream->credit = GUEST_WINDOW_BYTES - label.len;
    stream->stop_reported = false;
    begin_running(stream);
    guest_frame_add(&stream->host->out, id, GUEST_DATA, label);
    return true;
}

void stream_cancel(struct stream *stream)
{
    read_report(stream);
    if (stream->label && stream->phase == STREAM_RUNNING) {
        await_adoption(stream);
        return;
    }
    if (stream->kind == STREAM_PORT) {
        port_reset(stream);
    } else if (!stream->outlives_host) {
        bool has_run = stream->kind == STREAM_COMMAND && stream->phase != STREAM_STARTING;
        signal_command(stream->pid, has_run ? SIGHUP : SIGKILL, GUEST_REACH_PROCESS);
        signal_command(stream->pid, SIGCONT, GUEST_REACH_PROCESS);
        if (stream->on_terminal)
            stream_close_fds(stream);
    }
    set_error(stream, ECANCELED, GUEST_STATUS_FAILED, "the request was cancelled");
    end(stream);
}

static void take_input(struct stream *stream, struct slice bytes)
{
    if (stream->input != INPUT_OPEN)
        return;
    if (bytes.len > GUEST_WINDOW_BYTES - stream->pending.len)
        _exit(GUEST_STATUS_FAILED);
    size_t raised = 0;
    if (stream->on_terminal)
        raised = terminal_type(stream, bytes);
    else
        buf_add(&stream->pending, bytes);
    if (raised)
        guest_number_add(&stream->host->out, stream->id, GUEST_CREDIT, (uint32_t)raised);
    must_have(stream->pending.failed ? NULL : stream);
}

static void stop_reading(struct stream *stream, enum guest_channel channel)
{
    close_output(stream, channel);
    if (stream->on_terminal && channel == GUEST_OUTPUT) {
        close_input(stream, INPUT_BROKEN);
        close_descriptor(&stream->fds[FD_INPUT]);
    }
}

void stream_take_frame(struct stream *stream, const struct guest_frame *frame)
{
    uint32_t number = frame->number;
    if (frame->type == GUEST_DATA) {
        take_input(stream, frame->payload);
    } else if (frame->type == GUEST_EOF && stream->input == INPUT_OPEN && !stream->on_terminal) {
        stream->input = INPUT_ENDING;
    } else if (frame->type == GUEST_CREDIT) {
        stream->credit = LESSER(stream->credit + number, GUEST_WINDOW_BYTES);
    } else if (frame->type == GUEST_SIGNAL && stream->kind == STREAM_COMMAND) {
        stream->stop_reported = false;
        signal_command(stream->pid, (int)(number & UINT8_MAX), (enum guest_reach)(number >> 8));
    } else if (frame->type == GUEST_RESIZE && stream->on_terminal) {
        terminal_resize(stream, (uint16_t)(number >> 16), (uint16_t)number);
    } else if (frame->type == GUEST_UNREAD) {
        stop_reading(stream, (enum guest_channel)number);
    } else if (frame->type == GUEST_CANCEL) {
        stream_cancel(stream);
    }
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

void result_add_usage(struct guest_result *result, const struct rusage *used)
{
    result->cpu_ms = milliseconds(used->ru_utime) + milliseconds(used->ru_stime);
    result->max_rss_bytes = (uint64_t)used->ru_maxrss * KIB;
    result->io_read_bytes = (uint64_t)used->ru_inblock * BLOCK_BYTES;
    result->io_write_bytes = (uint64_t)used->ru_oublock * BLOCK_BYTES;
}

static size_t backlog(const struct stream *stream, int fd)
{
    int held = 0;
    if (fd < 0)
        return 0;
    if (stream->on_terminal || ioctl(fd, FIONREAD, &held) != 0)
        return TERMINAL_BACKLOG_BYTES;
    return (size_t)held;
}

void stream_take_status(struct stream *stream, int wait_status, const struct rusage *used)
{
    if (stream->phase == STREAM_DISCARDING) {
        if (!WIFSTOPPED(wait_status))
            forget_process(stream);
        return;
    }
    read_report(stream);
    if (WIFSTOPPED(wait_status)) {
        /* One at a time, or they could fill the pipe to a host that has stopped too. */
        if (stream->kind == STREAM_COMMAND && !stream->stop_reported &&
            guest_signal_stops(WSTOPSIG(wait_status))) {
            guest_number_add(&stream->host->out, stream->id, GUEST_STOPPED, WSTOPSIG(wait_status));
            stream->stop_reported = true;
        }
        return;
    }
    if (stream->kind == STREAM_FILES && wait_status != 0)
        set_error(stream, EINTR, GUEST_STATUS_FAILED, "the file operation's process was killed");
    if (!stream->result.error) {
        stream->result.status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
        stream->result.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    }
    result_add_usage(&stream->result, used);
    stream->pid = 0;
    stream->phase = STREAM_EXITED;
    close_input(stream, INPUT_BROKEN);
    for (enum guest_channel channel = 0; channel < GUEST_CHANNELS; channel++)
        stream->unsent[channel] = backlog(stream, stream->fds[channel]);
}
