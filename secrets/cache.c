/* A slot holds what the keeper last said of one secret. A binding holds the bundle that was made
 * of a rule's slots, and goes as soon as one of them changes; so a request costs one lookup. */
#include "secrets/cache.h"

#include "base/clock.h"
#include "base/table.h"
#include "secrets/protocol.h"

struct slot {
    struct table_entry entry;
    struct secret_name name;
    struct secret_cache *cache;
    struct buf current, earlier; /* As they came: lengths and bytes. */
    int64_t expires_ms;          /* 0 until a value has come. */
    struct timer asked;          /* Runs while an answer is due. */
    struct link waits;
};

struct binding_key {
    uint64_t inject, sandbox;
};

struct binding {
    struct table_entry entry;
    struct binding_key key;
    struct link link;
    struct secret_bundle *bundle;
    int64_t expires_ms;
    size_t slot_count;
    const struct slot *slots[];
};

struct secret_cache {
    struct loop *loop;
    struct channel *keeper;
    struct table slots, bindings;
    struct link oldest_bindings;
};

struct secret_cache *secret_cache_new(struct loop *loop, struct channel *keeper)
{
    struct secret_cache *cache = calloc(1, sizeof *cache);
    if (cache)
        *cache = (struct secret_cache){.loop = loop, .keeper = keeper};
    return cache;
}

static void binding_free(struct secret_cache *cache, struct binding *binding)
{
    table_remove(&cache->bindings, &binding->entry);
    list_remove(&binding->link);
    secret_bundle_release(binding->bundle);
    free(binding);
}

static bool binding_uses(const struct binding *binding, const struct slot *slot)
{
    for (size_t i = 0; i < binding->slot_count; i++)
        if (binding->slots[i] == slot)
            return true;
    return false;
}

static void slot_unbind(const struct slot *slot)
{
    LIST_EACH (link, &slot->cache->oldest_bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (binding_uses(binding, slot))
            binding_free(slot->cache, binding);
    }
}

static void slot_free(struct slot *slot)
{
    slot_unbind(slot);
    table_remove(&slot->cache->slots, &slot->entry);
    timer_stop(&slot->asked);
    buf_free(&slot->current);
    buf_free(&slot->earlier);
    free(slot);
}

void secret_cache_unbind_all(struct secret_cache *cache)
{
    for (struct link *link; (link = list_pop(&cache->oldest_bindings));)
        binding_free(cache, CONTAINER_OF(link, struct binding, link));
}

void secret_cache_free(struct secret_cache *cache)
{
    if (!cache)
        return;
    secret_cache_unbind_all(cache);
    for (struct table_entry *entry = table_next(&cache->slots, NULL), *next; entry; entry = next) {
        next = table_next(&cache->slots, entry);
        slot_free(CONTAINER_OF(entry, struct slot, entry));
    }
    table_free(&cache->slots);
    table_free(&cache->bindings);
    free(cache);
}

static struct slot *slot_find(const struct secret_cache *cache, struct secret_name name)
{
    struct table_entry *entry = table_find(&cache->slots, secret_name_bytes(&name));
    return entry ? CONTAINER_OF(entry, struct slot, entry) : NULL;
}

static bool slot_usable(const struct slot *slot)
{
    return slot && slot->expires_ms > clock_ms();
}

static void split_fields(struct slice bytes, struct secret_fields *fields)
{
    uint32_t len;
    fields->count = 0;
    while (fields->count < SECRET_MAX_FIELDS && slice_take_u32(&bytes, &len) &&
           slice_take(&bytes, len, &fields->at[fields->count]))
        fields->count++;
}

static bool binding_fill(const struct secret_cache *cache, struct binding *binding,
                         const struct secret_need *need)
{
    const struct inject_spec *inject = need->inject;
    struct secret_fields current[INJECT_MAX_SECRETS], earlier[INJECT_MAX_SECRETS];
    binding->expires_ms = SECRET_NEVER;
    for (size_t i = 0; i < inject->secret_count; i++) {
        const struct slot *slot =
            slot_find(cache, secret_name_of(inject->secrets[i], need->sandbox));
        if (!slot_usable(slot))
            return false;
        split_fields(buf_slice(&slot->current), &current[i]);
        split_fields(buf_slice(&slot->earlier), &earlier[i]);
        if (current[i].count != inject->secrets[i]->field_count)
            return false;
        binding->slots[binding->slot_count++] = slot;
        binding->expires_ms = LESSER(binding->expires_ms, slot->expires_ms);
    }
    binding->bundle = secret_bundle_new(inject, current, earlier);
    return binding->bundle != NULL;
}

static struct binding *binding_new(struct secret_cache *cache, const struct secret_need *need,
                                   struct binding_key key)
{
    struct binding *binding =
        calloc(1, sizeof *binding + need->inject->secret_count * sizeof binding->slots[0]);
    if (!binding)
        return NULL;
    binding->key = key;
    if (!binding_fill(cache, binding, need) ||
        !table_add(&cache->bindings, &binding->entry,
                   (struct slice){(const char *)&binding->key, sizeof key})) {
        secret_bundle_release(binding->bundle);
        free(binding);
        return NULL;
    }
    if (cache->bindings.count > SECRET_CACHE_BUNDLES)
        binding_free(cache,
                     CONTAINER_OF(list_first(&cache->oldest_bindings), struct binding, link));
    list_append(&cache->oldest_bindings, &binding->link);
    return binding;
}

struct secret_bundle *secret_cache_get(struct secret_cache *cache, const struct secret_need *need)
{
    struct binding_key key = {need->inject->serial, need->inject->minted ? need->sandbox : 0};
    struct table_entry *entry =
        table_find(&cache->bindings, (struct slice){(const char *)&key, sizeof key});
    struct binding *binding =
        entry ? CONTAINER_OF(entry, struct binding, entry) : binding_new(cache, need, key);
    if (!binding || (binding->expires_ms != SECRET_NEVER && binding->expires_ms <= clock_ms()))
        return NULL;
    return secret_bundle_hold(binding->bundle);
}

static void wait_fail(void *owner)
{
    struct secret_wait *wait = owner;
    wait->callback(wait->owner, NULL, wait->missing);
}

static void slot_wake(struct slot *slot, loop_callback *next_step)
{
    timer_stop(&slot->asked);
    for (struct link *link; (link = list_pop(&slot->waits));) {
        struct secret_wait *wait = CONTAINER_OF(link, struct secret_wait, link);
        task_schedule(slot->cache->loop, &wait->task, next_step, wait);
    }
}

/* A slot that has had a value stays, so that the value is still scrubbed after the next comes. */
static void slot_give_up(void *owner)
{
    struct slot *slot = owner;
    slot_wake(slot, wait_fail);
    if (slot->expires_ms == 0)
        slot_free(slot);
}

static struct slot *slot_new(struct secret_cache *cache, struct secret_name name)
{
    struct slot *slot = calloc(1, sizeof *slot);
    if (!slot)
        return NULL;
    slot->name = name;
    slot->cache = cache;
    timer_init(&slot->asked, cache->loop, slot_give_up, slot);
    if (table_add(&cache->slots, &slot->entry, secret_name_bytes(&slot->name)))
        return slot;
    free(slot);
    return NULL;
}

static void slot_ask(struct slot *slot, const char *sandbox_id)
{
    if (timer_running(&slot->asked))
        return;
    timer_start(&slot->asked, SECRET_WAIT_MS);
    json_t *json = secret_message("secret_get", &slot->name);
    /* An id that is not UTF-8 is left out. It only labels events and sessions. */
    json_object_set_new(json, "id", json_string(sandbox_id));
    channel_send(slot->cache->keeper, (struct message){.json = json});
}

/* Asks for all that is lacking at once, and waits for the last of them. */
static void wait_step(void *owner)
{
    struct secret_wait *wait = owner;
    const struct inject_spec *inject = wait->need.inject;
    struct slot *awaited = NULL;
    for (size_t i = 0; i < inject->secret_count; i++) {
        struct secret_name name = secret_name_of(inject->secrets[i], wait->need.sandbox);
        struct slot *slot = slot_find(wait->cache, name);
        if (slot_usable(slot))
            continue;
        wait->missing = inject->secrets[i]->name;
        awaited = slot ? slot : slot_new(wait->cache, name);
        if (!awaited)
            break;
        slot_ask(awaited, wait->need.sandbox_id);
    }
    if (awaited)
        list_append(&awaited->waits, &wait->link);
    else
        wait->callback(wait->owner, secret_cache_get(wait->cache, &wait->need), wait->missing);
}

void secret_cache_wait(struct secret_cache *cache, struct secret_wait *wait,
                       const struct secret_need *need, secret_callback *callback, void *owner)
{
    const struct inject_spec *inject = need->inject;
    *wait = (struct secret_wait){.cache = cache,
                                 .need = *need,
                                 .missing = inject->secret_count ? inject->secrets[0]->name : "",
                                 .callback = callback,
                                 .owner = owner};
    task_schedule(cache->loop, &wait->task, wait_step, wait);
}

void secret_wait_cancel(struct secret_wait *wait)
{
    list_remove(&wait->link);
    task_cancel(&wait->task);
}

static void slot_update(struct slot *slot, const struct message *message)
{
    slot_unbind(slot);
    if (!slice_equal(buf_slice(&slot->current), message->bytes)) {
        buf_free(&slot->earlier);
        slot->earlier = slot->current;
        slot->current = (struct buf){.sensitive = true};
        buf_add(&slot->current, message->bytes);
    }
    slot->expires_ms = slot->current.failed ? 0 : message_number(message, "expires");
    if (slot_usable(slot))
        slot_wake(slot, wait_step);
    else
        slot_give_up(slot);
}

/* NULL for a secret that this thread never asked for. */
static struct slot *slot_named_in(const struct secret_cache *cache, const struct message *message)
{
    struct secret_name name;
    return secret_name_read(message, &name) ? slot_find(cache, name) : NULL;
}

static void on_value(void *cache, struct message *message)
{
    struct slot *slot = slot_named_in(cache, message);
    if (slot)
        slot_update(slot, message);
}

static void on_missing(void *cache, struct message *message)
{
    struct slot *slot = slot_named_in(cache, message);
    if (slot)
        slot_give_up(slot);
}

static void on_drop(void *cache, struct message *message)
{
    struct slot *slot = slot_named_in(cache, message);
    if (!slot)
        return;
    slot_wake(slot, wait_fail);
    slot_free(slot);
}

bool secret_cache_receive(struct secret_cache *cache, struct message *message)
{
    static const struct message_row rows[] = {
        {"secret_value", ANY_PHASE, on_value, {SECRET_NAME_MEMBERS, {"expires", MEMBER_NUMBER}}},
        {"secret_missing", ANY_PHASE, on_missing, {SECRET_NAME_MEMBERS}},
        {"secret_drop", ANY_PHASE, on_drop, {SECRET_NAME_MEMBERS}},
        {0},
    };
    struct problem problem;
    return message_dispatch(rows, 0, cache, message, &problem) == DISPATCH_HANDLED;
}
