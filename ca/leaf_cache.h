/* Server certificates for the hosts that the gateway opens. Each worker thread has a cache, with
 * a key of its own that never leaves it, and asks the keeper to sign for a host on a miss. The
 * two halves send their own channel messages, whose types begin with "leaf_". */
#pragma once

#include "base/channel.h"
#include "ca/authority.h"

#include <openssl/ssl.h>

enum { LEAF_CACHE_HOSTS = 1024 }; /* Past it, the host that was used longest ago is dropped. */

struct leaf_cache;
struct leaf; /* Borrowed from the cache: use it at once, before any other call on the cache. */

/* `leaf` is NULL if none could be had, and `why` then says so. Both are borrowed for the call. */
typedef void leaf_callback(void *owner, const struct leaf *leaf, const char *why);

/* Embedded in its owner. A zeroed one is idle. */
struct leaf_wait {
    struct link link;
    leaf_callback *callback;
    void *owner;
};

/* Does no cryptography until the first miss. The channel is borrowed. NULL without memory. */
struct leaf_cache *leaf_cache_new(struct channel *keeper);
void leaf_cache_free(struct leaf_cache *cache); /* Waits are dropped, with no callback. */

/* Makes the leaves' key before it is needed. If that fails, the first miss tries again. */
void leaf_cache_prepare(struct leaf_cache *cache);

/* The host's leaf, or NULL on a miss. One that is getting old is renewed in the background. */
const struct leaf *leaf_cache_find(struct leaf_cache *cache, const struct host *host);
/* After a miss. The callback comes once, never from inside this call; all who wait for one host
 * share one request. False, with no callback to come, if memory ran out. */
MUST_USE bool leaf_cache_wait(struct leaf_cache *cache, const struct host *host,
                              struct leaf_wait *wait, leaf_callback *callback, void *owner);
void leaf_wait_cancel(struct leaf_wait *wait); /* Harmless on an idle one. */

/* Offer it each message from the keeper. False unless it is a well-formed one for the cache. */
bool leaf_cache_receive(struct leaf_cache *cache, struct message *message);

/* Gives a connection the certificate, its chain and its key. OpenSSL takes its own references. */
MUST_USE bool leaf_use(const struct leaf *leaf, SSL *ssl);

/* The keeper's half. Offer it each message from a worker thread; false if it asks for no leaf. */
bool leaf_serve(const struct authority *authority, struct channel *worker, struct message *message);
/* Call for each worker thread once the authority has been replaced: its cache starts afresh. */
void leaf_announce_rotation(struct channel *worker);
