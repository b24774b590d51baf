/* Works out the one URL that a request is for, whichever way it came in. */
#pragma once

#include "proxy/exchange/exchanges.h"

/* What binds the requests of a connection to one name. */
struct client_destination {
    struct host host;
    uint16_t port;   /* 0: the client is talking to the proxy, and each request says where to. */
    bool named;      /* If not, `host` is just the address dialled, and SNI or Host may name it. */
    bool port_known; /* If not, the client dialled the listener itself, and Host gives the port. */
    bool tls;
    bool sni_differs; /* From a name that it had given before. Every request is refused. */
};

/* Sets x->url, applies the routes, and rewrites x->request to agree with the result. */
MUST_USE enum fault target_resolve(struct exchange *x,
                                   const struct client_destination *destination);
/* Sets x->url, if there is one, for a request that is refused anyway. It may be a CONNECT. */
void target_for_record(struct exchange *x, const struct client_destination *destination);
/* If the host is a synthetic address, replaces it with the name that it stands for, and says so.
 * `tenant` may be NULL. */
bool target_restore_name(const struct tenant *tenant, struct host *host);
