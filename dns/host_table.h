/* What a resolver knows without asking: static hosts, /etc/hosts, which servers to ask, and the
 * search list. */
#pragma once

#include "base/arena.h"
#include "base/table.h"
#include "dns/resolver.h"

enum { RESOLVER_SERVERS = 8, RESOLVER_SEARCH_DOMAINS = 32 /* As many as Kubernetes permits. */ };

struct host_table {
    struct arena arena;
    struct table by_name;
    struct slice search[RESOLVER_SEARCH_DOMAINS];
    size_t search_count;
    uint64_t ndots; /* A name with this many dots is tried as it is first; any other, last. */
};

struct server_list {
    struct endpoint servers[RESOLVER_SERVERS];
    size_t count;
};

/* Into a zeroed table, which needs freeing even after a failure. A static host hides /etc/hosts. */
MUST_USE bool host_table_fill(struct host_table *table, const struct resolver_config *config);
/* Adds the name's addresses to the lookup; false if it has none. */
MUST_USE bool host_table_find(const struct host_table *, const struct host *, struct lookup *);
/* The name to try at a step of a search, from 0 to search_count. False if it would be no name. */
MUST_USE bool host_table_candidate(const struct host_table *, const struct host *name, size_t step,
                                   struct host *candidate);
void host_table_free(struct host_table *table);

struct server_list server_list_choose(const struct resolver_config *config); /* Never empty. */

/* Keeps IPv4 first, and ignores a repeat and what exceeds its family's share. */
void lookup_add_address(struct lookup *lookup, const struct address *address);
