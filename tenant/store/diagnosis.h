/* What to tell the operator when the store fails, or is set up in a way that loses data. */
#pragma once

#include "tenant/store/connection.h"

enum { STORE_ERROR_BYTES = 320, OUTAGE_CAUSES = 8 };

/* The cause of an error reply, and the fix. A reply to a login may quote the password, so of that
 * only the code is shown. */
void store_describe_error(struct slice reply, bool to_login, char out[STORE_ERROR_BYTES]);

/* The causes that have been reported since the store last worked. A zeroed one has none. */
struct outage {
    uint64_t causes[OUTAGE_CAUSES];
    size_t count;
};

/* True the first time that this outage has that cause, up to OUTAGE_CAUSES of them. */
bool outage_add_cause(struct outage *, const char *cause);

/* Embedded in its owner, zeroed. It must outlive the connection. */
struct eviction_check {
    struct store_command command;
    bool warned;
};

/* Call it when the connection comes up. It warns if the store may evict keys, and says nothing if
 * the store will not tell. */
void eviction_check_start(struct eviction_check *, struct store_connection *);
