/* The open connections of one thread, filed by destination: a sandbox, an origin and a way of
 * speaking to it. */
#pragma once

#include "base/table.h"
#include "upstream/dial.h"

enum {
    POOL_IDLE_MS = 60 * 1000,
    POOL_IDLE_CONNECTIONS = 1024,    /* For a thread; past it the longest idle is closed. */
    POOL_DORMANT_DESTINATIONS = 256, /* With no connection, kept for what is known of them. */
};

struct destination_key {
    uint64_t pool;
    uint16_t port;
    uint8_t scheme;
    bool http1_only, cleartext_http2, unguarded;
    char host[HOST_MAX_BYTES + 1];
};

struct destination {
    struct table_entry entry;
    struct destination_key key;
    struct host host;
    struct pool *pool;
    size_t users;                /* Connections and waits. With none, it is dormant. */
    struct link dormant;         /* In the pool's list. */
    struct link available, full; /* Its connections; the last of `available` was used last. */
    SSL_SESSION *session;
    bool chose_http1; /* At its last handshake or probe. */
    bool wants_http1; /* It has said so over HTTP/2, which it is not offered again. */
    /* A cleartext connection that has offered HTTP/2, and carries nothing until it is answered. */
    struct pooled *probe;

    /* upstream.c's: a dial that may turn out to serve many, and the waits that follow it. */
    struct upstream_wait *leader;
    struct link followers;
};

/* Zeroed but for `probed`, it is empty. */
struct pool {
    struct table destinations;
    struct link idle, dormant; /* Oldest first. */
    size_t connection_count, idle_count, dormant_count;
    void (*probed)(struct destination *); /* Its probe was answered, or has closed. */
    loop_callback *emptied;               /* Set by pool_close. */
    void *owner;
};

/* The request's destination, made if need be, with one more user. NULL without memory. */
struct destination *pool_join(struct pool *pool, const struct upstream_request *request);
void pool_leave(struct destination *destination);

/* Opens a stream on a connection that has room and that the request's permit covers. */
MUST_USE bool pool_reuse(struct pool *pool, const struct upstream_request *request,
                         struct upstream_result *result);
/* Takes a dial's transport and opens its first stream. Fails only for want of memory. */
MUST_USE bool pool_adopt(struct destination *destination, const struct dial_outcome *outcome,
                         const struct settings *settings, struct upstream_result *result);
/* The same, but the connection becomes the destination's probe. */
MUST_USE bool pool_probe(struct destination *destination, const struct dial_outcome *outcome,
                         const struct settings *settings);

/* Connections take no more streams and sessions are forgotten: for one sandbox, or with NULL all.
 */
void pool_retire(struct pool *pool, const uint64_t *sandbox);
/* Ends every connection, frees all, and calls back, perhaps before it returns. */
void pool_close(struct pool *pool, loop_callback *emptied, void *owner);
