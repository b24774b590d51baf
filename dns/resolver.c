#include "dns/resolver.h"

#include "base/clock.h"
#include "dns/querier.h"

struct resolver {
    struct querier querier;
    struct host_table hosts;
    struct table by_name;
    struct link asking;   /* Entries whose query runs. Lookups wait on these alone. */
    struct link answered; /* The others, the longest unused first. */
};

struct entry {
    struct table_entry table_entry;
    struct link link;
    struct resolver *resolver;
    struct host name;
    struct address_query query;
    struct link waiters;
    int64_t expires_ms; /* STILL_ASKING while the query runs. */
};

enum { STILL_ASKING = -1 };

static void entry_free(struct entry *entry)
{
    while (list_pop(&entry->waiters))
        continue;
    address_query_cancel(&entry->query);
    table_remove(&entry->resolver->by_name, &entry->table_entry);
    list_remove(&entry->link);
    free(entry);
}

static void entries_free(struct link *entries)
{
    LIST_EACH (link, entries)
        entry_free(CONTAINER_OF(link, struct entry, link));
}

static void entry_move(struct entry *entry, struct link *list)
{
    list_remove(&entry->link);
    list_append(list, &entry->link);
}

static void copy_result(struct lookup *to, const struct lookup *from)
{
    to->fault = from->fault;
    to->reason = from->reason;
    to->absent = from->absent;
    to->count = from->count;
    memcpy(to->addresses, from->addresses, from->count * sizeof from->addresses[0]);
}

static bool search_on(struct resolver *resolver, struct lookup *lookup);

static void on_answer(void *owner)
{
    struct entry *entry = owner;
    struct resolver *resolver = entry->resolver;
    entry->expires_ms = clock_ms() + GREATER(entry->query.ttl_ms, 0);
    entry_move(entry, &resolver->answered);

    /* A callback may start lookups that evict or reuse the entry, so the waiters leave it first. */
    struct link waiters = {0}, *link;
    while ((link = list_pop(&entry->waiters))) {
        copy_result(CONTAINER_OF(link, struct lookup, link), &entry->query.result);
        list_append(&waiters, link);
    }
    while ((link = list_pop(&waiters))) {
        struct lookup *lookup = CONTAINER_OF(link, struct lookup, link);
        if (!lookup->searched || search_on(resolver, lookup))
            lookup->done(lookup->owner);
    }
}

static void entry_ask(struct entry *entry)
{
    entry->expires_ms = STILL_ASKING;
    querier_ask(&entry->resolver->querier, &entry->query, &entry->name, on_answer, entry);
}

/* A new entry counts as expired. */
static struct entry *entry_get(struct resolver *resolver, const struct host *name)
{
    struct table_entry *found = table_find(&resolver->by_name, host_slice(name));
    if (found)
        return CONTAINER_OF(found, struct entry, table_entry);

    if (resolver->by_name.count == RESOLVER_NAMES) {
        if (list_empty(&resolver->answered))
            return NULL;
        entry_free(CONTAINER_OF(list_first(&resolver->answered), struct entry, link));
    }
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    entry->resolver = resolver;
    entry->name = *name;
    if (table_add(&resolver->by_name, &entry->table_entry, host_slice(&entry->name)))
        return entry;
    free(entry);
    return NULL;
}

static bool find_locally(const struct resolver *resolver, struct lookup *lookup,
                         const struct host *host)
{
    if (host->is_address && address_parse(host_slice(host), &lookup->addresses[0])) {
        lookup->count = 1;
        return true;
    }
    return host_table_find(&resolver->hosts, host, lookup);
}

/* True if the lookup has its result; otherwise it waits. */
static bool find_in_dns(struct resolver *resolver, struct lookup *lookup, const struct host *host)
{
    struct entry *entry = entry_get(resolver, host);
    if (!entry) {
        lookup->fault = FAULT_NO_RESOURCES;
        lookup->reason = "too many names are being resolved at once";
        return true;
    }
    if (clock_ms() < entry->expires_ms) {
        entry_move(entry, &resolver->answered);
        copy_result(lookup, &entry->query.result);
        return true;
    }
    if (entry->expires_ms != STILL_ASKING) {
        entry_move(entry, &resolver->asking);
        entry_ask(entry);
    }
    list_append(&entry->waiters, &lookup->link);
    return false;
}

bool resolver_lookup(struct resolver *resolver, struct lookup *lookup, const struct host *host,
                     loop_callback *done, void *owner)
{
    *lookup = (struct lookup){.done = done, .owner = owner};
    return find_locally(resolver, lookup, host) || find_in_dns(resolver, lookup, host);
}

/* Tries the next names of a search while there is no address. Like the C library, it goes on after
 * a server's failure and stops at a timeout. True if the lookup has its result. */
static bool search_on(struct resolver *resolver, struct lookup *lookup)
{
    while (lookup->fault == FAULT_DNS) {
        if (!lookup->absent && !lookup->failure)
            lookup->failure = lookup->reason;
        if (lookup->next_step > resolver->hosts.search_count) {
            lookup->absent = !lookup->failure;
            lookup->reason = lookup->failure ? lookup->failure : lookup->reason;
            break;
        }
        struct host name;
        if (host_table_candidate(&resolver->hosts, lookup->searched, lookup->next_step++, &name) &&
            !find_in_dns(resolver, lookup, &name))
            return false;
    }
    return true;
}

bool resolver_search(struct resolver *resolver, struct lookup *lookup, const struct host *host,
                     loop_callback *done, void *owner)
{
    *lookup = (struct lookup){.done = done, .owner = owner, .searched = host};
    if (find_locally(resolver, lookup, host))
        return true;
    lookup->fault = FAULT_DNS;
    lookup->absent = true;
    return search_on(resolver, lookup);
}

void lookup_cancel(struct lookup *lookup)
{
    list_remove(&lookup->link);
}

static void use_servers(struct resolver *resolver, const struct server_list *servers,
                        int64_t timeout_ms)
{
    struct querier *querier = &resolver->querier;
    if (querier->timeout_ms == timeout_ms && querier->servers.count == servers->count &&
        memcmp(querier->servers.servers, servers->servers, sizeof servers->servers) == 0)
        return;
    entries_free(&resolver->answered);
    LIST_EACH (link, &resolver->asking)
        address_query_cancel(&CONTAINER_OF(link, struct entry, link)->query);
    querier_reset(querier);
    querier->servers = *servers;
    querier->timeout_ms = timeout_ms;
    LIST_EACH (link, &resolver->asking)
        entry_ask(CONTAINER_OF(link, struct entry, link));
}

bool resolver_configure(struct resolver *resolver, const struct resolver_config *config)
{
    struct host_table hosts = {0};
    if (!host_table_fill(&hosts, config)) {
        host_table_free(&hosts);
        return false;
    }
    host_table_free(&resolver->hosts);
    resolver->hosts = hosts;
    struct server_list servers = server_list_choose(config);
    use_servers(resolver, &servers, config->timeout_ms ? config->timeout_ms : RESOLVER_TIMEOUT_MS);
    return true;
}

struct resolver *resolver_new(struct loop *loop, const struct resolver_config *config)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver)
        return NULL;
    resolver->querier.loop = loop;
    if (resolver_configure(resolver, config))
        return resolver;
    free(resolver);
    return NULL;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    entries_free(&resolver->asking);
    entries_free(&resolver->answered);
    querier_reset(&resolver->querier);
    host_table_free(&resolver->hosts);
    table_free(&resolver->by_name);
    free(resolver);
}

struct querier *resolver_querier(struct resolver *resolver)
{
    return &resolver->querier;
}
