/* A connection from a client: who it is, where it was headed, and what it has turned out to be. */
#pragma once

#include "ca/leaf_cache.h"
#include "http/connection.h"
#include "proxy/conn/pipeline_state.h"
#include "proxy/exchange/target.h"
#include "tenant/decision.h"

/* Connections of one thread that have not shown whose they are. Past it the oldest is closed. */
enum { UNIDENTIFIED_MAX = 1024 };

enum client_phase {
    /* Up to CLIENT_HTTP the client has its transport, and detect.c reads it. */
    CLIENT_LISTENER_TLS, /* Shaking hands with a proxy listener that speaks TLS. */
    CLIENT_PROXY_START,  /* No destination. Its first bytes will tell HTTP from SOCKS. */
    CLIENT_SOCKS_LOGIN,
    CLIENT_SOCKS_CONNECT,
    CLIENT_START,     /* Has a destination. Its first bytes will tell TLS from HTTP. */
    CLIENT_LEAF,      /* Has sent a ClientHello, and waits for a certificate. */
    CLIENT_HANDSHAKE, /* With that certificate. */
    CLIENT_HTTP,      /* `http` has the transport, and requests.c gets its requests. */
    CLIENT_TUNNEL,    /* A tunnel has the transport, and will close the client. */
    CLIENT_CLOSED,    /* No pipeline, no transport. Only waiting to be freed. */
};

/* The answer that a client is waiting for before it goes on. */
enum connect_reply { CONNECT_REPLY_NONE, CONNECT_REPLY_CONNECT, CONNECT_REPLY_SOCKS };

struct client {
    struct pipeline *pipeline; /* NULL once it has been aborted. */
    struct loop *loop;
    struct link link;
    enum client_phase phase;
    enum connect_reply pending_reply;
    struct listener_info listener;
    struct address peer;
    X509 *certificate;     /* Borrowed from the listener's TLS; or NULL. */
    struct tenant *tenant; /* NULL until it is identified. */
    bool tenant_by_token;  /* Then a request to the proxy must show the token again. */
    bool over_limit;       /* It is one connection too many for its sandbox. */
    bool short_deadline;   /* `deadline` is the short one for its first byte. */
    bool cleartext_http2;
    bool had_request;        /* Since its destination was set. */
    int64_t silent_since_ms; /* When it entered CLIENT_START. */
    /* 0, or the pool of origin connections that only this client may use, since it has logged in to
     * one with NTLM or Negotiate. */
    uint64_t private_pool;
    struct client_destination destination;
    struct stream *transport;
    struct http_connection *http;
    struct leaf_wait leaf;
    struct timer deadline;
    struct task task;
};

/* A captured client of an attached sandbox, with no transport. NULL without memory, or if it is one
 * connection too many. */
struct client *client_before_handshake(struct pipeline *, struct tenant *);

/* Which sandbox sent this, as a reference for the caller. It becomes the connection's own, which
 * is counted against its limit. `*tenant` may be set even with a fault. */
MUST_USE enum fault client_identify(struct client *c, struct slice authorization,
                                    struct tenant **tenant, const char **why);
const struct ruleset *client_ruleset(const struct client *c); /* NULL if it has none now. */
/* How a connection to the client's destination is served. */
enum conn_mode client_decide(const struct client *c, const struct ruleset *ruleset,
                             struct decision *decision);

/* Sets the destination. A synthetic address becomes the name that it stands for. */
void client_set_destination(struct client *c, const struct host *host, uint16_t port);
/* These two send the CONNECT or SOCKS reply, if it is still pending. The second says if it was. */
void client_send_pending_reply(struct client *c, struct stream *transport);
bool client_send_pending_refusal(struct client *c, struct stream *transport, const struct reply *);
struct stream *client_take_transport(struct client *c); /* Enters CLIENT_TUNNEL. */

void client_use_private_pool(struct client *c); /* For the rest of its requests. */

void client_drain(struct client *c);
void client_abort(struct client *c, enum fault fault);
void client_close(struct client *c); /* Once `http` is gone, or was never there. */
