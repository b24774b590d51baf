/* One thread's way to origins: resolving, the guard, dialling, TLS, the parent proxy and pools.
 * Callbacks come only from the loop, never from inside a call made here. */
#pragma once

#include "base/problem.h"
#include "base/stream.h"
#include "base/url.h"
#include "http/stream.h"

struct address_permit;
struct policy;
struct quota;
struct resolver;
struct upstream;

struct client_certificate_pem {
    struct slice chain, key;
};

/* What the policy names but does not hold, since a worker reads no file. All is copied. */
struct upstream_files {
    struct slice ca_pem; /* The files of `ca_files`, joined. */
    /* One for each of the policy's client certificates, in its order. */
    const struct client_certificate_pem *client_certificates;
    size_t client_certificate_count;
    struct slice parent_password;
    struct slice etc_hosts, resolv_conf; /* The text of the host's files. */
    const struct endpoint *listeners;    /* The gateway's own, which no request may reach. */
    size_t listener_count;
};

/* Cheap: the TLS context and the system's roots wait for their first use. NULL without memory.
 * It must be configured before it is used. */
struct upstream *upstream_new(struct loop *loop);
/* Takes its own reference to the policy. On failure the earlier configuration stays. On success,
 * if trust, client certificates, the parent or the resolver changed, pooled connections finish
 * their streams and take no more. */
MUST_USE bool upstream_configure(struct upstream *u, const struct policy *policy,
                                 const struct upstream_files *files, struct problem *);
/* Every wait must be over, and every stream released. Run or free the loop afterwards, since the
 * last of the memory goes in its tasks. */
void upstream_free(struct upstream *u);

/* Reads the system's roots now, for a process that is about to lose the right to open files. */
void upstream_preload_roots(void);

/* Does now what the first TLS connection would otherwise wait for. */
void upstream_prepare_tls(struct upstream *u);
struct loop *upstream_loop(const struct upstream *u);
struct resolver *upstream_resolver(struct upstream *u); /* Borrowed, to share its cache. */
size_t upstream_connection_count(const struct upstream *u);
/* Closes the pool's connections once they are idle: for a sandbox that has ended. */
void upstream_forget(struct upstream *u, uint64_t pool);

struct upstream_request {
    /* http and https yield an HTTP stream; tcp and tls yield a tunnel. Path and query are unused.
     */
    const struct url *url;
    /* Connections are shared within a pool and never across. A number is never used for a second
     * sandbox. 0 is the gateway's own. */
    uint64_t pool;
    struct quota *quota;                 /* What new connections are charged to; may be NULL. */
    const struct address_permit *permit; /* From the request's decision; may be NULL. */
    bool http1_only;                     /* For an upgrade. */
    bool cleartext_http2;                /* With http://, try HTTP/2 by prior knowledge first. */
    bool fresh;     /* Not on a connection that was used before: for a retry. */
    bool unguarded; /* For the operator's own backends only. */
};

/* Proof of who is at the other end. Only a finished dial makes one. */
struct verified_peer;
/* Whether the certificate chain and the host name were checked. If not, it is plain HTTP. */
bool verified_peer_is_tls(const struct verified_peer *peer);
const struct host *verified_peer_host(const struct verified_peer *peer);
uint16_t verified_peer_port(const struct verified_peer *peer);

struct upstream_result {
    enum fault fault;
    const char *reason, *hint; /* With a fault; borrowed for the call. */
    /* Without a fault the receiver owns one of these two, and sets its owner before returning. */
    struct http_stream *stream;
    struct stream *tunnel;
    /* With `stream`; valid until that has ended, has failed, or is released. */
    const struct verified_peer *peer;
    struct endpoint address; /* What was connected to: the origin, or the parent proxy. */
};

typedef void upstream_callback(void *owner, const struct upstream_result *result);

/* Embedded in its owner. The members are private; a zeroed one waits for nothing. */
struct upstream_wait {
    struct link link;
    struct task task;
    struct upstream *upstream;
    struct destination *destination;
    struct dial *dial;
    struct upstream_request request;
    bool probed;
    upstream_callback *callback;
    void *owner;
};

/* The fast path: true, with a stream in `result`, if a pooled connection has room now. */
MUST_USE bool upstream_reuse(struct upstream *u, const struct upstream_request *request,
                             struct upstream_result *result);
/* After a reload: whether the guard would still let `url` be served from where it was connected. */
bool upstream_still_permits(const struct upstream *u, const struct url *url,
                            const struct address_permit *permit,
                            const struct endpoint *connected_to);
/* Reuses or dials, and calls back once, within the connect timeout. The request is copied; its URL,
 * quota and permit are borrowed until the callback or the cancel. */
void upstream_open(struct upstream *u, struct upstream_wait *wait,
                   const struct upstream_request *request, upstream_callback *callback,
                   void *owner);
void upstream_cancel(struct upstream_wait *wait); /* Harmless if it waits for nothing. */
