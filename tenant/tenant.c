#include "tenant/tenant.h"

#include "base/clock.h"
#include "base/quota.h"
#include "base/throttle.h"
#include "dns/name_map.h"
#include "tenant/overlay.h"

#include <pthread.h>

struct tenants {
    pthread_mutex_t lock;
    struct table live; /* Holds a reference to each. */
    size_t live_of_kind[TENANT_KINDS];
    uint64_t next_serial;
    tenant_end_handler *on_end;
    void *owner;
};

/* One allocation holds a tenant and all that it points to. */
struct tenant_block {
    struct tenant tenant;
    struct name_map names;
    struct throttle throttle;
    struct link ending; /* Between leaving the table and being announced. */
    const char *cause;
    char key[];
};

static struct tenant_block *block_of(struct tenant *tenant)
{
    return CONTAINER_OF(tenant, struct tenant_block, tenant);
}

struct tenant_part *tenant_adopt(_Atomic(struct tenant_part *) *slot, struct tenant_part *part)
{
    struct tenant_part *first = NULL;
    if (atomic_compare_exchange_strong(slot, &first, part))
        return part;
    part->free(part);
    return first;
}

struct tenant *tenant_hold(struct tenant *tenant)
{
    if (tenant)
        atomic_fetch_add_explicit(&tenant->references, 1, memory_order_relaxed);
    return tenant;
}

void tenant_release(struct tenant *tenant)
{
    if (!tenant)
        return;
    if (tenant->idle_ms)
        atomic_store_explicit(&tenant->used_ms, clock_ms(), memory_order_relaxed);
    if (atomic_fetch_sub_explicit(&tenant->references, 1, memory_order_acq_rel) != 1)
        return;
    struct tenant_part *ledger = tenant->ledger;
    if (ledger)
        ledger->free(ledger);
    overlay_release(tenant->overlay);
    name_map_free(tenant->names);
    if (tenant->saved_state)
        tenant->saved_state->free(tenant->saved_state);
    quota_free(tenant->quota);
    free(block_of(tenant));
}

struct tenants *tenants_new(tenant_end_handler *on_end, void *owner)
{
    struct tenants *tenants = must_calloc(1, sizeof *tenants);
    pthread_mutex_init(&tenants->lock, NULL);
    tenants->next_serial = TENANT_FIRST_OWN_SERIAL;
    tenants->on_end = on_end;
    tenants->owner = owner;
    return tenants;
}

void tenants_free(struct tenants *tenants)
{
    for (struct table_entry *entry = table_next(&tenants->live, NULL), *next; entry; entry = next) {
        next = table_next(&tenants->live, entry);
        tenant_release(CONTAINER_OF(entry, struct tenant, entry));
    }
    table_free(&tenants->live);
    pthread_mutex_destroy(&tenants->lock);
    free(tenants);
}

/* The key ends with the ruleset's name and the id, each with its NUL, so it serves as both. The
 * serial keeps apart two attached runs that were given one id. */
enum { KEY_PREFIX_BYTES = 1 + sizeof(uint64_t) };

static void write_key(const struct tenant_terms *terms, struct buf *key)
{
    buf_add_byte(key, (char)terms->kind);
    buf_add(key, (struct slice){(const char *)&terms->serial, sizeof terms->serial});
    buf_add_text(key, terms->ruleset);
    buf_add_byte(key, '\0');
    buf_add(key, terms->id);
    buf_add_byte(key, '\0');
}

static struct tenant *add_tenant(struct tenants *tenants, const struct tenant_terms *terms,
                                 struct slice key)
{
    INVARIANT(key.at);
    if (tenants->live_of_kind[terms->kind] >= TENANTS_MAX)
        return NULL;
    struct tenant_block *block = calloc(1, sizeof *block + key.len);
    if (!block)
        return NULL;
    memcpy(block->key, key.at, key.len);
    struct tenant *tenant = &block->tenant;
    tenant->kind = terms->kind;
    tenant->ruleset = block->key + KEY_PREFIX_BYTES;
    tenant->id = tenant->ruleset + strlen(tenant->ruleset) + 1;
    tenant->serial = terms->serial ? terms->serial : tenants->next_serial++;
    tenant->began_ms = clock_ms();
    tenant->names = &block->names;
    tenant->asks_unlisted = terms->asks_unlisted;
    tenant->in_fleet = terms->in_fleet;
    block->throttle.bytes_per_second = terms->bandwidth;
    tenant->throttle = terms->bandwidth ? &block->throttle : NULL;
    tenant->references = 1;
    tenant->first_issued_wall_ms = terms->issued_wall_ms;
    bool has_quota =
        tenant->kind != TENANT_DEFAULT; /* The default tenant stands for every client. */
    tenant->quota = has_quota ? quota_new() : NULL;
    if ((has_quota && !tenant->quota) ||
        !table_add(&tenants->live, &tenant->entry, (struct slice){block->key, key.len})) {
        tenant_release(tenant);
        return NULL;
    }
    tenants->live_of_kind[tenant->kind]++;
    return tenant;
}

static void renew(struct tenant *tenant, const struct tenant_terms *terms)
{
    tenant->idle_ms = terms->idle_ms;
    tenant->expires_wall_ms = GREATER(tenant->expires_wall_ms, terms->expires_wall_ms);
    tenant->first_issued_wall_ms = LESSER(tenant->first_issued_wall_ms, terms->issued_wall_ms);
    if (terms->issued_wall_ms >= tenant->last_issued_wall_ms) {
        tenant->last_issued_wall_ms = terms->issued_wall_ms;
        tenant->key_mark = terms->key_mark;
    }
}

struct tenant *tenants_obtain(struct tenants *tenants, const struct tenant_terms *terms)
{
    AUTO_BUF struct buf key = {0};
    write_key(terms, &key);
    if (key.failed || terms->id.len > TENANT_ID_BYTES || slice_has_byte(terms->id, '\0'))
        return NULL;

    pthread_mutex_lock(&tenants->lock);
    struct table_entry *entry = table_find(&tenants->live, buf_slice(&key));
    struct tenant *tenant = entry ? CONTAINER_OF(entry, struct tenant, entry)
                                  : add_tenant(tenants, terms, buf_slice(&key));
    if (tenant)
        renew(tenant_hold(tenant), terms);
    pthread_mutex_unlock(&tenants->lock);
    return tenant;
}

/* Under the lock. The table's reference moves to `ending`. */
static void mark_ended(struct tenants *tenants, struct tenant *tenant, const char *cause,
                       struct link *ending)
{
    table_remove(&tenants->live, &tenant->entry);
    tenants->live_of_kind[tenant->kind]--;
    tenant->ended = true;
    block_of(tenant)->cause = cause;
    list_append(ending, &block_of(tenant)->ending);
}

static void announce(struct tenants *tenants, struct link *ending)
{
    for (struct link *link; (link = list_pop(ending));) {
        struct tenant_block *block = CONTAINER_OF(link, struct tenant_block, ending);
        tenants->on_end(tenants->owner, &block->tenant, block->cause);
        tenant_release(&block->tenant);
    }
}

void tenants_end(struct tenants *tenants, struct tenant *tenant, const char *cause)
{
    struct link ending = {0};
    pthread_mutex_lock(&tenants->lock);
    if (!tenant->ended)
        mark_ended(tenants, tenant, cause, &ending);
    pthread_mutex_unlock(&tenants->lock);
    announce(tenants, &ending);
}

void tenants_end_if(struct tenants *tenants,
                    const char *(*verdict)(void *context, const struct tenant *tenant),
                    void *context)
{
    struct link ending = {0};
    pthread_mutex_lock(&tenants->lock);
    for (struct table_entry *entry = table_next(&tenants->live, NULL), *next; entry; entry = next) {
        next = table_next(&tenants->live, entry);
        struct tenant *tenant = CONTAINER_OF(entry, struct tenant, entry);
        const char *cause = verdict(context, tenant);
        if (cause)
            mark_ended(tenants, tenant, cause, &ending);
    }
    pthread_mutex_unlock(&tenants->lock);
    announce(tenants, &ending);
}

void tenants_each(struct tenants *tenants, void (*visit)(void *context, struct tenant *tenant),
                  void *context)
{
    pthread_mutex_lock(&tenants->lock);
    for (struct table_entry *entry = table_next(&tenants->live, NULL); entry;
         entry = table_next(&tenants->live, entry))
        visit(context, CONTAINER_OF(entry, struct tenant, entry));
    pthread_mutex_unlock(&tenants->lock);
}

struct moment {
    int64_t now_ms, wall_ms;
};

static const char *expiry_cause(void *context, const struct tenant *tenant)
{
    const struct moment *moment = context;
    if (tenant->expires_wall_ms && moment->wall_ms >= tenant->expires_wall_ms)
        return "expired";
    /* With the table's reference alone, no other can be taken while the lock is held. */
    if (tenant->idle_ms && tenant->references == 1 &&
        moment->now_ms - tenant->used_ms >= tenant->idle_ms)
        return "idle";
    return NULL;
}

void tenants_expire(struct tenants *tenants, int64_t now_ms, int64_t wall_ms)
{
    tenants_end_if(tenants, expiry_cause, &(struct moment){now_ms, wall_ms});
}

size_t tenants_count(struct tenants *tenants)
{
    pthread_mutex_lock(&tenants->lock);
    size_t count = tenants->live.count;
    pthread_mutex_unlock(&tenants->lock);
    return count;
}
