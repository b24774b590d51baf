/* The messages:
 *     leaf_request {host}, with the public key as its bytes
 *     leaf_reply {host, minted, expiry}, with the leaf and its chain as DER
 *     leaf_refused {host, why}
 *     leaf_rotated
 * A channel keeps their order, so every reply after a leaf_rotated is from the new authority. */
#include "ca/leaf_cache.h"

#include "base/clock.h"
#include "base/dispatch.h"
#include "base/table.h"
#include "ca/leaf.h"

enum {
    RENEW_RETRY_SECONDS = 60,
    EXPIRY_MARGIN_SECONDS = 5, /* So that a leaf outlasts the handshake that it starts. */
    CLOCK_SLIP_SECONDS = 3600, /* If the clock is set back by more, a leaf may not yet be valid. */
};

struct entry {
    struct table_entry by_host;
    struct link by_use; /* Unlinked exactly while a request is out, so that it is not evicted. */
    struct link waits;
    struct leaf leaf;
    int64_t minted, renew, expiry; /* Seconds since 1970; 0 with no leaf. */
    char host[];
};

struct leaf_cache {
    struct channel *keeper;
    struct leaf_maker maker;
    struct table entries;
    struct link by_use; /* The one used longest ago is first. */
};

struct leaf_cache *leaf_cache_new(struct channel *keeper)
{
    struct leaf_cache *cache = calloc(1, sizeof *cache);
    if (cache)
        cache->keeper = keeper;
    return cache;
}

void leaf_cache_prepare(struct leaf_cache *cache)
{
    UNUSED bool opened = leaf_maker_open(&cache->maker);
}

static void remove_entry(struct leaf_cache *cache, struct entry *entry)
{
    while (list_pop(&entry->waits))
        continue;
    table_remove(&cache->entries, &entry->by_host);
    list_remove(&entry->by_use);
    leaf_clear(&entry->leaf);
    free(entry);
}

static struct entry *entry_of(struct table_entry *found)
{
    return found ? CONTAINER_OF(found, struct entry, by_host) : NULL;
}

void leaf_cache_free(struct leaf_cache *cache)
{
    if (!cache)
        return;
    for (struct table_entry *at = table_next(&cache->entries, NULL), *next; at; at = next) {
        next = table_next(&cache->entries, at);
        remove_entry(cache, entry_of(at));
    }
    table_free(&cache->entries);
    leaf_maker_close(&cache->maker);
    free(cache);
}

static void send_request(struct leaf_cache *cache, struct entry *entry)
{
    list_remove(&entry->by_use);
    json_t *json = json_pack("{ss ss}", "type", "leaf_request", "host", entry->host);
    channel_send(cache->keeper,
                 (struct message){.json = json, .bytes = p256_point(&cache->maker.key)});
}

const struct leaf *leaf_cache_find(struct leaf_cache *cache, const struct host *host)
{
    struct entry *entry = entry_of(table_find(&cache->entries, host_slice(host)));
    int64_t now = clock_wall_ms() / 1000;
    if (!entry || now + EXPIRY_MARGIN_SECONDS > entry->expiry ||
        now + CLOCK_SLIP_SECONDS < entry->minted)
        return NULL;
    if (list_linked(&entry->by_use) && now >= entry->renew) {
        entry->renew = now + RENEW_RETRY_SECONDS;
        send_request(cache, entry);
    } else if (list_linked(&entry->by_use)) {
        list_remove(&entry->by_use);
        list_append(&cache->by_use, &entry->by_use);
    }
    return &entry->leaf;
}

static struct entry *add_entry(struct leaf_cache *cache, const struct host *host)
{
    struct link *oldest;
    while (cache->entries.count >= LEAF_CACHE_HOSTS && (oldest = list_pop(&cache->by_use)))
        remove_entry(cache, CONTAINER_OF(oldest, struct entry, by_use));
    struct entry *entry = calloc(1, sizeof *entry + host->len + 1);
    if (!entry)
        return NULL;
    memcpy(entry->host, host->text, host->len);
    if (!table_add(&cache->entries, &entry->by_host, (struct slice){entry->host, host->len})) {
        free(entry);
        return NULL;
    }
    list_append(&cache->by_use, &entry->by_use);
    return entry;
}

bool leaf_cache_wait(struct leaf_cache *cache, const struct host *host, struct leaf_wait *wait,
                     leaf_callback *callback, void *owner)
{
    if (!leaf_maker_open(&cache->maker))
        return false;
    struct entry *entry = entry_of(table_find(&cache->entries, host_slice(host)));
    if (!entry && !(entry = add_entry(cache, host)))
        return false;
    wait->callback = callback;
    wait->owner = owner;
    list_append(&entry->waits, &wait->link);
    if (list_linked(&entry->by_use))
        send_request(cache, entry);
    return true;
}

void leaf_wait_cancel(struct leaf_wait *wait)
{
    list_remove(&wait->link);
}

static void take_reply(void *owner, struct message *reply)
{
    struct leaf_cache *cache = owner;
    struct slice host = slice_of(message_text(reply, "host"));
    struct entry *entry = entry_of(table_find(&cache->entries, host));
    if (!entry || list_linked(&entry->by_use))
        return;
    const char *why = message_text(reply, "why");
    if (!*why && !leaf_parse(&entry->leaf, &cache->maker, reply->bytes))
        why = "the certificate from the keeper cannot be read";
    if (!*why) {
        entry->minted = message_number(reply, "minted");
        entry->expiry = message_number(reply, "expiry");
        entry->renew = entry->minted + (entry->expiry - entry->minted) / 2;
    }
    /* The entry rejoins the list afterwards, so that no callback can have it evicted. */
    for (struct link *link; (link = list_pop(&entry->waits));) {
        struct leaf_wait *wait = CONTAINER_OF(link, struct leaf_wait, link);
        wait->callback(wait->owner, *why ? NULL : &entry->leaf, *why ? why : NULL);
    }
    list_append(&cache->by_use, &entry->by_use);
}

static void forget_leaves(void *owner, UNUSED struct message *message)
{
    struct leaf_cache *cache = owner;
    for (struct table_entry *at = NULL; (at = table_next(&cache->entries, at));)
        entry_of(at)->expiry = 0;
}

bool leaf_cache_receive(struct leaf_cache *cache, struct message *message)
{
    static const struct message_row rows[] = {
        {"leaf_reply",
         ANY_PHASE,
         take_reply,
         {{"host", MEMBER_TEXT}, {"minted", MEMBER_NUMBER}, {"expiry", MEMBER_NUMBER}}},
        {"leaf_refused", ANY_PHASE, take_reply, {{"host", MEMBER_TEXT}, {"why", MEMBER_TEXT}}},
        {"leaf_rotated", ANY_PHASE, forget_leaves},
        {0},
    };
    struct problem problem;
    return message_dispatch(rows, 0, cache, message, &problem) == DISPATCH_HANDLED;
}

struct signer {
    const struct authority *authority;
    struct channel *worker;
};

static void sign_leaf(void *owner, struct message *message)
{
    const struct signer *signer = owner;
    const struct authority *authority = signer->authority;
    const char *name = message_text(message, "host");
    int64_t now = clock_wall_ms() / 1000, expiry;
    AUTO_BUF struct buf der = {0};
    struct problem problem = {"not a host's name"};
    struct host host;
    json_t *json;
    if (host_parse(slice_of(name), &host) &&
        authority_mint(authority, &host, message->bytes, now, &der, &expiry, &problem)) {
        buf_add(&der, authority_chain(authority));
        json = json_pack("{ss ss sI sI}", "type", "leaf_reply", "host", name, "minted",
                         (json_int_t)now, "expiry", (json_int_t)expiry);
    } else {
        json = json_pack("{ss ss ss}", "type", "leaf_refused", "host", name, "why", problem.text);
    }
    struct slice bytes = der.failed ? SLICE("") : buf_slice(&der);
    channel_send(signer->worker, (struct message){.json = json, .bytes = bytes});
}

bool leaf_serve(const struct authority *authority, struct channel *worker, struct message *message)
{
    static const struct message_row rows[] = {
        {"leaf_request", ANY_PHASE, sign_leaf, {{"host", MEMBER_TEXT}}},
        {0},
    };
    struct problem problem;
    return message_dispatch(rows, 0, &(struct signer){authority, worker}, message, &problem) ==
           DISPATCH_HANDLED;
}

void leaf_announce_rotation(struct channel *worker)
{
    channel_send(worker, (struct message){.json = json_pack("{ss}", "type", "leaf_rotated")});
}
