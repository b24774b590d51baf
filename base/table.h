/* An intrusive hash table keyed by bytes. A zeroed one is empty. The hash is keyed at random, so a
 * peer cannot choose names that collide. The user owns the entries and their keys. */
#pragma once

#include "base/slice.h"

struct table_entry {
    struct table_entry *next;
    struct slice key;
    uint64_t hash;
};

struct table {
    struct table_entry **buckets;
    size_t bucket_count, count;
};

uint64_t table_hash(struct slice key);
struct table_entry *table_find(const struct table *table, struct slice key);
/* The key must be absent, and must outlive the entry's stay. Fails only for want of memory. */
MUST_USE bool table_add(struct table *table, struct table_entry *entry, struct slice key);
void table_remove(struct table *table, struct table_entry *entry);
/* The entry after `entry`, or the first if that is NULL. Step on before removing one. */
struct table_entry *table_next(const struct table *table, const struct table_entry *entry);
void table_free(struct table *table); /* The buckets only. */
