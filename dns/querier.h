/* Asks DNS servers for a name's addresses or other records. All use of c-ares is behind this. */
#pragma once

#include "dns/host_table.h"

/* Once one family has given addresses, the other gets this long: some servers drop AAAA. */
enum { SECOND_FAMILY_MS = 250 };

/* Embedded in its owner. */
struct querier {
    struct loop *loop;
    struct server_list servers;
    int64_t timeout_ms;
    struct querier_channel *channel; /* NULL until the first query. */
};

/* The A and AAAA queries for one name. Embedded in its owner, zeroed. */
struct address_query {
    struct lookup result; /* Final when `done` is called, like `ttl_ms`. */
    int64_t ttl_ms;       /* For how long it may be used again. */

    struct query_handle *handles[2];
    struct timer timer;
    loop_callback *done;
    void *owner;
};

/* `done` is called once, from the loop, even if nothing could be sent. */
void querier_ask(struct querier *querier, struct address_query *query, const struct host *name,
                 loop_callback *done, void *owner);
void address_query_cancel(struct address_query *query); /* Harmless on a finished one. */

/* One query of any type, with no cache. Embedded in its owner, zeroed. */
struct record_query {
    struct buf response; /* When `done` is called: the server's message, or empty if none came. */

    struct record_handle *handle;
    struct timer timer;
    loop_callback *done;
    void *owner;
};

/* `done` is called once, from the loop, unless the query is cancelled first. */
void querier_ask_record(struct querier *querier, struct record_query *query,
                        const struct host *name, uint16_t type, loop_callback *done, void *owner);
/* Also frees the response, so call it on a finished one too. Harmless on a zeroed one. */
void record_query_cancel(struct record_query *query);

/* Closes the sockets, which fails record queries. Cancel every address query first. It may be used
 * again, with other settings. */
void querier_reset(struct querier *querier);
