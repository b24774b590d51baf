/* One HTTP request, from its head to the end of its response. */
#pragma once

#include "proxy/exchange/exchange.h"
#include "proxy/exchange/target.h"

/* A request as its connection received it. */
struct incoming_request {
    struct http_stream *stream;
    struct http_head *head;
    struct tenant *tenant; /* NULL only for one that is refused. */
    const struct address *peer;
    const struct client_destination *destination;
    uint64_t private_pool; /* If not 0, it uses these origin connections, not its sandbox's. */
    bool cleartext_http2;
};

/* Both take the stream, and do all the rest. */
void request_serve(struct exchanges *all, const struct incoming_request *in);
/* For one that its connection refuses. The reply's texts are copied. `rule` may be NULL. */
void request_refuse(struct exchanges *all, const struct incoming_request *in,
                    const struct reply *reply, const struct rule *rule);
