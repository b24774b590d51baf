#include "gateway/worker/admin.h"

#include "base/acceptor.h"
#include "http/connection.h"

#include <unistd.h>

struct admin {
    struct loop *loop;
    admin_status_reader *read_status;
    void *owner;
    struct link listeners;
    struct link visitors; /* The one that asked longest ago is first. */
    size_t visitor_count; /* Also those that are being closed. */
};

struct admin_listener {
    struct link link;
    struct acceptor acceptor;
};

struct visitor {
    struct link link;
    struct admin *admin;
    struct http_connection *connection;
};

static const char PLAIN_TEXT[] = "text/plain; charset=utf-8";
static const char PROMETHEUS_TEXT[] = "text/plain; version=0.0.4; charset=utf-8";

static void respond(struct http_stream *stream, unsigned status, const char *type,
                    struct slice body)
{
    struct field fields[] = {
        {SLICE("Content-Type"), slice_of(type)},
        {SLICE("Allow"), SLICE("GET, HEAD")},
    };
    struct http_head head = {.status = status,
                             .body = BODY_SIZED,
                             .length = body.len,
                             .fields = {fields, COUNT_OF(fields), COUNT_OF(fields)}};
    http_stream_send_head(stream, &head);
    http_stream_send_data(stream, body);
    http_stream_send_end(stream, NULL);
}

static void answer(struct admin *admin, struct http_stream *stream, struct slice target)
{
    struct slice path = slice_take_item(&target, '?');
    struct admin_status status = {0};
    admin->read_status(admin->owner, &status);

    if (slice_equal(path, SLICE("/healthz"))) {
        respond(stream, 200, PLAIN_TEXT, SLICE("ok\n"));
    } else if (slice_equal(path, SLICE("/readyz"))) {
        respond(stream, status.unready ? 503 : 200, PLAIN_TEXT,
                slice_of(status.unready ? status.unready : "ready\n"));
    } else if (slice_equal(path, SLICE("/metrics"))) {
        AUTO_BUF struct buf text = {0};
        metrics_render(&status.total, &status.gauges, &text);
        if (text.failed)
            respond(stream, 503, PLAIN_TEXT, SLICE("out of memory\n"));
        else
            respond(stream, 200, PROMETHEUS_TEXT, buf_slice(&text));
    } else {
        respond(stream, 404, PLAIN_TEXT, SLICE("try /healthz, /readyz or /metrics\n"));
    }
}

static void on_request(void *owner, struct http_stream *stream, struct http_head *head,
                       const struct http_failure *failure)
{
    struct visitor *visitor = owner;
    if (list_linked(&visitor->link)) {
        list_remove(&visitor->link);
        list_append(&visitor->admin->visitors, &visitor->link);
    }
    if (failure)
        respond(stream, fault_status(failure->fault), PLAIN_TEXT, slice_of(failure->why));
    else if (!slice_equal(head->method, SLICE("GET")) && !slice_equal(head->method, SLICE("HEAD")))
        respond(stream, 405, PLAIN_TEXT, SLICE("the admin listener is read-only\n"));
    else
        answer(visitor->admin, stream, head->target);
    http_stream_release(stream);
}

static void on_closed(void *owner, UNUSED const struct http_failure *failure)
{
    struct visitor *visitor = owner;
    list_remove(&visitor->link);
    visitor->admin->visitor_count--;
    free(visitor);
}

static const struct http_connection_handler handler = {.on_request = on_request,
                                                       .on_closed = on_closed};

static bool close_oldest(struct admin *admin)
{
    struct link *oldest = list_pop(&admin->visitors);
    if (oldest)
        http_connection_abort(CONTAINER_OF(oldest, struct visitor, link)->connection,
                              FAULT_TOO_MANY);
    return oldest != NULL;
}

/* Past the limit the oldest goes, so that idle connections cannot shut a health check out. */
static void on_accepted(void *owner, int fd, UNUSED const struct endpoint *peer)
{
    struct admin *admin = owner;
    if (fd < 0)
        return;
    if (admin->visitor_count >= ADMIN_CONNECTIONS)
        close_oldest(admin);
    struct visitor *visitor = calloc(1, sizeof *visitor);
    if (!visitor) {
        close(fd);
        return;
    }
    struct stream *transport = stream_open(admin->loop, fd);
    struct http_timeouts timeouts = {ADMIN_HEAD_MS, ADMIN_IDLE_MS};
    visitor->admin = admin;
    visitor->connection =
        transport ? http_accept(transport, HTTP_1, timeouts, &handler, visitor) : NULL;
    if (!visitor->connection) {
        free(visitor);
        return;
    }
    list_append(&admin->visitors, &visitor->link);
    admin->visitor_count++;
}

struct admin *admin_new(struct loop *loop, admin_status_reader *read_status, void *owner)
{
    struct admin *admin = must_calloc(1, sizeof *admin);
    *admin = (struct admin){loop, read_status, owner};
    return admin;
}

void admin_listen(struct admin *admin, int fd)
{
    struct admin_listener *listener = must_calloc(1, sizeof *listener);
    acceptor_open(&listener->acceptor, admin->loop, fd, on_accepted, admin);
    list_append(&admin->listeners, &listener->link);
}

void admin_free(struct admin *admin)
{
    for (struct link *link; (link = list_pop(&admin->listeners));) {
        struct admin_listener *listener = CONTAINER_OF(link, struct admin_listener, link);
        acceptor_close(&listener->acceptor);
        free(listener);
    }
    while (close_oldest(admin))
        continue;
    while (admin->visitor_count)
        loop_run_once(admin->loop, 1);
    stream_drop_closing();
    free(admin);
}
