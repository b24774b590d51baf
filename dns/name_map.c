#include "dns/name_map.h"

#include "base/list.h"
#include "base/table.h"

#include <pthread.h>
#include <stdatomic.h>

struct name_table {
    pthread_mutex_t lock;
    struct table by_name, by_address;
    struct link by_use;        /* The longest unused first. */
    struct saved_names *saved; /* May be NULL. */
    uint64_t used_slots[NAME_MAP_NAMES / 64];
};

struct mapping {
    struct table_entry name_entry, address_entry;
    struct link use;
    struct address address;
    unsigned slot; /* In the saved copy. */
    char name[];
};

/* The range without its first and last address, which some clients take for no host. */
struct span {
    uint32_t first, count;
};

static struct span span_of(const struct address_range *range)
{
    uint64_t size = (uint64_t)1 << (128 - GREATER(range->bits, 96));
    uint32_t first = address_to_v4(&range->first);
    return size > 2 ? (struct span){first + 1, (uint32_t)(size - 2)}
                    : (struct span){first, (uint32_t)size};
}

static struct slice address_key(const struct address *address)
{
    return (struct slice){(const char *)address->bytes, sizeof address->bytes};
}

/* FNV-1a: unlike table_hash, the same in every process. */
static uint64_t stable_hash(struct slice name)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < name.len; i++)
        hash = (hash ^ (uint8_t)name.at[i]) * 0x100000001b3U;
    return hash;
}

/* A collision starts afresh from a keyed hash, so chosen names cannot build a long run to walk. */
static struct address unused_address(const struct name_table *table, struct span span,
                                     struct slice name)
{
    struct address address =
        address_from_v4(span.first + (uint32_t)(stable_hash(name) % span.count));
    for (uint64_t next = table_hash(name) / 2;
         table_find(&table->by_address, address_key(&address)); next++)
        address = address_from_v4(span.first + (uint32_t)(next % span.count));
    return address;
}

static void use_slot(struct name_table *table, struct mapping *mapping, unsigned slot)
{
    mapping->slot = slot;
    table->used_slots[slot / 64] |= UINT64_C(1) << slot % 64;
}

/* Takes the first free slot, so that a small map touches few pages of the copy. */
static void save(struct name_table *table, struct mapping *mapping, struct slice name)
{
    unsigned word = 0;
    while (table->used_slots[word] == UINT64_MAX)
        word++;
    use_slot(table, mapping, word * 64 + (unsigned)__builtin_ctzll(~table->used_slots[word]));
    struct saved_name *slot = &table->saved->slots[mapping->slot];
    slot->len = 0;
    slot->address = mapping->address;
    memcpy(slot->text, name.at, name.len);
    slot->len = (uint8_t)name.len;
    if (table->saved->count <= mapping->slot)
        table->saved->count = mapping->slot + 1;
}

static void forget(struct name_table *table, struct mapping *mapping)
{
    if (table->saved) {
        table->saved->slots[mapping->slot].len = 0;
        table->used_slots[mapping->slot / 64] &= ~(UINT64_C(1) << mapping->slot % 64);
    }
    table_remove(&table->by_name, &mapping->name_entry);
    table_remove(&table->by_address, &mapping->address_entry);
    list_remove(&mapping->use);
    free(mapping);
}

static void keep_at_most(struct name_table *table, size_t count)
{
    LIST_EACH (link, &table->by_use) {
        if (table->by_name.count <= count)
            return;
        forget(table, CONTAINER_OF(link, struct mapping, use));
    }
}

static void mark_used(struct name_table *table, struct mapping *mapping)
{
    list_remove(&mapping->use);
    list_append(&table->by_use, &mapping->use);
}

static struct mapping *add_mapping(struct name_table *table, struct slice name,
                                   struct address address)
{
    struct mapping *mapping = calloc(1, sizeof *mapping + name.len);
    if (!mapping)
        return NULL;
    memcpy(mapping->name, name.at, name.len);
    mapping->address = address;
    if (table_add(&table->by_name, &mapping->name_entry, (struct slice){mapping->name, name.len})) {
        if (table_add(&table->by_address, &mapping->address_entry, address_key(&mapping->address)))
            return mapping;
        table_remove(&table->by_name, &mapping->name_entry);
    }
    free(mapping);
    return NULL;
}

static struct mapping *remember(struct name_table *table, struct span span, struct slice name)
{
    keep_at_most(table, LESSER((span.count - 1) / 2, NAME_MAP_NAMES - 1U));
    struct mapping *mapping = add_mapping(table, name, unused_address(table, span, name));
    if (mapping && table->saved)
        save(table, mapping, name);
    return mapping;
}

static struct name_table *table_of(struct name_map *map)
{
    struct name_table *table = atomic_load(&map->table);
    if (table)
        return table;
    struct name_table *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    fresh->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (atomic_compare_exchange_strong(&map->table, &table, fresh))
        return fresh;
    free(fresh);
    return table;
}

bool name_map_address(struct name_map *map, const struct address_range *range,
                      const struct host *name, struct address *address)
{
    struct name_table *table = table_of(map);
    if (!table)
        return false;
    pthread_mutex_lock(&table->lock);
    struct table_entry *entry = table_find(&table->by_name, host_slice(name));
    struct mapping *mapping = entry ? CONTAINER_OF(entry, struct mapping, name_entry) : NULL;
    /* A reload may have moved the range. */
    if (mapping && !address_in_range(&mapping->address, range)) {
        forget(table, mapping);
        mapping = NULL;
    }
    if (!mapping)
        mapping = remember(table, span_of(range), host_slice(name));
    if (mapping) {
        mark_used(table, mapping);
        *address = mapping->address;
    }
    pthread_mutex_unlock(&table->lock);
    return mapping != NULL;
}

bool name_map_name(struct name_map *map, const struct address *address, struct host *name)
{
    struct name_table *table = atomic_load(&map->table);
    if (!table)
        return false;
    pthread_mutex_lock(&table->lock);
    struct table_entry *entry = table_find(&table->by_address, address_key(address));
    bool found = false;
    if (entry) {
        struct mapping *mapping = CONTAINER_OF(entry, struct mapping, address_entry);
        mark_used(table, mapping);
        found = host_parse(mapping->name_entry.key, name);
    }
    pthread_mutex_unlock(&table->lock);
    return found;
}

bool name_map_keep_saved(struct name_map *map, struct saved_names *saved)
{
    struct name_table *table = table_of(map);
    if (!table)
        return false;
    for (unsigned i = 0; i < NAME_MAP_NAMES && i < saved->count; i++) {
        char text[HOST_MAX_BYTES];
        struct slice name = {text, saved->slots[i].len};
        struct address address = saved->slots[i].address;
        memcpy(text, saved->slots[i].text, sizeof text);
        if (!name.len || name.len > sizeof text || table_find(&table->by_name, name) ||
            table_find(&table->by_address, address_key(&address)))
            continue;
        struct mapping *mapping = add_mapping(table, name, address);
        if (!mapping)
            return false;
        use_slot(table, mapping, i);
        mark_used(table, mapping);
    }
    table->saved = saved;
    return true;
}

void name_map_free(struct name_map *map)
{
    struct name_table *table = atomic_exchange(&map->table, NULL);
    if (!table)
        return;
    table->saved = NULL; /* The copy stays as it is. */
    keep_at_most(table, 0);
    table_free(&table->by_name);
    table_free(&table->by_address);
    pthread_mutex_destroy(&table->lock);
    free(table);
}
