#include "rig.h"

#include "base/net.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct rig rig;
struct http_timeouts rig_timeouts = {RIG_TIMEOUT_MS, RIG_TIMEOUT_MS};

static int64_t steady_ms = 1000;

/* Replaces libc's, for libevent too. The steady clock moves only in rig_wait, so a delay of this
 * process fires no timer early, and makes none late. */
int clock_gettime(clockid_t id, struct timespec *tp)
{
    if (id != CLOCK_MONOTONIC && id != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, id, tp);
    *tp = (struct timespec){steady_ms / 1000, steady_ms % 1000 * 1000000};
    return 0;
}

struct slice filler(size_t len)
{
    static char bytes[MIB];
    INVARIANT(len <= sizeof bytes);
    if (!bytes[0])
        memset(bytes, 'x', sizeof bytes);
    return (struct slice){bytes, len};
}

static void describe_fields(const struct http_fields *fields, struct buf *out)
{
    for (size_t i = 0; i < fields->count; i++)
        buf_printf(out, " %.*s=%.*s", SLICE_ARG(fields->at[i].name),
                   SLICE_ARG(fields->at[i].value));
}

void describe_head(const struct http_head *head, struct buf *out)
{
    if (head->status)
        buf_printf(out, "<%u%s%.*s", head->status, head->reason.len ? " " : "",
                   SLICE_ARG(head->reason));
    else
        buf_printf(out, "<%.*s %.*s%s%.*s %.*s", SLICE_ARG(head->method), SLICE_ARG(head->scheme),
                   head->scheme.len ? "://" : "", SLICE_ARG(head->authority),
                   SLICE_ARG(head->target));
    if (head->body == BODY_STREAMED)
        buf_add_text(out, " streamed");
    else if (head->body != BODY_NONE)
        buf_printf(out, " %s=%ju", head->body == BODY_SIZED ? "sized" : "omitted",
                   (uintmax_t)head->length);
    if (head->upgrade.len)
        buf_printf(out, " upgrade:%.*s", SLICE_ARG(head->upgrade));
    if (head->accepts_trailers)
        buf_add_text(out, " te");
    describe_fields(&head->fields, out);
    buf_add_byte(out, '>');
}

static void on_head(void *owner, struct http_head *head)
{
    describe_head(head, &((struct party *)owner)->side->log);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct party *party = owner;
    assert_true(bytes.len > 0);
    bytes = slice_first(bytes, party->appetite);
    party->appetite -= bytes.len;
    party->received += bytes.len;
    if (!party->side->counts_only)
        buf_add(&party->side->log, bytes);
    return bytes.len;
}

static void on_end(void *owner, struct http_fields *trailers)
{
    struct party *party = owner;
    assert_false(party->ended);
    party->ended = true;
    buf_add_text(&party->side->log, "<end");
    describe_fields(trailers, &party->side->log);
    buf_add_byte(&party->side->log, '>');
}

static void on_drain(void *owner)
{
    ((struct party *)owner)->drained = true;
}

static void on_failure(void *owner, const struct http_failure *failure)
{
    struct party *party = owner;
    assert_true(strlen(failure->why) > 0);
    buf_printf(&party->side->log, "<%s%s%s>", fault_name(failure->fault),
               failure->stale ? " stale" : "", failure->unprocessed ? " unprocessed" : "");
    if (party->side->refuses) {
        party_send_head(party, response_head(fault_status(failure->fault), BODY_NONE, 0));
        http_stream_send_end(party->stream, NULL);
    }
    party_release(party);
}

static struct party *add_party(struct side *side, struct http_stream *stream)
{
    static const struct http_stream_handler handler = {on_head, on_data, on_end, on_drain,
                                                       on_failure};
    assert_true(side->party_count < RIG_STREAMS);
    struct party *party = &side->parties[side->party_count++];
    *party = (struct party){side, stream, side->first_appetite};
    http_stream_set_owner(stream, &handler, party);
    return party;
}

static void on_request(void *owner, struct http_stream *stream, struct http_head *head,
                       const struct http_failure *failure)
{
    struct party *party = add_party(owner, stream);
    if (failure)
        on_failure(party, failure);
    else
        on_head(party, head);
}

static void on_room(void *owner UNUSED)
{
}

static void on_closed(void *owner, const struct http_failure *failure)
{
    struct side *side = owner;
    assert_non_null(side->connection);
    side->connection = NULL;
    buf_printf(&side->log, "<closed%s%s>", failure ? " " : "",
               failure ? fault_name(failure->fault) : "");
}

static struct side *new_side(int fd, enum http_version version, bool serves)
{
    static const struct http_connection_handler handler = {on_request, on_room, on_closed};
    struct side *side = must_calloc(1, sizeof *side);
    side->first_appetite = SIZE_MAX;
    side->refuses = serves;
    side->connection = (serves ? http_accept : http_connect)(stream_open(rig.loop, fd), version,
                                                             rig_timeouts, &handler, side);
    assert_non_null(side->connection);
    return side;
}

static void start(enum http_version version, bool serves)
{
    struct http_timeouts timeouts = rig_timeouts;
    rig_teardown(NULL);
    rig_timeouts = timeouts;
    struct endpoint at = {address_from_v4(0x7f000001)};
    struct problem problem;
    AUTO_CLOSE int listener = net_listen(&at, SOCK_STREAM, &problem);
    assert_true(net_local_endpoint(listener, &at));
    rig.loop = loop_new();
    int near = net_connect(&at);
    assert_int_equal(poll(&(struct pollfd){listener, POLLIN}, 1, 5000), 1);
    rig.fd = net_accept(listener, &at);
    assert_true(near >= 0 && rig.fd >= 0);
    rig.near = new_side(near, version, serves);
    rig_settle();
}

void rig_serve(enum http_version version)
{
    start(version, true);
}

void rig_connect(enum http_version version)
{
    start(version, false);
}

void rig_pair(enum http_version version)
{
    start(version, false);
    rig.far = new_side(rig.fd, version, true);
    rig.fd = -1;
    rig_settle();
}

static void free_side(struct side *side)
{
    if (!side)
        return;
    for (size_t i = 0; i < side->party_count; i++)
        party_release(&side->parties[i]);
    if (side->connection)
        http_connection_abort(side->connection, FAULT_SHUTDOWN);
    rig_settle();
    assert_null(side->connection);
    buf_free(&side->log);
    free(side);
}

int rig_teardown(void **state UNUSED)
{
    rig_timeouts = (struct http_timeouts){RIG_TIMEOUT_MS, RIG_TIMEOUT_MS};
    if (!rig.loop)
        return 0;
    free_side(rig.near);
    free_side(rig.far);
    stream_drop_closing();
    loop_free(rig.loop);
    close_descriptor(&rig.fd);
    buf_free(&rig.wire);
    rig = (struct rig){0};
    return 0;
}

/* Loopback delivers within the call that sends, so a few turns see any exchange through. */
void rig_settle(void)
{
    for (int turn = 0; turn < 6; turn++)
        loop_run_once(rig.loop, 0);
}

void rig_wait(int64_t ms)
{
    for (; ms > 0; ms--) {
        poll(NULL, 0, 1); /* For the kernel's own timers. */
        steady_ms++;
        rig_settle();
    }
}

void rig_send(struct slice bytes)
{
    for (int stalls = 0; bytes.len; rig_settle()) {
        ssize_t sent = send(rig.fd, bytes.at, bytes.len, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return;
        assert_true(sent > 0 || ++stalls < 10000);
        bytes = slice_after(bytes, (size_t)GREATER(sent, 0));
    }
}

void rig_send_split(struct slice bytes, size_t at)
{
    rig_send(slice_first(bytes, at));
    rig_send(slice_after(bytes, at));
}

void rig_half_close(void)
{
    shutdown(rig.fd, SHUT_WR);
    rig_settle();
}

void rig_reset(void)
{
    setsockopt(rig.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close_descriptor(&rig.fd);
    rig_settle();
}

void rig_read(void)
{
    for (ssize_t got = 1; got > 0;) {
        rig_settle();
        got = recv(rig.fd, buf_reserve(&rig.wire, MIB / 4), MIB / 4, 0);
        buf_commit(&rig.wire, (size_t)GREATER(got, 0));
        rig.saw_reset |= got < 0 && errno == ECONNRESET;
        rig.saw_fin |= got == 0 && !rig.saw_reset;
    }
}

struct party *party_open(void)
{
    assert_true(http_connection_room(rig.near->connection) > 0);
    return add_party(rig.near, http_connection_open_stream(rig.near->connection));
}

struct party *party_last(struct side *side)
{
    assert_true(side->party_count > 0);
    return &side->parties[side->party_count - 1];
}

void party_release(struct party *party)
{
    if (party->stream)
        http_stream_release(party->stream);
    party->stream = NULL;
}

void party_feed(struct party *party, size_t appetite)
{
    party->appetite = appetite;
    http_stream_resume(party->stream);
    rig_settle();
}

struct http_head request_head(const char *method, enum http_body body, uint64_t length)
{
    return (struct http_head){slice_of(method), SLICE("http"), SLICE("a.test"),
                              SLICE("/"),       .body = body,  .length = length};
}

struct http_head response_head(unsigned status, enum http_body body, uint64_t length)
{
    return (struct http_head){.status = status, .body = body, .length = length};
}

struct http_fields one_field(struct field *room, const char *name, const char *value)
{
    *room = (struct field){slice_of(name), slice_of(value)};
    return (struct http_fields){room, 1, 1};
}

void party_send_head(struct party *party, struct http_head head)
{
    http_stream_send_head(party->stream, &head);
}

struct party *party_ask(const char *method)
{
    struct party *party = party_open();
    party_send_head(party, request_head(method, BODY_NONE, 0));
    http_stream_send_end(party->stream, NULL);
    rig_settle();
    return party;
}

void party_answer(struct party *party, const char *body)
{
    party_send_head(party, response_head(200, BODY_SIZED, strlen(body)));
    http_stream_send_data(party->stream, slice_of(body));
    http_stream_send_end(party->stream, NULL);
    party_release(party);
    rig_settle();
}
