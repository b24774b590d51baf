/* Carries one HTTP request to its origin, and the response back. */
#pragma once

#include "proxy/exchange/transit.h"

/* Takes the stream. The caller goes on to set the URL and judge the transit, or to deny it. Without
 * memory it releases the stream and returns NULL. */
struct transit *relay_new(struct pipeline *pipeline, struct tenant *tenant,
                          const struct address *peer, struct http_stream *client,
                          struct http_head *request, bool cleartext_http2);

/* Sends x.reply, which has no fault, in place of asking an origin. */
void relay_answer(struct transit *t);
