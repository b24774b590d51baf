/* The responses that yett makes itself. */
#pragma once

#include "base/stream.h"
#include "http/stream.h"
#include "proxy/filter/exchange.h"

/* Never empty: a reply that has none gets the usual one for its fault. */
struct slice reply_reason(const struct reply *reply);
struct slice reply_hint(const struct reply *reply);

/* Both send x->reply whole, and set x->status. The second is for a CONNECT that has left HTTP. */
void reply_send(struct exchange *x, struct http_stream *client);
void reply_send_raw(struct exchange *x, struct stream *client);
