/* A sandbox that the gateway serves: what budgets, leases and events are keyed by.
 *
 * Tenants are shared by all traffic threads and reference-counted. The table of live tenants has
 * a lock, which is taken to find or end one and never to use one. */
#pragma once

#include "base/list.h"
#include "base/table.h"

#include <stdatomic.h>

/* TENANTS_MAX is for each kind, so that a client with many addresses cannot crowd out tokens or
 * runs. */
enum { TENANT_ID_BYTES = 256, TENANTS_MAX = 100000 };

/* The keeper numbers attached tenants from 1, and the table numbers the others from here. */
#define TENANT_FIRST_OWN_SERIAL (UINT64_C(1) << 40)

/* Tenants of different kinds are different tenants, whatever their ids. */
enum tenant_kind {
    TENANT_DEFAULT,     /* Every client of a gateway that has no `identity:`. */
    TENANT_ATTACHED,    /* A run whose supervisor handed its listeners in. */
    TENANT_SOURCE,      /* A source address. */
    TENANT_TOKEN,       /* A token's id. */
    TENANT_CERTIFICATE, /* A client certificate's name. */
};

enum { TENANT_KINDS = TENANT_CERTIFICATE + 1 };

struct tenant {
    /* These never change. */
    enum tenant_kind kind;
    const char *id;
    const char *ruleset; /* Its name under `policies:`; "" for the top level. */
    uint64_t serial;     /* Never reused: the key for pools, caches and leases. */
    int64_t began_ms;    /* On the steady clock. */
    bool asks_unlisted;  /* What no rule matches waits for approval. */
    bool in_fleet; /* An attached one that may go on at another gateway, so the store counts it. */
    struct name_map *names;    /* What its synthetic addresses stand for. */
    struct throttle *throttle; /* NULL if its bandwidth has no limit. */
    struct quota *quota;       /* Its share of the descriptors; may be NULL. */

    atomic_uint connections, streams; /* Open now, on all threads. Counted by the pipeline. */
    atomic_uint waiting;              /* For approval. Likewise. */
    atomic_size_t held_bytes;         /* Of bodies held for inspection. Likewise. */
    /* Once set it stays set, the tenant is served no more, and pipeline_rejudge is called on every
     * thread. */
    atomic_bool ended;
    _Atomic(struct tenant_part *) ledger; /* See tenant_adopt. */
    struct tenant_part *saved_state;      /* See tenant/saved_state.h. May be NULL. */
    /* Its own rules, or NULL. The control thread replaces them, and releases the old ones only
     * after every thread has begun a new turn of its loop. */
    _Atomic(const struct overlay *) overlay;

    /* The end of its life that the store was last told of. Only tenant/store/renewal.c uses it. */
    struct {
        int64_t end_ms;
        uint64_t epoch;
    } store_renewal;

    /* The table's own. */
    atomic_uint references;
    _Atomic int64_t used_ms;
    _Atomic int64_t idle_ms, expires_wall_ms; /* These two may be read from any thread. */
    /* Of the tokens that it was shown: the oldest and the newest, and the newest one's key. */
    int64_t first_issued_wall_ms, last_issued_wall_ms;
    uint64_t key_mark;
    struct table_entry entry;
};

/* State that another module keeps for a tenant. It is embedded there, and freed with the tenant, on
 * any thread. */
struct tenant_part {
    void (*free)(struct tenant_part *part);
};

/* Fills an empty slot. If another thread was first, frees `part`. Returns what the slot holds. */
struct tenant_part *tenant_adopt(_Atomic(struct tenant_part *) *slot, struct tenant_part *part);

struct tenant *tenant_hold(struct tenant *tenant); /* Returns it. Both ignore NULL. */
void tenant_release(struct tenant *tenant);

struct tenant_terms {
    enum tenant_kind kind;
    struct slice id;
    const char *ruleset;
    uint64_t serial;         /* Chosen by the keeper for an attached tenant; else 0. */
    uint64_t bandwidth;      /* Bytes a second; 0 for no limit. */
    int64_t idle_ms;         /* It ends once nothing has held it for this long; 0 for never. */
    int64_t expires_wall_ms; /* It ends then; 0 for never. The latest that was asked for counts. */
    int64_t issued_wall_ms;  /* These two are a token's. */
    uint64_t key_mark;
    bool asks_unlisted, in_fleet;
};

struct tenants;
/* Told of each tenant that ends, once, on the thread that ended it and outside the lock. */
typedef void tenant_end_handler(void *owner, struct tenant *tenant, const char *cause);

struct tenants *tenants_new(tenant_end_handler *on_end, void *owner);
void tenants_free(struct tenants *tenants); /* Drops the live ones, with no call to `on_end`. */

/* A reference to the live tenant of that kind, id and ruleset, which is made if there is none. NULL
 * without memory, past TENANTS_MAX, or for an id longer than TENANT_ID_BYTES. */
struct tenant *tenants_obtain(struct tenants *tenants, const struct tenant_terms *terms);
/* `cause` is a static word for the record, such as "revoked". Harmless on one that has ended. */
void tenants_end(struct tenants *tenants, struct tenant *tenant, const char *cause);
/* Ends each tenant for which `verdict` returns a cause. `verdict` runs under the lock. */
void tenants_end_if(struct tenants *tenants,
                    const char *(*verdict)(void *context, const struct tenant *tenant),
                    void *context);
/* `visit` runs under the lock. */
void tenants_each(struct tenants *tenants, void (*visit)(void *context, struct tenant *tenant),
                  void *context);
void tenants_expire(struct tenants *tenants, int64_t now_ms, int64_t wall_ms);
size_t tenants_count(struct tenants *tenants);
