/* One sandbox's synthetic addresses, each of which stands for a name that it looked up. Any thread
 * may use a map. A zeroed one is empty and owns nothing. */
#pragma once

#include "base/url.h"

/* Past this, or half of the range, the name that has gone unused longest is forgotten. */
enum { NAME_MAP_NAMES = 4096 };

struct name_map {
    _Atomic(struct name_table *) table;
};

/* The name's address in `range`, which is IPv4. Barring a collision it depends on the name alone,
 * so what a client has cached stays right across a restart. Fails only for want of memory. */
MUST_USE bool name_map_address(struct name_map *map, const struct address_range *range,
                               const struct host *name, struct address *address);
/* The name that `address` stands for; false if there is none. */
MUST_USE bool name_map_name(struct name_map *map, const struct address *address, struct host *name);

/* A copy of a map, in memory that outlives the process. A zeroed one is empty. */
struct saved_names {
    uint32_t count; /* Of the slots that have ever been used. */
    struct saved_name {
        _Atomic uint8_t len; /* 0 if the slot is free, and while it is being written. */
        struct address address;
        char text[HOST_MAX_BYTES];
    } slots[NAME_MAP_NAMES];
};

/* Fills an empty map from the copy, which may be hostile, and then keeps the copy up to date. It is
 * borrowed for as long as the map is used. Fails only for want of memory. */
MUST_USE bool name_map_keep_saved(struct name_map *map, struct saved_names *saved);
void name_map_free(struct name_map *map); /* Once no other thread can reach it. */
