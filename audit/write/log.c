/* Finished lines wait in a queue, and leave in packets of whole lines. The socket keeps packets
 * apart, so the lines of several logs never mingle. */
#include "audit/write/log_state.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { BATCH_BYTES = 56 * KIB, KEPT_QUEUE_BYTES = 256 * KIB };

static struct slice next_packet(const struct buf *queue)
{
    struct slice packet = slice_first(buf_slice(queue), AUDIT_LINE_BYTES);
    INVARIANT(packet.at);
    const char *last_newline = memrchr(packet.at, '\n', packet.len);
    INVARIANT(last_newline);
    return slice_first(packet, last_newline - packet.at + 1);
}

static void send_packets(struct audit_log *log)
{
    while (log->queue.len && !log->sink_gone) {
        struct slice packet = next_packet(&log->queue);
        if (send(log->socket, packet.at, packet.len, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) {
            buf_drop(&log->queue, packet.len);
            log->stalled_since_ms = 0;
        } else if (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM) {
            if (!log->stalled_since_ms)
                log->stalled_since_ms = clock_ms();
            return;
        } else if (errno != EINTR) {
            log->sink_gone = true;
        }
    }
    if (log->sink_gone || log->queue.failed || log->queue.capacity > KEPT_QUEUE_BYTES)
        buf_free(&log->queue);
}

/* Ends `line` and queues it. */
static void enqueue(struct audit_log *log, struct buf *line, uint64_t events)
{
    buf_add(line, SLICE("}\n"));
    if (line->failed || log->queue.len + line->len > AUDIT_BACKLOG_BYTES ||
        !buf_reserve(&log->queue, line->len))
        log->lost += events;
    else
        buf_add(&log->queue, buf_slice(line));
    if (line->failed)
        buf_free(line);
}

static void send_queue(struct audit_log *log)
{
    send_packets(log);
    if (log->lost && !log->queue.len) {
        uint64_t lost = log->lost;
        log->lost = 0;
        audit_begin(log, "lifecycle", "");
        audit_string(log, "event", "events_lost");
        audit_number(log, "lost", (int64_t)lost);
        enqueue(log, &log->line, lost);
        send_packets(log);
    }
    if (log->loop && !watch_want(&log->writable, log->queue.len ? EV_WRITE : 0))
        timer_start(&log->batch_timer, AUDIT_BATCH_MS);
}

static void on_batch_due(void *owner)
{
    send_queue(owner);
}

static void on_writable(void *owner, UNUSED short ready)
{
    send_queue(owner);
}

static void enqueue_merge(void *owner, struct merge *merge)
{
    buf_add(&merge->line, SLICE(",\"count\":"));
    buf_add_decimal(&merge->line, merge->count);
    if (merge->mixed)
        buf_add(&merge->line, SLICE(",\"mixed\":true"));
    enqueue(owner, &merge->line, merge->count);
}

bool audit_log_flush(struct audit_log *log)
{
    log->flushed_ms = clock_ms();
    floods_flush(&log->floods, log->flushed_ms, enqueue_merge, log);
    send_queue(log);
    return !log->queue.len && !log->sink_gone;
}

static void on_flood_period(void *owner)
{
    struct audit_log *log = owner;
    audit_log_flush(log);
    if (!list_empty(&log->floods.all))
        timer_start(&log->flood_timer, FLOOD_PERIOD_MS);
}

/* What the timer does, for a log that has none. */
static void flush_if_due(struct audit_log *log)
{
    if (clock_ms() - log->flushed_ms >= FLOOD_PERIOD_MS)
        audit_log_flush(log);
}

bool audit_begin_mergeable(struct audit_log *log, const char *type, const char *sandbox,
                           enum verdict verdict, struct slice key)
{
    if (!log->loop)
        flush_if_due(log);
    else if (!timer_running(&log->flood_timer))
        timer_start(&log->flood_timer, FLOOD_PERIOD_MS);

    struct merge *merge = NULL;
    enum flood_outcome outcome =
        floods_admit(&log->floods, type, sandbox ? sandbox : "", verdict, key, &merge);
    if (outcome == FLOOD_COUNTED)
        return false;
    audit_begin(log, type, sandbox);
    log->merge = merge;
    log->charged = true;
    if (outcome == FLOOD_NEW_SHORT_MERGE)
        log->text_bytes = FLOOD_SHORT_TEXT_BYTES;
    return true;
}

void audit_end(struct audit_log *log)
{
    if (log->truncated)
        buf_add(&log->line, SLICE(",\"truncated\":true"));
    if (log->charged)
        floods_charge(&log->floods, log->line.len);
    if (log->merge) {
        log->merge->line = log->line;
        log->line = (struct buf){0};
        return;
    }
    enqueue(log, &log->line, 1);
    if (!log->loop) {
        send_queue(log);
        flush_if_due(log);
    } else if (log->queue.len >= BATCH_BYTES && !log->stalled_since_ms) {
        send_queue(log);
    } else if (!timer_running(&log->batch_timer)) {
        timer_start(&log->batch_timer, AUDIT_BATCH_MS);
    }
}

bool audit_healthy(const struct audit_log *log)
{
    if (log->sink_gone || log->queue.len >= AUDIT_BACKLOG_BYTES / 2)
        return false;
    if (log->stalled_since_ms && clock_ms() - log->stalled_since_ms >= AUDIT_STALL_MS)
        return false;
    return !log->health || health_good(log->health);
}

struct audit_log *audit_log_open(struct loop *loop, struct audit_port port)
{
    struct audit_log *log = calloc(1, sizeof *log);
    if (!log)
        return NULL;
    if (port.health >= 0) {
        log->health = mmap(NULL, sizeof *log->health, PROT_READ, MAP_SHARED, port.health, 0);
        if (log->health == MAP_FAILED) {
            free(log);
            return NULL;
        }
    }
    log->socket = port.socket;
    log->stamp_ms = INT64_MIN;
    log->loop = loop;
    if (loop) {
        timer_init(&log->batch_timer, loop, on_batch_due, log);
        timer_init(&log->flood_timer, loop, on_flood_period, log);
        watch_init(&log->writable, loop, port.socket, on_writable, log);
    }
    return log;
}

void audit_log_close(struct audit_log *log)
{
    if (!log)
        return;
    int64_t deadline_ms = clock_ms() + AUDIT_STALL_MS;
    while (!audit_log_flush(log) && !log->sink_gone && clock_ms() < deadline_ms)
        poll(&(struct pollfd){.fd = log->socket, .events = POLLOUT}, 1, AUDIT_BATCH_MS);

    timer_stop(&log->batch_timer);
    timer_stop(&log->flood_timer);
    watch_want(&log->writable, 0);
    if (log->health)
        munmap(log->health, sizeof *log->health);
    floods_free(&log->floods);
    buf_free(&log->queue);
    buf_free(&log->line);
    free(log);
}
