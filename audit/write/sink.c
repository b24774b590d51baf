/* The thread works in turns: note what is asked of it, read what the logs have sent, write it, and
 * answer. So a flush is complete at the end of the first turn that began after it was asked for. */
#include "audit/write/sink.h"

#include "audit/write/health.h"
#include "audit/write/output.h"
#include "base/encoding.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    SOCKET_BYTES = MIB,
    TURN_BYTES = 4 * SOCKET_BYTES, /* More than the socket can hold: the kernel doubles its size. */
    KEPT_BYTES = 256 * KIB,
    LAST_TURN_WAIT_MS = AUDIT_FLUSH_MS * 3 / 4, /* Within the time that closing waits. */
};

struct audit_sink {
    struct audit_port port;
    int socket_fd, wake;
    struct health_page *health;
    struct audit_observer observer;
    pthread_t thread;

    pthread_mutex_t lock; /* Over this group. */
    pthread_cond_t answered;
    struct audit_file next_file; /* Its fd is -1 unless a reopening waits. */
    uint64_t flushes_asked, flushes_done;
    bool all_written, stopping;
    struct chain_key key;
    int64_t sync_ms;
    void (*tap)(void *owner, struct slice lines);
    void *tap_owner;

    char *_Atomic run_id; /* Set once. */
    _Atomic bool close_expected;

    struct audit_output output; /* This group is the thread's own. */
    struct buf held;
    int64_t waiting_since_ms; /* Of the last line held; or 0. */
    bool failing;
    bool drained; /* The last events have been received. */
};

static void show_progress(struct audit_sink *sink)
{
    if (!sink->failing)
        health_set(sink->health, clock_ms());
}

static void observe(struct audit_sink *sink, struct slice lines)
{
    pthread_mutex_lock(&sink->lock);
    if (sink->tap)
        sink->tap(sink->tap_owner, lines);
    pthread_mutex_unlock(&sink->lock);
    while (sink->observer.see && lines.len) {
        show_progress(sink);
        sink->observer.see(sink->observer.owner, slice_take_item(&lines, '\n'));
    }
}

static bool has_room(const struct audit_sink *sink)
{
    return sink->held.len < AUDIT_HELD_BYTES && !sink->held.failed;
}

static void receive(struct audit_sink *sink)
{
    for (size_t taken = 0; taken < TURN_BYTES && has_room(sink);) {
        /* Room first: a packet that has been read cannot be put back. */
        char *room = buf_reserve(&sink->held, AUDIT_LINE_BYTES);
        ssize_t n = room ? recv(sink->socket_fd, room, AUDIT_LINE_BYTES, MSG_DONTWAIT) : -1;
        if (n <= 0)
            return;
        taken += n;
        /* No log sends anything else; a sender that did could splice another's line. */
        if (room[n - 1] != '\n')
            continue;
        buf_commit(&sink->held, n);
        observe(sink, (struct slice){room, n});
    }
}

static void set_failing(struct audit_sink *sink, int error)
{
    if (error)
        health_set(sink->health, HEALTH_FAILING);
    if (error && !sink->failing)
        say("cannot write the audit record to %s: %s; events are held until it can be written",
            sink->output.file.name, strerror(error));
    if (!error && sink->failing)
        say("the audit record is being written to %s again", sink->output.file.name);
    sink->failing = error != 0;
}

/* The length of the last line held, if it may be the record's last and may wait longer; else 0. */
static size_t waiting_bytes(struct audit_sink *sink)
{
    struct slice held = buf_slice(&sink->held);
    int64_t since_ms = sink->waiting_since_ms;
    sink->waiting_since_ms = 0;
    if (!held.len || sink->output.batch.text.len || (!sink->run_id && !sink->close_expected))
        return 0;
    const char *newline = memrchr(held.at, '\n', held.len - 1);
    struct slice last = slice_after(held, newline ? (size_t)(newline - held.at) + 1 : 0);
    if (!sink->close_expected &&
        slice_find(last, SLICE("\"type\":\"lifecycle\",\"event\":\"exit\"")) == last.len)
        return 0;
    if (!since_ms || last.len < held.len)
        since_ms = clock_ms();
    if (clock_ms() - since_ms >= AUDIT_LAST_LINE_WAIT_MS)
        return 0;
    sink->waiting_since_ms = since_ms;
    return last.len;
}

static void hold_closing_event(struct audit_sink *sink)
{
    char stamp[RFC3339_BYTES];
    rfc3339_format(clock_wall_ms(), stamp);
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "{\"v\":1,\"ts\":\"%.*s\",\"sandbox\":", (int)sizeof stamp, stamp);
    json_quote(&line, slice_of(sink->run_id));
    buf_add_text(&line, ",\"type\":\"lifecycle\",\"event\":\"record_closed\"}\n");
    if (!line.failed)
        buf_add(&sink->held, buf_slice(&line));
}

/* Leaves the last `kept` bytes. Gives up for this turn on a pipe that takes nothing for a while. */
static void write_held(struct audit_sink *sink, size_t kept, bool last_turn)
{
    struct audit_output *output = &sink->output;
    while (sink->held.len > kept) {
        int error = audit_output_write(output, &sink->held, sink->held.len - kept,
                                       last_turn && sink->drained);
        if (error == EAGAIN) {
            struct pollfd room = {.fd = output->file.fd, .events = POLLOUT};
            if (poll(&room, 1, last_turn ? LAST_TURN_WAIT_MS : AUDIT_RETRY_MS) <= 0)
                return;
        } else if (error) {
            set_failing(sink, error);
            return;
        } else {
            show_progress(sink);
        }
    }
    int error = last_turn || !audit_output_sync_wait(output) ? audit_output_sync(output) : 0;
    if (!error)
        health_set(sink->health, clock_ms());
    set_failing(sink, error);
    if (!kept && (sink->held.failed || sink->held.capacity > KEPT_BYTES))
        buf_free(&sink->held);
}

static void write_last(struct audit_sink *sink)
{
    sink->drained = true;
    write_held(sink, 0, true);
    if (!sink->held.len && sink->output.chain.lines && !sink->output.closed) {
        hold_closing_event(sink);
        write_held(sink, 0, true);
    }
}

static void wait_for_work(struct audit_sink *sink)
{
    struct pollfd sources[] = {{.fd = sink->wake, .events = POLLIN},
                               {.fd = has_room(sink) ? sink->socket_fd : -1, .events = POLLIN}};
    eventfd_t ignored;
    int64_t wait_ms = audit_output_sync_wait(&sink->output);
    wait_ms =
        sink->held.len || sink->failing ? AUDIT_RETRY_MS : LESSER(wait_ms, HEALTH_HEARTBEAT_MS);
    if (poll(sources, COUNT_OF(sources), (int)wait_ms) > 0 && sources[0].revents)
        eventfd_read(sink->wake, &ignored);
}

static void take_settings(struct audit_sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    if (sink->output.key.pair != sink->key.pair) {
        chain_key_release(&sink->output.key);
        sink->output.key = chain_key_hold(&sink->key);
    }
    sink->output.sync_ms = sink->sync_ms;
    pthread_mutex_unlock(&sink->lock);
}

static void take_next_file(struct audit_sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    struct audit_file next_file = sink->next_file;
    sink->next_file = AUDIT_FILE_CLOSED;
    pthread_mutex_unlock(&sink->lock);
    if (next_file.fd >= 0)
        audit_output_replace(&sink->output, &next_file);
}

static void *sink_main(void *owner)
{
    struct audit_sink *sink = owner;
    for (bool stopping = false; !stopping;) {
        wait_for_work(sink);
        if (!sink->held.len)
            show_progress(sink);

        pthread_mutex_lock(&sink->lock);
        uint64_t flushes = sink->flushes_asked;
        stopping = sink->stopping;
        bool may_wait = flushes == sink->flushes_done;
        pthread_mutex_unlock(&sink->lock);

        if (!has_room(sink)) {
            take_next_file(sink);
            write_held(sink, 0, stopping);
        }
        receive(sink);
        /* After receiving, so that a file or a key applies to every event sent after it was set. */
        take_next_file(sink);
        take_settings(sink);
        if (stopping)
            write_last(sink);
        else
            write_held(sink, may_wait ? waiting_bytes(sink) : 0, false);

        pthread_mutex_lock(&sink->lock);
        sink->flushes_done = flushes;
        sink->all_written = sink->held.len == 0 && !sink->failing;
        pthread_cond_broadcast(&sink->answered);
        pthread_mutex_unlock(&sink->lock);
    }
    return NULL;
}

static void sink_free(struct audit_sink *sink)
{
    audit_output_close(&sink->output);
    chain_key_release(&sink->key);
    free(sink->run_id);
    audit_file_close(&sink->next_file);
    close_descriptor(&sink->port.socket);
    close_descriptor(&sink->port.health);
    close_descriptor(&sink->socket_fd);
    close_descriptor(&sink->wake);
    if (sink->health != MAP_FAILED)
        munmap(sink->health, sizeof *sink->health);
    pthread_cond_destroy(&sink->answered);
    pthread_mutex_destroy(&sink->lock);
    buf_free(&sink->held);
    free(sink);
}

static bool open_port(struct audit_sink *sink)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    sink->socket_fd = ends[0];
    sink->port.socket = ends[1];
    setsockopt(sink->port.socket, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int));

    sink->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int page = sink->port.health = memfd_create("yett-audit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (sink->wake < 0 || page < 0 || ftruncate(page, sizeof *sink->health) < 0)
        return false;
    sink->health = mmap(NULL, sizeof *sink->health, PROT_READ | PROT_WRITE, MAP_SHARED, page, 0);
    /* Sealed, so that no holder can shrink the page under the sink. */
    return sink->health != MAP_FAILED &&
           fcntl(page, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
}

/* With every signal blocked, a closed pipe or a file size limit is an error like any other. */
static bool start_thread(struct audit_sink *sink)
{
    show_progress(sink);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&sink->thread, NULL, sink_main, sink);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return error == 0;
}

struct audit_sink *audit_sink_open(const char *path, struct audit_observer observer,
                                   struct problem *problem)
{
    struct audit_sink *sink = must_calloc(1, sizeof *sink);
    sink->port.socket = sink->port.health = sink->socket_fd = sink->wake = -1;
    sink->output.file = sink->next_file = AUDIT_FILE_CLOSED;
    chain_start(&sink->output.chain);
    sink->health = MAP_FAILED;
    sink->observer = observer;
    pthread_mutex_init(&sink->lock, NULL);
    pthread_cond_init(&sink->answered, NULL);

    if (audit_file_open(&sink->output.file, path, problem)) {
        if (open_port(sink) && start_thread(sink))
            return sink;
        problem_errno(problem, "cannot start the audit writer");
    }
    sink_free(sink);
    return NULL;
}

struct audit_port audit_sink_port(const struct audit_sink *sink)
{
    return sink->port;
}

bool audit_sink_healthy(const struct audit_sink *sink)
{
    return health_good(sink->health);
}

void audit_sink_configure(struct audit_sink *sink, const struct chain_key *key, int64_t sync_ms)
{
    pthread_mutex_lock(&sink->lock);
    chain_key_release(&sink->key);
    sink->key = chain_key_hold(key);
    sink->sync_ms = sync_ms;
    pthread_mutex_unlock(&sink->lock);
}

void audit_sink_set_run(struct audit_sink *sink, const char *id)
{
    sink->run_id = must_have(strdup(id));
}

void audit_sink_expect_close(struct audit_sink *sink)
{
    sink->close_expected = true;
}

void audit_sink_set_tap(struct audit_sink *sink, void (*tap)(void *owner, struct slice lines),
                        void *owner)
{
    pthread_mutex_lock(&sink->lock);
    sink->tap = tap;
    sink->tap_owner = owner;
    pthread_mutex_unlock(&sink->lock);
}

bool audit_sink_reopen(struct audit_sink *sink, const char *path, struct problem *problem)
{
    struct audit_file file;
    if (!audit_file_open(&file, path, problem))
        return false;
    pthread_mutex_lock(&sink->lock);
    audit_file_close(&sink->next_file);
    sink->next_file = file;
    pthread_mutex_unlock(&sink->lock);
    eventfd_write(sink->wake, 1);
    return true;
}

enum flush_outcome { FLUSH_WRITTEN, FLUSH_FAILED, FLUSH_STUCK };

static enum flush_outcome flush(struct audit_sink *sink, bool then_stop)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += AUDIT_FLUSH_MS / 1000;

    pthread_mutex_lock(&sink->lock);
    uint64_t asked = ++sink->flushes_asked;
    sink->stopping = then_stop;
    eventfd_write(sink->wake, 1);
    while (sink->flushes_done < asked &&
           pthread_cond_clockwait(&sink->answered, &sink->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    enum flush_outcome outcome = sink->flushes_done < asked ? FLUSH_STUCK
                                 : sink->all_written        ? FLUSH_WRITTEN
                                                            : FLUSH_FAILED;
    pthread_mutex_unlock(&sink->lock);
    return outcome;
}

bool audit_sink_flush(struct audit_sink *sink)
{
    return flush(sink, false) == FLUSH_WRITTEN;
}

bool audit_sink_close(struct audit_sink *sink)
{
    if (!sink)
        return true;
    enum flush_outcome outcome = flush(sink, true);
    if (outcome == FLUSH_STUCK) {
        /* It may never return from its write, so it is neither joined nor freed. */
        audit_sink_set_tap(sink, NULL, NULL);
        pthread_detach(sink->thread);
        if (sink->observer.outlived)
            sink->observer.outlived(sink->observer.owner);
        say("the audit record takes no more, so its last events are lost");
        return false;
    }
    pthread_join(sink->thread, NULL);
    if (outcome == FLUSH_FAILED)
        say("the last events could not be written to %s, and are lost", sink->output.file.name);
    sink_free(sink);
    return outcome == FLUSH_WRITTEN;
}
