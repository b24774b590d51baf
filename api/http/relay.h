/* Passes a request on to another server, and its response back, each as fast as it is taken. */
#pragma once

#include "api/http/request.h"

/* Embedded in its owner, zeroed. */
struct api_relay {
    struct api_request *request;
    struct http_stream *origin;
    /* Comes once, from the loop, when the relay has stopped. With a `failure` the request still
     * needs an answer. Without one it has been released. */
    void (*done)(void *owner, const char *failure);
    void *owner;
};

/* Set the four members first; it takes `origin`. Sends `head`, what api_read_body has collected,
 * and the rest of the body. `Expect` is answered here, and removed from the head. */
void api_relay_start(struct api_relay *, struct http_head *head);
void api_relay_stop(struct api_relay *); /* With no callback. Harmless on a stopped one. */
