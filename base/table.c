#include "base/table.h"

#include <pthread.h>

enum { FIRST_BUCKETS = 8 };

static uint64_t hash_key[2];
static pthread_once_t keyed = PTHREAD_ONCE_INIT;

static void choose_key(void)
{
    random_fill(hash_key, sizeof hash_key);
}

static inline uint64_t rotate(uint64_t x, int bits)
{
    return x << bits | x >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

/* SipHash-1-3. OpenSSL's needs a context for each call, which costs more than the hash. */
uint64_t table_hash(struct slice key)
{
    pthread_once(&keyed, choose_key);
    uint64_t v[] = {hash_key[0] ^ 0x736f6d6570736575U, hash_key[1] ^ 0x646f72616e646f6dU,
                    hash_key[0] ^ 0x6c7967656e657261U, hash_key[1] ^ 0x7465646279746573U};
    uint64_t last = (uint64_t)key.len << 56, word;
    for (; key.len >= sizeof word; key = slice_after(key, sizeof word)) {
        memcpy(&word, key.at, sizeof word);
        absorb(v, word);
    }
    for (size_t i = 0; i < key.len; i++)
        last |= (uint64_t)(uint8_t)key.at[i] << (8 * i);
    absorb(v, last);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static struct table_entry **bucket(const struct table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

struct table_entry *table_find(const struct table *table, struct slice key)
{
    if (!table->count)
        return NULL;
    uint64_t hash = table_hash(key);
    struct table_entry *entry = *bucket(table, hash);
    while (entry && !(entry->hash == hash && slice_equal(entry->key, key)))
        entry = entry->next;
    return entry;
}

static void insert(struct table *table, struct table_entry *entry)
{
    struct table_entry **first = bucket(table, entry->hash);
    entry->next = *first;
    *first = entry;
    table->count++;
}

/* A table that cannot grow still works, with longer chains. */
static void grow(struct table *table)
{
    struct table larger = {.bucket_count = GREATER(table->bucket_count * 2, FIRST_BUCKETS)};
    larger.buckets = calloc(larger.bucket_count, sizeof *larger.buckets);
    if (!larger.buckets)
        return;
    for (size_t i = 0; i < table->bucket_count; i++)
        for (struct table_entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            insert(&larger, entry);
        }
    free(table->buckets);
    *table = larger;
}

bool table_add(struct table *table, struct table_entry *entry, struct slice key)
{
    if (table->count >= table->bucket_count)
        grow(table);
    if (!table->buckets)
        return false;
    entry->key = key;
    entry->hash = table_hash(key);
    insert(table, entry);
    return true;
}

void table_remove(struct table *table, struct table_entry *entry)
{
    struct table_entry **at = bucket(table, entry->hash);
    for (; *at != entry; at = &(*at)->next)
        INVARIANT(*at);
    *at = entry->next;
    table->count--;
}

struct table_entry *table_next(const struct table *table, const struct table_entry *entry)
{
    if (entry && entry->next)
        return entry->next;
    size_t i = entry ? (entry->hash & (table->bucket_count - 1)) + 1 : 0;
    for (; i < table->bucket_count; i++)
        if (table->buckets[i])
            return table->buckets[i];
    return NULL;
}

void table_free(struct table *table)
{
    free(table->buckets);
    *table = (struct table){0};
}
