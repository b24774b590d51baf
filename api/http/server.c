#include "api/http/server.h"

#include "base/acceptor.h"
#include "base/file.h"
#include "gateway/worker/listener_tls.h"
#include "proxy/conn/client_tls.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <unistd.h>

enum { PEM_BYTES = MIB };

struct api_server {
    struct api *api;
    struct loop *loop;
    void (*serve)(struct api_request *);
    struct acceptor acceptor;
    SSL_CTX *tls;
    struct link clients;
};

struct client {
    struct link link;
    struct api_server *server;
    struct stream *handshake; /* One of these two. */
    struct http_connection *http;
    struct timer deadline; /* Of the handshake. */
};

static void free_client(void *owner)
{
    struct client *client = owner;
    if (client->handshake)
        stream_close(client->handshake, CLOSE_NOW);
    timer_stop(&client->deadline);
    list_remove(&client->link);
    free(client);
}

static void on_request(void *owner, struct http_stream *stream, struct http_head *head,
                       const struct http_failure *failure)
{
    struct api_server *server = ((struct client *)owner)->server;
    struct api_request *r = api_request_new(server->api, server->loop, stream, head);
    if (r && failure)
        api_fail(r, fault_status(failure->fault), "%s",
                 failure->why ? failure->why : fault_name(failure->fault));
    else if (r)
        server->serve(r);
}

static void on_closed(void *client, UNUSED const struct http_failure *failure)
{
    free_client(client);
}

static void begin_http(struct client *client, struct stream *transport, enum http_version version)
{
    static const struct http_connection_handler handler = {.on_request = on_request,
                                                           .on_closed = on_closed};
    client->handshake = NULL;
    timer_stop(&client->deadline);
    client->http = http_accept(transport, version, (struct http_timeouts){API_HEAD_MS, API_IDLE_MS},
                               &handler, client);
    if (!client->http)
        free_client(client);
}

static void on_handshake(void *owner)
{
    struct client *client = owner;
    struct stream *transport = client->handshake;
    bool handshaking = stream_handshaking(transport);
    enum stream_input input = stream_input_state(transport);
    if (input == INPUT_BROKEN || (handshaking && input != INPUT_OPEN))
        free_client(client);
    else if (!handshaking)
        begin_http(client, transport, client_tls_version(stream_tls(transport)));
}

static void on_accepted(void *owner, int fd, UNUSED const struct endpoint *peer)
{
    struct api_server *server = owner;
    if (fd < 0)
        return;
    struct client *client = fd < acceptor_first_reserved() ? calloc(1, sizeof *client) : NULL;
    if (!client) {
        close(fd);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    client->server = server;
    list_append(&server->clients, &client->link);
    timer_init(&client->deadline, server->loop, free_client, client);
    client->handshake = stream_open(server->loop, fd);
    SSL *tls = client->handshake && server->tls ? SSL_new(server->tls) : NULL;
    if (tls) {
        SSL_set_accept_state(tls);
        stream_set_owner(client->handshake, on_handshake, client);
        stream_start_tls(client->handshake, tls);
        timer_start(&client->deadline, API_HEAD_MS);
    } else if (client->handshake && !server->tls) {
        begin_http(client, client->handshake, HTTP_1);
    } else {
        free_client(client);
    }
}

SSL_CTX *api_server_load_tls(const struct listen_spec *listen, struct problem *problem)
{
    AUTO_BUF struct buf chain = {0};
    AUTO_BUF struct buf key = {.sensitive = true};
    if (!file_read(listen->cert, PEM_BYTES, &chain, problem) ||
        !file_read(listen->key, PEM_BYTES, &key, problem))
        return NULL;
    SSL_CTX *context = listener_tls_new(
        listen, &(struct listener_pem){buf_slice(&chain), buf_slice(&key)}, problem);
    if (context)
        client_tls_offer_versions(context);
    return context;
}

struct api_server *api_server_open(struct api *api, struct loop *loop, int listener, SSL_CTX *tls,
                                   void (*serve)(struct api_request *))
{
    struct api_server *server = must_calloc(1, sizeof *server);
    *server = (struct api_server){api, loop, serve, .tls = tls};
    acceptor_open(&server->acceptor, loop, listener, on_accepted, server);
    return server;
}

void api_server_close(struct api_server *server)
{
    if (!server)
        return;
    acceptor_close(&server->acceptor);
    LIST_EACH (link, &server->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->http)
            http_connection_abort(client->http, FAULT_SHUTDOWN);
        else
            free_client(client);
    }
    while (!list_empty(&server->clients))
        loop_run_once(server->loop, 1);
    stream_drop_closing();
    SSL_CTX_free(server->tls);
    free(server);
}
