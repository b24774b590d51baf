/* Finds the addresses of origins, for one loop: static hosts, then /etc/hosts, then DNS through
 * c-ares, with a cache. Lookups of one name share one query. No file is needed. The answers are
 * not guarded: that is the caller's job. */
#pragma once

#include "base/fault.h"
#include "base/loop.h"
#include "base/url.h"

enum {
    LOOKUP_ADDRESSES = 16, /* Half for each family. */
    RESOLVER_NAMES = 4096, /* Cached or being asked for. */
    RESOLVER_TIMEOUT_MS = 5000,
    RESOLVER_MAX_TTL_MS = 300 * 1000,
    RESOLVER_ABSENT_TTL_MS = 2000, /* How long "no such name" is cached. */
};

struct resolver_host {
    struct slice name;
    struct address address; /* Repeat the name to give it more. */
};

struct resolver_config {
    const struct endpoint *servers; /* With none, those in resolv_conf; failing that, loopback. */
    size_t server_count;
    const struct resolver_host *hosts;
    size_t host_count;
    struct slice etc_hosts, resolv_conf; /* The text of the two files. */
    int64_t timeout_ms;                  /* 0 for RESOLVER_TIMEOUT_MS. */
};

/* Embedded in its owner. */
struct lookup {
    /* FAULT_NONE with at least one address, FAULT_DNS, FAULT_DNS_TIMEOUT or FAULT_NO_RESOURCES. */
    enum fault fault;
    bool absent;        /* With FAULT_DNS: the name has no address, as against a failure to ask. */
    const char *reason; /* With a fault, a static text such as "no such name". */
    struct address addresses[LOOKUP_ADDRESSES]; /* IPv4 first, each family in the order given. */
    size_t count;

    struct link link; /* The rest is the resolver's. */
    loop_callback *done;
    void *owner;
    const struct host *searched; /* NULL without a search. */
    size_t next_step;
    const char *failure; /* The first step's reason that was not "no such name". */
};

struct resolver;

/* Copies the configuration. c-ares starts with the first query. NULL without memory. */
struct resolver *resolver_new(struct loop *loop, const struct resolver_config *config);
/* Lookups that wait go on. If the servers change, the cache is emptied and they are asked afresh.
 * Without memory it fails and changes nothing. */
MUST_USE bool resolver_configure(struct resolver *resolver, const struct resolver_config *config);
/* Lookups that wait are cancelled. Not from inside a lookup's callback. Ignores NULL. */
void resolver_free(struct resolver *resolver);

/* True if `lookup` holds its result already, as it does for a host that is an address. Otherwise
 * `done` is called once, from the loop, unless the lookup is cancelled first. */
MUST_USE bool resolver_lookup(struct resolver *resolver, struct lookup *lookup,
                              const struct host *host, loop_callback *done, void *owner);
/* The same with resolv.conf's search list, for a name that the operator wrote, such as a store's.
 * Never for a sandbox's: a rule for one name would then reach another. Borrows `host` meanwhile. */
MUST_USE bool resolver_search(struct resolver *resolver, struct lookup *lookup,
                              const struct host *host, loop_callback *done, void *owner);
void lookup_cancel(struct lookup *lookup); /* Harmless on a zeroed or finished one. */
/* For record queries (dns/querier.h), which go to the same servers. */
struct querier *resolver_querier(struct resolver *resolver);
