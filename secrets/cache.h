/* The worker's side of secrets: one cache for each traffic thread. It asks the keeper
 * (secrets/store.h) for a value once, and is sent each new version from then on. */
#pragma once

#include "base/channel.h"
#include "base/fault.h"
#include "secrets/bundle.h"

enum { SECRET_WAIT_MS = 30 * 1000, SECRET_CACHE_BUNDLES = 4096 };

struct secret_cache;

/* The channel is borrowed. NULL without memory. */
struct secret_cache *secret_cache_new(struct loop *loop, struct channel *keeper);
void secret_cache_free(struct secret_cache *cache); /* Every wait must be over. Ignores NULL. */
/* After a reload: the old policy's rules will ask for their bundles no more. */
void secret_cache_unbind_all(struct secret_cache *cache);
/* False unless it is a well-formed message for the cache (secrets/protocol.h). */
bool secret_cache_receive(struct secret_cache *cache, struct message *message);

struct secret_need {
    const struct inject_spec *inject;
    uint64_t sandbox; /* Its serial. */
    const char *sandbox_id;
};

/* The fast path: a reference to the rule's secrets, or NULL if they have to be waited for. */
struct secret_bundle *secret_cache_get(struct secret_cache *cache, const struct secret_need *need);

/* The receiver owns the reference. Without one, `missing` names the secret that is out of reach.
 * The cause stays with the keeper, since a sandbox will read this. */
typedef void secret_callback(void *owner, struct secret_bundle *bundle, const char *missing);

/* Embedded in its owner. The members are private; a zeroed one waits for nothing. */
struct secret_wait {
    struct link link;
    struct task task;
    struct secret_cache *cache;
    struct secret_need need;
    const char *missing;
    secret_callback *callback;
    void *owner;
};

/* Calls back once, from the loop. What `need` points to is borrowed until then, or the cancel. */
void secret_cache_wait(struct secret_cache *cache, struct secret_wait *wait,
                       const struct secret_need *need, secret_callback *callback, void *owner);
void secret_wait_cancel(struct secret_wait *wait); /* Harmless if it waits for nothing. */
