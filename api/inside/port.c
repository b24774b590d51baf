/* Passes a request to a port on the sandbox's loopback, over an HTTP/1.1 connection of its own.
 * The codec needs a socket, so a socket pair joins it to the guest's stream. The request's body is
 * not read until the port has accepted, so it can wait for the code interpreter to start. */
#include "api/http/members.h"
#include "api/http/relay.h"
#include "api/inside/state.h"
#include "guest/host/bridge.h"
#include "http/connection.h"

#include <sys/socket.h>
#include <unistd.h>

enum { PORT_IDLE_MS = 1000 }; /* Of a connection whose one request is over. */

/* Freed when the request is over and `connection` has closed. */
struct forward {
    struct api_request *request; /* NULL once it is over. */
    struct guest_bridge *bridge;
    int socket; /* Until the port has accepted. */
    struct http_connection *connection;
    struct api_relay relay;
    struct task failure;
    bool started_interpreter;
};

static void finish(void *owner)
{
    struct forward *forward = owner;
    forward->request = NULL;
    task_cancel(&forward->failure);
    close_descriptor(&forward->socket);
    api_relay_stop(&forward->relay);
    if (forward->bridge)
        guest_bridge_free(forward->bridge);
    if (forward->connection)
        http_connection_abort(forward->connection, FAULT_SHUTDOWN);
    else
        free(forward);
}

static void fail(struct forward *forward, unsigned status, const char *why)
{
    struct api_request *r = forward->request;
    api_reply_json(r, status,
                   json_pack("{ss ss si si}", "message", why, "sandboxId", r->sandbox->id, "port",
                             r->port, "code", status));
    finish(forward);
}

static void on_relayed(void *forward, const char *failure)
{
    struct problem why;
    if (!failure) {
        finish(forward);
        return;
    }
    problem_set(&why, "The sandbox's port gave no whole HTTP response: %s", failure);
    fail(forward, 502, why.text);
}

static void on_connection_closed(void *owner, UNUSED const struct http_failure *failure)
{
    struct forward *forward = owner;
    forward->connection = NULL;
    if (forward->request)
        fail(forward, 502, "The sandbox's port closed the connection");
    else
        free(forward);
}

static void on_room(UNUSED void *owner)
{
}

static void mask_host(struct api_request *r, struct http_head *head)
{
    const json_t *network = json_object_get(r->sandbox->record, "network");
    struct slice mask = slice_of(json_text(network, "maskRequestHost"));
    AUTO_BUF struct buf host = {0};
    if (!mask.len)
        return;
    while (mask.len) {
        size_t at = slice_find(mask, SLICE("${PORT}"));
        buf_add(&host, slice_first(mask, at));
        mask = slice_after(mask, at);
        if (slice_take_prefix(&mask, SLICE("${PORT}")))
            buf_add_decimal(&host, r->port);
    }
    http_field_set(&head->fields, &r->arena, SLICE("X-Forwarded-Host"), head->authority);
    head->authority = arena_copy(&r->arena, buf_slice(&host));
}

static void fail_for_memory(void *forward)
{
    fail(forward, 503, "the service is out of memory");
}

static void on_connected(void *owner)
{
    static const struct http_connection_handler connection_handler = {
        .on_room = on_room, .on_closed = on_connection_closed};
    static const char *const own_fields[] = {"E2b-Sandbox-Id", "E2b-Sandbox-Port", "X-Access-Token",
                                             "E2B-Traffic-Access-Token"};
    struct forward *forward = owner;
    struct api_request *r = forward->request;
    struct stream *transport = stream_open(r->loop, forward->socket);
    forward->socket = -1;
    if (transport)
        forward->connection =
            http_connect(transport, HTTP_1, (struct http_timeouts){PORT_IDLE_MS, PORT_IDLE_MS},
                         &connection_handler, forward);
    if (forward->connection)
        forward->relay = (struct api_relay){r, http_connection_open_stream(forward->connection),
                                            on_relayed, forward};
    if (!forward->relay.origin) {
        task_schedule(r->loop, &forward->failure, fail_for_memory, forward);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(own_fields); i++)
        http_field_remove(&r->head->fields, slice_of(own_fields[i]));
    struct http_head head = *r->head;
    head.scheme = SLICE("http");
    mask_host(r, &head);
    api_relay_start(&forward->relay, &head);
}

static void dial(struct forward *);

static void on_interpreter_started(void *forward, UNUSED json_t *result, const char *failure)
{
    if (failure)
        fail(forward, 502, failure);
    else
        dial(forward);
}

static void on_bridge_done(void *owner)
{
    struct forward *forward = owner;
    struct api_request *r = forward->request;
    struct problem problem;
    guest_bridge_free(forward->bridge);
    forward->bridge = NULL;
    if (forward->socket < 0)
        return; /* The codec reads what is left, and then the end. */
    close_descriptor(&forward->socket);
    if (r->port != API_INTERPRETER_PORT || forward->started_interpreter) {
        fail(forward, 502, "The sandbox is running but port is not open");
        return;
    }
    forward->started_interpreter = true;
    r->wait = (struct api_wait){.done = on_interpreter_started, .owner = forward};
    if (!interpreter_start(r->sandbox->inside, &r->wait, &problem))
        fail(forward, 429, problem.text);
}

static void dial(struct forward *forward)
{
    struct api_request *r = forward->request;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        fail(forward, 503, "the service is out of descriptors");
        return;
    }
    forward->socket = ends[0];
    forward->bridge =
        guest_bridge_start(r->sandbox->guest, ends[1], r->port, on_bridge_done, forward);
    if (forward->bridge)
        guest_bridge_on_connected(forward->bridge, on_connected);
    else
        fail(forward, 429, "The sandbox has too many commands, transfers and connections open");
}

static size_t hold_body(UNUSED void *owner, UNUSED struct slice bytes)
{
    return 0;
}

void port_serve(struct api_request *r)
{
    static const struct api_request_events events = {hold_body, .on_gone = finish};
    if (api_method_is(r, "CONNECT")) {
        api_fail(r, 405, "a sandbox's port takes no CONNECT; use a WebSocket");
        return;
    }
    struct forward *forward = must_calloc(1, sizeof *forward);
    *forward = (struct forward){r, .socket = -1};
    api_follow(r, &events, forward);
    dial(forward);
}
