#include "tenant/store/connection.h"

#include "base/clock.h"
#include "base/net.h"
#include "base/stream.h"

#include <errno.h>
#include <hiredis/hiredis.h>
#include <inttypes.h>
#include <unistd.h>

enum { ERROR_CODE_BYTES = 24 };

enum phase {
    PHASE_RESTING,    /* No connection and no commands; `timer` starts the next attempt. */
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
    int64_t retry_ms, ready_since_ms;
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

/* The rest of an error may quote the command, and so the password. */
static struct slice error_code(const redisReply *reply)
{
    struct slice text = {reply->str, reply->len};
    return slice_first(slice_take_item(&text, ' '), ERROR_CODE_BYTES);
}

bool store_reply_is_error(const struct redisReply *reply, const char *code)
{
    return reply->type == REDIS_REPLY_ERROR && slice_equal(error_code(reply), slice_of(code));
}

static void disconnect(struct store_connection *link)
{
    link->phase = PHASE_RESTING;
    task_cancel(&link->start);
    timer_stop(&link->timer);
    lookup_cancel(&link->lookup);
    watch_want(&link->connected, 0);
    close_descriptor(&link->fd);
    if (link->stream)
        stream_close(link->stream, CLOSE_NOW);
    link->stream = NULL;
    if (link->reader)
        redisReaderFree(link->reader);
    link->reader = NULL;
    buf_free(&link->unsent);
    link->command_count = 0;
    for (struct link *at; (at = list_pop(&link->commands));) {
        struct store_command *command = CONTAINER_OF(at, struct store_command, link);
        command->done(command, NULL);
    }
}

static void begin_attempt(struct store_connection *link);

static void fail(struct store_connection *link, const char *trouble)
{
    /* A store may close a connection that is idle, which is no outage. */
    bool was_idle = link->phase == PHASE_READY && !link->command_count &&
                    clock_ms() - link->ready_since_ms >= STORE_LAST_RETRY_MS;
    disconnect(link);
    if (was_idle) {
        begin_attempt(link);
        return;
    }
    link->failures++;
    timer_start(&link->timer, link->retry_ms);
    link->retry_ms = LESSER(2 * link->retry_ms, STORE_LAST_RETRY_MS);
    link->handler(link->owner, trouble);
}

static void fail_with_error(struct store_connection *link, const redisReply *reply,
                            const char *advice)
{
    char trouble[160];
    snprintf(trouble, sizeof trouble, "it answered %.*s; %s", SLICE_ARG(error_code(reply)), advice);
    fail(link, trouble);
}

static void become_ready(struct store_connection *link)
{
    link->phase = PHASE_READY;
    link->ready_since_ms = clock_ms();
    if (!link->command_count)
        timer_stop(&link->timer);
    stream_write(link->stream, buf_slice(&link->unsent));
    buf_free(&link->unsent);
    link->handler(link->owner, NULL);
}

static void take_reply(struct store_connection *link, const redisReply *reply)
{
    bool is_error = reply->type == REDIS_REPLY_ERROR;
    if (link->phase == PHASE_LOGGING_IN) {
        if (is_error)
            fail_with_error(link, reply, "check the store's user, password and database");
        else if (--link->logins_due == 0)
            become_ready(link);
        return;
    }
    if (!link->command_count) {
        fail(link, "it sent what was not asked for");
    } else if (is_error && !store_reply_is_error(reply, "NOSCRIPT")) {
        /* After a failover, the name leads to the new primary only on a new connection. */
        fail_with_error(link, reply,
                        "it must be a primary, with room, that lets this user write "
                        "and run scripts");
    } else {
        struct store_command *command =
            CONTAINER_OF(list_pop(&link->commands), struct store_command, link);
        link->retry_ms = STORE_FIRST_RETRY_MS;
        if (--link->command_count)
            timer_start(&link->timer, STORE_TIMEOUT_MS);
        else
            timer_stop(&link->timer);
        command->done(command, reply);
    }
}

static void on_stream(void *owner)
{
    struct store_connection *link = owner;
    struct slice input = stream_input(link->stream);
    bool sound = !input.len || redisReaderFeed(link->reader, input.at, input.len) == REDIS_OK;
    stream_consume(link->stream, input.len);
    void *reply;
    while (sound && (sound = redisReaderGetReply(link->reader, &reply) == REDIS_OK) && reply) {
        take_reply(link, reply);
        freeReplyObject(reply);
        if (!link->stream)
            return;
    }
    if (!sound)
        fail(link, "it does not speak the Redis protocol");
    else if (stream_input_state(link->stream) != INPUT_OPEN || stream_write_failed(link->stream))
        fail(link, "the connection was lost");
}

static void send_login(struct store_connection *link, struct store_words *words)
{
    struct buf *output = stream_output(link->stream);
    output->sensitive |= words->encoded.sensitive;
    write_command(output, words, NULL);
    store_words_free(words);
    link->logins_due++;
}

static void log_in(struct store_connection *link)
{
    struct store_words words = {.encoded.sensitive = true};
    link->phase = PHASE_LOGGING_IN;
    link->logins_due = 0;
    if (link->user.len || link->password.len) {
        store_words_add(&words, SLICE("AUTH"));
        if (link->user.len)
            store_words_add(&words, buf_slice(&link->user));
        store_words_add(&words, buf_slice(&link->password));
        send_login(link, &words);
    }
    if (link->database) {
        store_words_add(&words, SLICE("SELECT"));
        store_words_add_number(&words, link->database);
        send_login(link, &words);
    }
    store_words_add(&words, SLICE("PING"));
    send_login(link, &words);
}

static void on_connected(void *owner, UNUSED short ready)
{
    struct store_connection *link = owner;
    int error = net_error(link->fd);
    if (error) {
        fail(link, strerror(error));
        return;
    }
    watch_want(&link->connected, 0);
    link->stream = stream_open(link->loop, link->fd);
    link->fd = -1;
    link->reader = redisReaderCreate();
    if (!link->stream || !link->reader) {
        fail(link, strerror(ENOMEM));
        return;
    }
    stream_set_owner(link->stream, on_stream, link);
    log_in(link);
}

static void on_resolved(void *owner)
{
    struct store_connection *link = owner;
    if (link->lookup.fault != FAULT_NONE) {
        fail(link, link->lookup.reason);
        return;
    }
    link->phase = PHASE_CONNECTING;
    link->fd = net_connect(&(struct endpoint){
        link->lookup.addresses[link->failures % link->lookup.count], link->port});
    if (link->fd >= 0)
        watch_init(&link->connected, link->loop, link->fd, on_connected, link);
    if (link->fd < 0 || !watch_want(&link->connected, EV_WRITE))
        fail(link, strerror(errno));
}

static void resolve(void *owner)
{
    struct store_connection *link = owner;
    timer_start(&link->timer, STORE_TIMEOUT_MS);
    if (resolver_lookup(link->resolver, &link->lookup, &link->host, on_resolved, link))
        on_resolved(link);
}

static void begin_attempt(struct store_connection *link)
{
    link->phase = PHASE_RESOLVING;
    task_schedule(link->loop, &link->start, resolve, link);
}

static void on_timer(void *owner)
{
    struct store_connection *link = owner;
    if (link->phase == PHASE_RESTING)
        begin_attempt(link);
    else
        fail(link, "it did not answer in time");
}

struct store_connection *store_connection_new(const struct store_access *access,
                                              store_connection_handler *handler, void *owner)
{
    const struct store_spec *spec = access->spec;
    struct store_connection *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    *link = (struct store_connection){access->loop,       access->resolver,
                                      spec->host,         spec->port,
                                      spec->database,     .password.sensitive = true,
                                      .handler = handler, .owner = owner,
                                      .fd = -1,           .retry_ms = STORE_FIRST_RETRY_MS};
    timer_init(&link->timer, link->loop, on_timer, link);
    buf_add_text(&link->user, spec->user);
    if (!store_connection_keep(link, access)) {
        store_connection_free(link);
        return NULL;
    }
    begin_attempt(link);
    return link;
}

bool store_connection_keep(struct store_connection *link, const struct store_access *access)
{
    const struct store_spec *spec = access->spec;
    if (!spec || !slice_equal(host_slice(&spec->host), host_slice(&link->host)) ||
        spec->port != link->port || spec->database != link->database ||
        !slice_equal(slice_of(spec->user), buf_slice(&link->user)))
        return false;
    buf_free(&link->password);
    buf_add(&link->password, access->password);
    return !link->password.failed;
}

void store_connection_free(struct store_connection *link)
{
    if (!link)
        return;
    disconnect(link);
    buf_free(&link->user);
    buf_free(&link->password);
    free(link);
}

bool store_connection_send(struct store_connection *link, struct store_command *command,
                           const struct store_words *first, const struct store_words *rest)
{
    if (link->phase == PHASE_RESTING || link->command_count == STORE_MAX_COMMANDS ||
        first->encoded.failed || (rest && rest->encoded.failed))
        return false;
    bool ready = link->phase == PHASE_READY;
    write_command(ready ? stream_output(link->stream) : &link->unsent, first, rest);
    list_append(&link->commands, &command->link);
    if (link->command_count++ == 0 && ready)
        timer_start(&link->timer, STORE_TIMEOUT_MS);
    return true;
}
