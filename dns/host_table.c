#include "dns/host_table.h"

enum { DNS_PORT = 53 };

struct listed_address {
    struct listed_address *next;
    struct address address;
};

struct listed_host {
    struct table_entry entry;
    struct listed_address *first, *last;
    bool is_static;
};

void lookup_add_address(struct lookup *lookup, const struct address *address)
{
    size_t v4_count = 0;
    for (size_t i = 0; i < lookup->count; i++) {
        if (address_equal(&lookup->addresses[i], address))
            return;
        v4_count += address_is_v4(&lookup->addresses[i]);
    }
    bool v4 = address_is_v4(address);
    if ((v4 ? v4_count : lookup->count - v4_count) == LOOKUP_ADDRESSES / 2)
        return;
    size_t place = v4 ? v4_count : lookup->count;
    for (size_t i = lookup->count++; i > place; i--)
        lookup->addresses[i] = lookup->addresses[i - 1];
    lookup->addresses[place] = *address;
}

static struct listed_host *find(const struct host_table *table, const struct host *name)
{
    struct table_entry *entry = table_find(&table->by_name, host_slice(name));
    return entry ? CONTAINER_OF(entry, struct listed_host, entry) : NULL;
}

/* Fails only without memory. As in the C library, an invalid name is skipped. */
static bool add(struct host_table *table, struct slice text, const struct address *address,
                bool is_static)
{
    struct host name;
    if (!host_parse(text, &name))
        return true;
    struct listed_host *host = find(table, &name);
    if (host && host->is_static != is_static)
        return true;

    struct listed_address *listed = ARENA_NEW(&table->arena, struct listed_address, 1);
    if (!listed)
        return false;
    listed->address = *address;
    if (host) {
        host->last = host->last->next = listed;
        return true;
    }
    host = ARENA_NEW(&table->arena, struct listed_host, 1);
    struct slice key = arena_copy(&table->arena, host_slice(&name));
    if (!host || table->arena.failed)
        return false;
    *host = (struct listed_host){.first = listed, .last = listed, .is_static = is_static};
    return table_add(&table->by_name, &host->entry, key);
}

static struct slice take_uncommented_line(struct slice *text)
{
    struct slice line = slice_take_item(text, '\n');
    return slice_first(line, slice_find_byte(line, '#'));
}

static struct slice take_word(struct slice *line)
{
    *line = slice_trim(*line);
    struct slice word =
        slice_first(*line, LESSER(slice_find_byte(*line, ' '), slice_find_byte(*line, '\t')));
    *line = slice_after(*line, word.len);
    return word;
}

/* As resolv.conf(5) says: the last `search` or `domain` line counts. */
static bool read_search_list(struct host_table *table, struct slice text)
{
    struct slice domains = {0};
    table->ndots = 1;
    while (text.len) {
        struct slice line = take_uncommented_line(&text), keyword = take_word(&line);
        if (slice_equal(keyword, SLICE("search")) || slice_equal(keyword, SLICE("domain")))
            domains = line;
        while (slice_equal(keyword, SLICE("options")) && line.len) {
            struct slice option = take_word(&line);
            uint64_t ndots;
            if (slice_take_prefix(&option, SLICE("ndots:")) && slice_to_u64(option, &ndots))
                table->ndots = ndots;
        }
    }
    while (domains.len && table->search_count < RESOLVER_SEARCH_DOMAINS) {
        struct host domain;
        if (host_parse(take_word(&domains), &domain) && !domain.is_address)
            table->search[table->search_count++] = arena_copy(&table->arena, host_slice(&domain));
    }
    return !table->arena.failed;
}

bool host_table_candidate(const struct host_table *table, const struct host *name, size_t step,
                          struct host *candidate)
{
    size_t dots = 0;
    for (size_t i = 0; i < name->len; i++)
        dots += name->text[i] == '.';
    bool as_is_first = dots >= table->ndots;
    if (step == (as_is_first ? 0 : table->search_count)) {
        *candidate = *name;
        return true;
    }
    char text[2 * HOST_MAX_BYTES + 2];
    snprintf(text, sizeof text, "%s.%.*s", name->text,
             SLICE_ARG(table->search[step - as_is_first]));
    return host_parse(slice_of(text), candidate);
}

bool host_table_fill(struct host_table *table, const struct resolver_config *config)
{
    for (size_t i = 0; i < config->host_count; i++)
        if (!add(table, config->hosts[i].name, &config->hosts[i].address, true))
            return false;
    for (struct slice text = config->etc_hosts; text.len;) {
        struct slice line = take_uncommented_line(&text);
        struct address address;
        if (!address_parse(take_word(&line), &address))
            continue;
        while (line.len)
            if (!add(table, take_word(&line), &address, false))
                return false;
    }
    return read_search_list(table, config->resolv_conf);
}

bool host_table_find(const struct host_table *table, const struct host *name, struct lookup *lookup)
{
    const struct listed_host *host = find(table, name);
    for (const struct listed_address *at = host ? host->first : NULL; at; at = at->next)
        lookup_add_address(lookup, &at->address);
    return host != NULL;
}

void host_table_free(struct host_table *table)
{
    table_free(&table->by_name);
    arena_free(&table->arena);
}

struct server_list server_list_choose(const struct resolver_config *config)
{
    struct server_list list = {0};
    for (; list.count < LESSER(config->server_count, COUNT_OF(list.servers)); list.count++)
        list.servers[list.count] = config->servers[list.count];
    if (list.count)
        return list;

    for (struct slice text = config->resolv_conf; text.len && list.count < RESOLVER_SERVERS;) {
        struct slice line = take_uncommented_line(&text);
        struct endpoint server = {.port = DNS_PORT};
        if (slice_equal(take_word(&line), SLICE("nameserver")) &&
            address_parse(take_word(&line), &server.address))
            list.servers[list.count++] = server;
    }
    if (!list.count)
        list.servers[list.count++] = (struct endpoint){address_from_v4(0x7f000001), DNS_PORT};
    return list;
}
