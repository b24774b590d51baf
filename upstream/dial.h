/* One new connection to an origin: resolve, guard, connect, pass the parent proxy, verify. */
#pragma once

#include "http/connection.h"
#include "upstream/guard.h"
#include "upstream/settings.h"

struct dial_outcome {
    enum fault fault;
    const char *reason, *hint; /* With a fault; borrowed for the call. */
    struct stream *transport;  /* Without one; the callee owns it. */
    struct endpoint address;
    bool needs_permit;   /* The guard passed it only because the request's permit covers it. */
    bool verified;       /* The origin's certificate and name were checked. */
    bool ends_at_parent; /* Plain HTTP, to be sent to the parent in absolute form. */
    enum http_version version;
};

struct dial;
typedef void dial_callback(void *owner, struct dial_outcome *outcome);

/* Calls back once, from the loop, and then frees the dial; NULL without memory. All is borrowed
 * until then, and `session` (which may be NULL) for as long as the transport is read. A dial must
 * be cancelled when settings_update reports a change. */
struct dial *dial_start(const struct settings *settings, const struct upstream_request *request,
                        SSL_SESSION **session, dial_callback *done, void *owner);
void dial_cancel(struct dial *dial); /* Ignores NULL. */
