/* The socket is watched level-triggered, so the steady state changes nothing in epoll and never
 * reads just to see EAGAIN. Each wake-up reads once, which keeps connections fair to each other.
 *
 *   socket -> scratch -> [outer TLS -> inner TLS] -> in
 *   socket <- wire    <- [outer TLS <- inner TLS] <- out      (without TLS, writers fill `wire`) */
#include "base/stream.h"

#include "base/clock.h"
#include "base/quota.h"
#include "base/throttle.h"
#include "base/tls_layer.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_BYTES = 128 * KIB,
    /* A closed stream's peer must take a byte this often, and then gets this long to hang up, so
     * that what it is still sending does not reset the connection under our last response. */
    CLOSING_STALL_MS = 60000,
    CLOSING_LINGER_MS = 5000,
    CLOSING_POLL_MS = 20,
    CLOSING_MAX_STREAMS = 4096,
};

enum output_state {
    OUTPUT_OPEN,
    OUTPUT_ENDING, /* close_notify is queued; FIN follows the queue. */
    OUTPUT_ENDED,
    OUTPUT_FAILED,
};

enum life {
    LIFE_OWNED,
    LIFE_CLOSING, /* No owner; in `closing`. Sends the rest, then waits for the peer's end. */
    LIFE_CUTTING, /* No owner; in `closing`. Sends the rest, then resets. */
    LIFE_OVER,    /* No descriptor. Only waiting to be freed. */
};

struct stream {
    struct loop *loop;
    int fd;
    enum life life;
    enum stream_input input;
    enum output_state output;
    bool callback_due;
    bool owner_awaits_room, owner_awaits_flush;
    bool socket_full;
    const char *error;
    int64_t active_ms;
    struct buf in, out, wire;
    struct tls_layer *tls; /* The innermost. */
    struct throttle *throttle;
    struct quota *quota;
    loop_callback *changed;
    void *owner;
    struct task task;
    struct link closing;
    struct watch watch;
    struct timer timer; /* The throttle's pause while owned; the deadline afterwards. */
};

static _Thread_local char scratch[READ_BYTES];
static _Thread_local struct link closing;
static _Thread_local size_t closing_count;

static void service(void *stream);

static void schedule(struct stream *s)
{
    task_schedule(s->loop, &s->task, service, s);
}

static size_t queued(const struct stream *s)
{
    return s->out.len + s->wire.len;
}

static void end_input(struct stream *s, enum stream_input how, const char *error)
{
    if (s->input != INPUT_OPEN)
        return;
    s->input = how;
    s->error = s->error ? s->error : error;
    s->callback_due = true;
}

static void fail_output(struct stream *s, const char *error)
{
    s->callback_due |= s->output != OUTPUT_FAILED;
    s->output = OUTPUT_FAILED;
    s->error = s->error ? s->error : error;
    s->socket_full = false;
    buf_free(&s->out);
    buf_free(&s->wire);
}

static const char *errno_text(void)
{
    const char *text = strerrordesc_np(errno);
    return text ? text : "socket error";
}

static void open_records(struct stream *s, struct tls_layer *layer, struct slice records)
{
    enum tls_state before = layer->state;
    tls_layer_open(layer, records, &s->in);
    s->callback_due |= layer->state != before;
    if (layer->state == TLS_FAILED)
        end_input(s, INPUT_BROKEN, layer->error);
    else if (layer->state == TLS_PEER_CLOSED)
        end_input(s, INPUT_ENDED, NULL);
}

/* The transport's bytes have ended, cleanly as far as it can tell. */
static void end_transport(struct stream *s, bool inside_tls)
{
    if (!inside_tls)
        end_input(s, INPUT_ENDED, NULL);
    else if (s->tls->state == TLS_HANDSHAKING)
        end_input(s, INPUT_BROKEN, "closed during the TLS handshake");
    else
        end_input(s, INPUT_UNSEALED, "closed without TLS close_notify");
}

static void accept_bytes(struct stream *s, struct slice bytes)
{
    size_t before = s->in.len;
    struct tls_layer *outer = s->tls ? s->tls->outer : NULL;
    if (outer) {
        AUTO_BUF struct buf records = {0};
        tls_layer_open(outer, bytes, &records);
        open_records(s, s->tls, buf_slice(&records));
        if (outer->state == TLS_FAILED)
            end_input(s, INPUT_BROKEN, outer->error);
        else if (outer->state == TLS_PEER_CLOSED)
            end_transport(s, true);
    } else if (s->tls) {
        open_records(s, s->tls, bytes);
    } else {
        buf_add(&s->in, bytes);
        if (s->in.sensitive)
            explicit_bzero(scratch, bytes.len);
    }
    if (s->in.failed)
        end_input(s, INPUT_BROKEN, "out of memory");
    s->callback_due |= s->in.len != before;
}

/* How much of `wanted` may move now. With none, the timer is set for when some may. */
static size_t allowance(struct stream *s, enum throttle_direction direction, size_t wanted)
{
    int64_t wait_ms;
    if (!s->throttle)
        return wanted;
    size_t allowed = throttle_allowance(s->throttle, direction, clock_us(), &wait_ms);
    if (!allowed && !timer_running(&s->timer))
        timer_start(&s->timer, wait_ms);
    return LESSER(allowed, wanted);
}

static void note_moved(struct stream *s, enum throttle_direction direction, size_t bytes)
{
    int64_t now_us = clock_us();
    s->active_ms = now_us / 1000;
    if (s->throttle)
        throttle_charge(s->throttle, direction, now_us, bytes);
}

static void receive(struct stream *s)
{
    size_t room = allowance(s, THROTTLE_IN, sizeof scratch);
    if (!room)
        return;
    ssize_t n = recv(s->fd, scratch, room, 0);
    if (n > 0 && s->life == LIFE_OWNED) {
        note_moved(s, THROTTLE_IN, (size_t)n);
        accept_bytes(s, (struct slice){scratch, (size_t)n});
    } else if (n == 0 && s->output == OUTPUT_FAILED) {
        /* The failed write took the error that this read would have reported. */
        end_input(s, INPUT_BROKEN, NULL);
    } else if (n == 0) {
        end_transport(s, s->tls != NULL);
    } else if (n < 0 && errno != EAGAIN && errno != EINTR) {
        const char *error = errno_text();
        end_input(s, INPUT_BROKEN, error);
        fail_output(s, error);
    }
}

static void seal(struct stream *s, struct slice plain)
{
    if (s->output == OUTPUT_OPEN && !tls_layer_seal(s->tls, plain))
        fail_output(s, "TLS failed");
}

static void seal_queue(struct stream *s)
{
    if (s->out.failed)
        fail_output(s, "out of memory");
    if (s->out.len)
        seal(s, buf_slice(&s->out));
    buf_free(&s->out);
    s->out.sensitive = false;
}

static void transmit(struct stream *s)
{
    seal_queue(s);
    if (s->wire.failed || s->output >= OUTPUT_ENDED) {
        if (s->wire.failed)
            fail_output(s, "out of memory");
        buf_free(&s->wire);
    }
    size_t len;
    while (s->wire.len && !s->socket_full && (len = allowance(s, THROTTLE_OUT, s->wire.len))) {
        ssize_t n = send(s->fd, buf_slice(&s->wire).at, len, MSG_NOSIGNAL);
        if (n < 0 && errno != EAGAIN && errno != EINTR) {
            fail_output(s, errno_text());
            return;
        }
        s->socket_full = n < (ssize_t)len;
        if (n > 0) {
            note_moved(s, THROTTLE_OUT, (size_t)n);
            buf_drop(&s->wire, (size_t)n);
        }
    }
    if (s->wire.len)
        return;
    buf_free(&s->wire);
    s->wire.sensitive = false;
    if (s->output == OUTPUT_ENDING) {
        s->output = OUTPUT_ENDED;
        /* When the peer has ended too, the close that follows sends the FIN. */
        if (s->life == LIFE_OWNED || s->input == INPUT_OPEN)
            shutdown(s->fd, SHUT_WR);
    }
}

static void update_interest(struct stream *s)
{
    bool reading = s->input == INPUT_OPEN &&
                   (s->life != LIFE_OWNED ||
                    (s->in.len < STREAM_INPUT_BYTES && allowance(s, THROTTLE_IN, 1) > 0));
    if (watch_want(&s->watch, (short)((reading ? EV_READ : 0) | (s->socket_full ? EV_WRITE : 0))))
        return;
    end_input(s, INPUT_BROKEN, "out of memory");
    fail_output(s, "out of memory");
    schedule(s);
}

static void destroy(void *stream)
{
    struct stream *s = stream;
    struct tls_layer *outer = s->tls ? s->tls->outer : NULL;
    tls_layer_free(s->tls);
    tls_layer_free(outer);
    buf_free(&s->in);
    buf_free(&s->out);
    buf_free(&s->wire);
    free(s);
}

/* Returns the descriptor, which the stream no longer owns. */
static int retire(struct stream *s)
{
    closing_count -= list_linked(&s->closing);
    list_remove(&s->closing);
    watch_want(&s->watch, 0);
    timer_stop(&s->timer);
    stream_set_quota(s, NULL);
    s->life = LIFE_OVER;
    task_cancel(&s->task); /* To the back of the queue, behind whoever still reads the input. */
    task_schedule(s->loop, &s->task, destroy, s);
    return s->fd;
}

static void finish(struct stream *s)
{
    /* A FIN after bytes that were dropped would pass for a clean end. */
    if (s->life == LIFE_CUTTING || queued(s) || s->output == OUTPUT_FAILED)
        setsockopt(s->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(retire(s));
}

static bool kernel_has_unsent(const struct stream *s)
{
    int bytes = 0;
    return ioctl(s->fd, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

static void continue_closing(struct stream *s)
{
    int64_t quiet_ms = clock_ms() - s->active_ms, wait_ms = 0;
    if (queued(s))
        wait_ms = CLOSING_STALL_MS - quiet_ms;
    else if (s->output == OUTPUT_FAILED || quiet_ms >= CLOSING_LINGER_MS)
        wait_ms = 0;
    else if (s->life == LIFE_CUTTING)
        wait_ms = kernel_has_unsent(s) ? CLOSING_POLL_MS : 0;
    else if (s->input == INPUT_OPEN)
        wait_ms = CLOSING_LINGER_MS - quiet_ms;
    if (wait_ms <= 0) {
        finish(s);
        return;
    }
    buf_free(&s->in);
    timer_start(&s->timer, wait_ms);
    update_interest(s);
}

static void call_owner(struct stream *s)
{
    if (!s->callback_due || !s->changed || s->life != LIFE_OWNED)
        return;
    s->callback_due = false;
    s->changed(s->owner);
}

static void service(void *stream)
{
    struct stream *s = stream;
    transmit(s);
    if (s->life != LIFE_OWNED) {
        continue_closing(s);
        return;
    }
    if ((s->owner_awaits_room && queued(s) < STREAM_OUTPUT_BYTES / 2) ||
        (s->owner_awaits_flush && !queued(s))) {
        s->owner_awaits_room &= queued(s) >= STREAM_OUTPUT_BYTES / 2;
        s->owner_awaits_flush &= queued(s) > 0;
        s->callback_due = true;
    }
    call_owner(s);
    if (s->life != LIFE_OWNED)
        return;
    if (!s->in.len)
        buf_free(&s->in);
    update_interest(s);
}

static void socket_ready(void *stream, short ready)
{
    struct stream *s = stream;
    if (ready & EV_WRITE)
        s->socket_full = false;
    if ((ready & EV_READ) && s->input == INPUT_OPEN)
        receive(s);
    schedule(s);
    call_owner(s);
    /* Now rather than in the task, so that the next connection of this turn reuses warm memory. */
    if (!s->in.len && s->life == LIFE_OWNED)
        buf_free(&s->in);
}

static void timer_fired(void *stream)
{
    schedule(stream);
}

struct stream *stream_open(struct loop *loop, int fd)
{
    struct stream *s = calloc(1, sizeof *s);
    if (!s) {
        close(fd);
        return NULL;
    }
    s->loop = loop;
    s->fd = fd;
    s->active_ms = clock_ms();
    watch_init(&s->watch, loop, fd, socket_ready, s);
    timer_init(&s->timer, loop, timer_fired, s);
    schedule(s);
    return s;
}

void stream_set_owner(struct stream *s, loop_callback *changed, void *owner)
{
    s->changed = changed;
    s->owner = owner;
    stream_request_callback(s);
}

void stream_request_callback(struct stream *s)
{
    s->callback_due = true;
    schedule(s);
}

void stream_close(struct stream *s, enum stream_close how)
{
    if (!s)
        return;
    INVARIANT(s->life == LIFE_OWNED);
    /* The rest goes out unpaced, and the sandbox's next request waits until it has been earned. */
    if (s->throttle && how != CLOSE_NOW)
        for (int direction = THROTTLE_IN; direction <= THROTTLE_OUT; direction++)
            throttle_charge(s->throttle, direction, clock_us(), queued(s));
    s->throttle = NULL;
    if (how == CLOSE_NOW) {
        finish(s);
        return;
    }
    if (how == CLOSE_CLEAN)
        stream_end_output(s);
    /* Refused clients that never hang up would otherwise pile up here. */
    if (how == CLOSE_CLEAN && !quota_allows(s->quota, QUOTA_ORIGIN)) {
        transmit(s);
        if (!queued(s)) {
            finish(s);
            return;
        }
    }
    if (closing_count >= CLOSING_MAX_STREAMS)
        finish(CONTAINER_OF(list_first(&closing), struct stream, closing));
    s->life = how == CLOSE_CLEAN ? LIFE_CLOSING : LIFE_CUTTING;
    s->active_ms = clock_ms();
    list_append(&closing, &s->closing);
    closing_count++;
    schedule(s);
}

struct slice stream_input(const struct stream *s)
{
    return buf_slice(&s->in);
}

void stream_consume(struct stream *s, size_t n)
{
    /* Not buf_drop, which would wipe bytes that the caller may still read. */
    INVARIANT(n <= s->in.len);
    s->in.start += n;
    s->in.len -= n;
    if (s->life == LIFE_OWNED)
        schedule(s);
}

enum stream_input stream_input_state(const struct stream *s)
{
    return s->input;
}

void stream_wipe_input(struct stream *s)
{
    s->in.sensitive = true;
}

struct buf *stream_output(struct stream *s)
{
    schedule(s);
    return s->tls || s->output != OUTPUT_OPEN ? &s->out : &s->wire;
}

void stream_write(struct stream *s, struct slice bytes)
{
    if (s->output != OUTPUT_OPEN)
        return;
    struct buf *queue = stream_output(s);
    if (s->tls && s->out.len + bytes.len >= TLS_RECORD_BYTES) {
        /* Whole records are sealed from where they lie; only the partial ones are copied. */
        size_t to_fill_record =
            s->out.len ? TLS_RECORD_BYTES - LESSER(s->out.len, TLS_RECORD_BYTES) : 0;
        buf_add(queue, slice_first(bytes, to_fill_record));
        bytes = slice_after(bytes, to_fill_record);
        if (!s->wire.block)
            buf_reserve(&s->wire, STREAM_OUTPUT_BYTES + 2 * TLS_RECORD_BYTES);
        seal_queue(s);
        size_t whole = bytes.len - bytes.len % TLS_RECORD_BYTES;
        seal(s, slice_first(bytes, whole));
        bytes = slice_after(bytes, whole);
    }
    buf_add(queue, bytes);
}

void stream_end_output(struct stream *s)
{
    seal_queue(s);
    if (s->output != OUTPUT_OPEN)
        return;
    for (struct tls_layer *layer = s->tls; layer; layer = layer->outer)
        tls_layer_close_notify(layer);
    s->output = OUTPUT_ENDING;
    schedule(s);
}

bool stream_congested(struct stream *s)
{
    /* The socket usually has room, and a writer that is stopped must copy what it was holding. */
    if (queued(s) >= STREAM_OUTPUT_BYTES && !s->socket_full)
        transmit(s);
    bool congested = queued(s) >= STREAM_OUTPUT_BYTES;
    s->owner_awaits_room |= congested;
    return congested;
}

bool stream_flushed(struct stream *s)
{
    s->owner_awaits_flush |= queued(s) > 0;
    return queued(s) == 0;
}

bool stream_write_failed(const struct stream *s)
{
    return s->output == OUTPUT_FAILED;
}

void stream_start_tls(struct stream *s, SSL *tls)
{
    INVARIANT(!s->tls || !s->tls->outer);
    seal_queue(s);
    schedule(s);
    AUTO_BUF struct buf records = s->in;
    enum stream_input before = s->input;
    s->in = (struct buf){.sensitive = records.sensitive};
    s->input = INPUT_OPEN;
    struct tls_layer *layer = tls_layer_new(tls, s->tls, &s->wire);
    if (!layer) {
        end_input(s, INPUT_BROKEN, "out of memory");
        fail_output(s, NULL);
        return;
    }
    s->tls = layer;
    open_records(s, layer, buf_slice(&records));
    if (before != INPUT_OPEN)
        end_transport(s, true);
}

bool stream_handshaking(const struct stream *s)
{
    return s->tls && s->tls->state == TLS_HANDSHAKING && s->input == INPUT_OPEN;
}

SSL *stream_tls(const struct stream *s)
{
    return s->tls ? s->tls->ssl : NULL;
}

const char *stream_error(const struct stream *s)
{
    return s->error ? s->error : "";
}

int stream_fd(const struct stream *s)
{
    return s->fd;
}

struct loop *stream_loop(const struct stream *s)
{
    return s->loop;
}

int64_t stream_active_ms(const struct stream *s)
{
    return s->active_ms;
}

void stream_set_throttle(struct stream *s, struct throttle *throttle)
{
    s->throttle = throttle && throttle->bytes_per_second ? throttle : NULL;
}

void stream_set_quota(struct stream *s, struct quota *quota)
{
    quota_charge(quota, 1);
    quota_give_back(s->quota, 1);
    s->quota = quota;
}

struct quota *stream_quota(const struct stream *s)
{
    return s->quota;
}

bool stream_is_bare(const struct stream *s)
{
    return !s->tls && !s->throttle && !s->in.len && !queued(s) && s->input == INPUT_OPEN &&
           s->output == OUTPUT_OPEN;
}

int stream_unwrap(struct stream *s)
{
    return stream_is_bare(s) ? retire(s) : -1;
}

size_t stream_closing_count(void)
{
    size_t sending = 0;
    LIST_EACH (link, &closing)
        sending += queued(CONTAINER_OF(link, struct stream, closing)) > 0;
    return sending;
}

void stream_drop_closing(void)
{
    while (!list_empty(&closing)) {
        struct stream *s = CONTAINER_OF(list_first(&closing), struct stream, closing);
        transmit(s);
        finish(s);
    }
}
