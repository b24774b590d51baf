/* The responses that yett makes itself. */
#pragma once

#include "base/stream.h"
#include "http/stream.h"
#include "proxy/filter/exchange.h"

#define REASON_REVOKED "this sandbox has ended, or its access was withdrawn"

/* Sets the fault, the reason and the hint for what the rules refused. */
void reply_explain(struct reply *reply, struct arena *arena, const struct decision *decision,
                   const struct policy_query *query);
/* Names the rule that would pass a connection through unread. */
struct slice hint_for_tunnel(struct arena *arena, const struct host *host, uint16_t port, bool tls);

/* Never empty: a reply that has none gets the usual one for its fault. */
struct slice reply_reason(const struct reply *reply);
struct slice reply_hint(const struct reply *reply);

void reply_send(struct exchange *x, struct http_stream *client);       /* Whole. Sets x->status. */
void reply_send_raw(const struct reply *reply, struct stream *client); /* In answer to a CONNECT. */
