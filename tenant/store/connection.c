#include "tenant/store/connection.h"

#include "base/clock.h"
#include "base/net.h"
#include "base/stream.h"
#include "tenant/store/diagnosis.h"

#include <errno.h>
#include <hiredis/hiredis.h>
#include <inttypes.h>
#include <unistd.h>

enum phase {
    PHASE_BACKOFF,    /* No connection and no commands; `timer` starts the next attempt. */
    PHASE_RESOLVING,  /* From here on commands are taken, and `timer` is a deadline. */
    PHASE_CONNECTING, /* `fd` and `connected` are in use. */
    PHASE_LOGGING_IN, /* `stream` and `reader` exist. Commands still wait in `unsent`. */
    PHASE_READY,
};

struct store_connection {
    struct loop *loop;
    struct resolver *resolver;
    struct host host;
    uint16_t port;
    unsigned database;
    struct buf user, password;
    store_connection_handler *handler;
    void *owner;

    enum phase phase;
    struct task start;
    struct timer timer;
    int64_t retry_ms, ready_since_ms, deadline_ms;
    size_t failures; /* Picks the next of the host's addresses. */
    struct lookup lookup;
    int fd;
    struct watch connected;
    struct stream *stream;
    redisReader *reader;
    unsigned logins_due;

    struct buf unsent;
    struct link commands;
    size_t command_count;
};

void store_words_add(struct store_words *words, struct slice word)
{
    buf_add_byte(&words->encoded, '$');
    buf_add_decimal(&words->encoded, word.len);
    buf_add(&words->encoded, SLICE("\r\n"));
    buf_add(&words->encoded, word);
    buf_add(&words->encoded, SLICE("\r\n"));
    words->count++;
}

void store_words_add_number(struct store_words *words, int64_t number)
{
    char text[sizeof "-9223372036854775808"];
    snprintf(text, sizeof text, "%" PRId64, number);
    store_words_add(words, slice_of(text));
}

void store_words_free(struct store_words *words)
{
    buf_free(&words->encoded);
    words->count = 0;
}

static void write_command(struct buf *out, const struct store_words *first,
                          const struct store_words *rest)
{
    buf_add_byte(out, '*');
    buf_add_decimal(out, first->count + (rest ? rest->count : 0));
    buf_add(out, SLICE("\r\n"));
    buf_add(out, buf_slice(&first->encoded));
    if (rest)
        buf_add(out, buf_slice(&rest->encoded));
    out->failed |= first->encoded.failed;
}

bool store_reply_is_error(const struct redisReply *reply, const char *code)
{
    struct slice text = {reply->str, reply->len};
    return reply->type == REDIS_REPLY_ERROR &&
           slice_equal(slice_take_item(&text, ' '), slice_of(code));
}

static void start_deadline(struct store_connection *conn)
{
    conn->deadline_ms = clock_ms() + STORE_TIMEOUT_MS;
    timer_start(&conn->timer, STORE_TIMEOUT_MS);
}

int64_t store_connection_deadline_ms(const struct store_connection *conn)
{
    bool idle = conn->phase == PHASE_READY && !conn->command_count;
    return idle ? clock_ms() + STORE_TIMEOUT_MS : conn->deadline_ms;
}

bool store_connection_local_endpoint(const struct store_connection *conn, struct endpoint *local)
{
    return conn->phase == PHASE_READY && net_local_endpoint(stream_fd(conn->stream), local);
}

static void disconnect(struct store_connection *conn)
{
    conn->phase = PHASE_BACKOFF;
    task_cancel(&conn->start);
    timer_stop(&conn->timer);
    lookup_cancel(&conn->lookup);
    watch_want(&conn->connected, 0);
    close_descriptor(&conn->fd);
    if (conn->stream)
        stream_close(conn->stream, CLOSE_NOW);
    conn->stream = NULL;
    if (conn->reader)
        redisReaderFree(conn->reader);
    conn->reader = NULL;
    buf_free(&conn->unsent);
    conn->command_count = 0;
    for (struct link *at; (at = list_pop(&conn->commands));) {
        struct store_command *command = CONTAINER_OF(at, struct store_command, link);
        command->done(command, NULL);
    }
}

static void begin_attempt(struct store_connection *conn);

static void fail(struct store_connection *conn, const char *error)
{
    /* A store may close a connection that is idle, which is no outage. */
    bool was_idle = conn->phase == PHASE_READY && !conn->command_count &&
                    clock_ms() - conn->ready_since_ms >= STORE_LAST_RETRY_MS;
    disconnect(conn);
    if (was_idle) {
        begin_attempt(conn);
        return;
    }
    conn->failures++;
    timer_start(&conn->timer, conn->retry_ms);
    conn->retry_ms = LESSER(2 * conn->retry_ms, STORE_LAST_RETRY_MS);
    conn->handler(conn->owner, error);
}

static void fail_with_error(struct store_connection *conn, const redisReply *reply)
{
    char error[STORE_ERROR_BYTES];
    store_describe_error((struct slice){reply->str, reply->len}, conn->phase == PHASE_LOGGING_IN,
                         error);
    fail(conn, error);
}

static void become_ready(struct store_connection *conn)
{
    conn->phase = PHASE_READY;
    conn->ready_since_ms = clock_ms();
    if (!conn->command_count)
        timer_stop(&conn->timer);
    stream_write(conn->stream, buf_slice(&conn->unsent));
    buf_free(&conn->unsent);
    conn->handler(conn->owner, NULL);
}

static void take_reply(struct store_connection *conn, const redisReply *reply)
{
    bool is_error = reply->type == REDIS_REPLY_ERROR;
    if (conn->phase == PHASE_LOGGING_IN) {
        if (is_error)
            fail_with_error(conn, reply);
        else if (--conn->logins_due == 0)
            become_ready(conn);
        return;
    }
    if (!conn->command_count) {
        fail(conn, "it sent what was not asked for");
        return;
    }
    struct store_command *command =
        CONTAINER_OF(list_first(&conn->commands), struct store_command, link);
    if (is_error && !command->optional && !store_reply_is_error(reply, "NOSCRIPT")) {
        /* After a failover, the name leads to the new primary only on a new connection. */
        fail_with_error(conn, reply);
    } else {
        list_remove(&command->link);
        if (!command->optional)
            conn->retry_ms = STORE_FIRST_RETRY_MS;
        if (--conn->command_count)
            start_deadline(conn);
        else
            timer_stop(&conn->timer);
        command->done(command, reply);
    }
}

static void on_stream(void *owner)
{
    struct store_connection *conn = owner;
    struct slice input = stream_input(conn->stream);
    bool parsed = !input.len || redisReaderFeed(conn->reader, input.at, input.len) == REDIS_OK;
    stream_consume(conn->stream, input.len);
    void *reply;
    while (parsed && (parsed = redisReaderGetReply(conn->reader, &reply) == REDIS_OK) && reply) {
        take_reply(conn, reply);
        freeReplyObject(reply);
        if (!conn->stream)
            return;
    }
    if (!parsed)
        fail(conn, "it does not speak the Redis protocol");
    else if (stream_input_state(conn->stream) != INPUT_OPEN || stream_write_failed(conn->stream))
        fail(conn, "the connection was lost");
}

static void send_login(struct store_connection *conn, struct store_words *words)
{
    struct buf *output = stream_output(conn->stream);
    output->sensitive |= words->encoded.sensitive;
    write_command(output, words, NULL);
    store_words_free(words);
    conn->logins_due++;
}

static void log_in(struct store_connection *conn)
{
    struct store_words words = {.encoded.sensitive = true};
    conn->phase = PHASE_LOGGING_IN;
    conn->logins_due = 0;
    if (conn->user.len || conn->password.len) {
        store_words_add(&words, SLICE("AUTH"));
        if (conn->user.len)
            store_words_add(&words, buf_slice(&conn->user));
        store_words_add(&words, buf_slice(&conn->password));
        send_login(conn, &words);
    }
    if (conn->database) {
        store_words_add(&words, SLICE("SELECT"));
        store_words_add_number(&words, conn->database);
        send_login(conn, &words);
    }
    store_words_add(&words, SLICE("PING"));
    send_login(conn, &words);
}

static void on_connected(void *owner, UNUSED short ready)
{
    struct store_connection *conn = owner;
    int error = net_error(conn->fd);
    if (error) {
        fail(conn, strerror(error));
        return;
    }
    watch_want(&conn->connected, 0);
    conn->stream = stream_open(conn->loop, conn->fd);
    conn->fd = -1;
    conn->reader = redisReaderCreate();
    if (!conn->stream || !conn->reader) {
        fail(conn, strerror(ENOMEM));
        return;
    }
    stream_set_owner(conn->stream, on_stream, conn);
    log_in(conn);
}

static void on_resolved(void *owner)
{
    struct store_connection *conn = owner;
    if (conn->lookup.fault != FAULT_NONE) {
        fail(conn, conn->lookup.reason);
        return;
    }
    conn->phase = PHASE_CONNECTING;
    conn->fd = net_connect(&(struct endpoint){
        conn->lookup.addresses[conn->failures % conn->lookup.count], conn->port});
    if (conn->fd >= 0)
        watch_init(&conn->connected, conn->loop, conn->fd, on_connected, conn);
    if (conn->fd < 0 || !watch_want(&conn->connected, EV_WRITE))
        fail(conn, strerror(errno));
}

static void resolve(void *owner)
{
    struct store_connection *conn = owner;
    start_deadline(conn);
    if (resolver_search(conn->resolver, &conn->lookup, &conn->host, on_resolved, conn))
        on_resolved(conn);
}

static void begin_attempt(struct store_connection *conn)
{
    conn->phase = PHASE_RESOLVING;
    conn->deadline_ms = clock_ms() + STORE_TIMEOUT_MS;
    task_schedule(conn->loop, &conn->start, resolve, conn);
}

static void on_timer(void *owner)
{
    struct store_connection *conn = owner;
    if (conn->phase == PHASE_BACKOFF)
        begin_attempt(conn);
    else
        fail(conn, "it did not answer in time");
}

struct store_connection *store_connection_new(const struct store_access *access,
                                              store_connection_handler *handler, void *owner)
{
    const struct store_spec *spec = access->spec;
    struct store_connection *conn = calloc(1, sizeof *conn);
    if (!conn)
        return NULL;
    *conn = (struct store_connection){access->loop,       access->resolver,
                                      spec->host,         spec->port,
                                      spec->database,     .password.sensitive = true,
                                      .handler = handler, .owner = owner,
                                      .fd = -1,           .retry_ms = STORE_FIRST_RETRY_MS};
    timer_init(&conn->timer, conn->loop, on_timer, conn);
    buf_add_text(&conn->user, spec->user);
    if (!store_connection_keep(conn, access)) {
        store_connection_free(conn);
        return NULL;
    }
    begin_attempt(conn);
    return conn;
}

bool store_connection_keep(struct store_connection *conn, const struct store_access *access)
{
    const struct store_spec *spec = access->spec;
    if (!spec || !slice_equal(host_slice(&spec->host), host_slice(&conn->host)) ||
        spec->port != conn->port || spec->database != conn->database ||
        !slice_equal(slice_of(spec->user), buf_slice(&conn->user)))
        return false;
    buf_free(&conn->password);
    buf_add(&conn->password, access->password);
    return !conn->password.failed;
}

void store_connection_free(struct store_connection *conn)
{
    if (!conn)
        return;
    disconnect(conn);
    buf_free(&conn->user);
    buf_free(&conn->password);
    free(conn);
}

bool store_connection_send(struct store_connection *conn, struct store_command *command,
                           const struct store_words *first, const struct store_words *rest)
{
    if (conn->phase == PHASE_BACKOFF || conn->command_count == STORE_MAX_COMMANDS ||
        first->encoded.failed || (rest && rest->encoded.failed))
        return false;
    bool ready = conn->phase == PHASE_READY;
    write_command(ready ? stream_output(conn->stream) : &conn->unsent, first, rest);
    list_append(&conn->commands, &command->link);
    if (conn->command_count++ == 0 && ready)
        start_deadline(conn);
    return true;
}
