/* One request to the service, and its response.
 *
 * A handler either answers at once, or calls api_read_body or api_follow and answers later. Until
 * then the body waits. The request is released by api_reply_end, api_cut, any of the calls that
 * send a whole reply, or just before on_gone. After that no callback comes and every call here does
 * nothing, and its memory lasts until the loop's turn has ended. */
#pragma once

#include "base/buf.h"
#include "base/loop.h"
#include "http/stream.h"

#include <jansson.h>

enum { API_JSON_BYTES = MIB, API_BODY_MS = 60 * 1000, API_PARAMETERS = 4 };

#define API_STREAMED UINT64_MAX

struct api;
struct api_key;
struct api_sandbox;
struct route;

/* Any may be NULL. The first three are as in http/stream.h, and come only from the loop. */
struct api_request_events {
    size_t (*on_data)(void *owner, struct slice bytes); /* Without it, the body is dropped. */
    void (*on_end)(void *owner);
    void (*on_drain)(void *owner);
    /* The client has left, or the sandbox has been paused or has ended. */
    void (*on_gone)(void *owner);
};

/* A place in line for something that a sandbox will do. Taking it out of its list cancels it.
 * `failure` is NULL on success. `result` is borrowed, and may be NULL. */
struct api_wait {
    struct link link;
    void (*done)(void *owner, json_t *result, const char *failure);
    void *owner;
    int64_t serial;
};

/* Takes each wait out of the list, and calls it. One that waits there again is left for later. */
void api_waits_call(struct link *waits, json_t *result, const char *failure);

struct api_request {
    struct api *api;
    struct arena arena;
    struct http_stream *stream; /* NULL once released. Only to send a head that needs more. */
    struct http_head *head;
    struct slice path, query; /* As sent; the query without its '?'. */
    struct buf body;          /* After api_read_body. */
    json_t *json;             /* The body of a request to the API itself: always an object. */

    const struct route *route; /* These three are for the API itself. */
    struct api_key *key;
    const char *parameters[API_PARAMETERS]; /* What the route's '*'s matched, decoded. */
    struct api_sandbox *sandbox;
    uint16_t port; /* Into a sandbox. */
    /* In a fleet: the ids of the nodes that it has been to, joined by ','; and whether the last of
     * them only asks what this node has (api/fleet/broadcast.h). */
    struct slice via;
    bool is_broadcast;

    struct api_wait wait;  /* Cancelled when the request is released. */
    struct link in_flight; /* Among those into its sandbox. */
    bool replied;          /* The final head has been sent. Set it if you send that yourself. */

    /* The rest is private. */
    struct loop *loop;
    struct http_fields reply_fields;
    const struct api_request_events *events;
    void *owner;
    void (*on_body)(struct api_request *);
    size_t most_bytes;
    bool ended, continued;
    struct timer body_deadline;
    struct task task;
};

/* For the server. NULL, having released the stream, without memory. */
struct api_request *api_request_new(struct api *, struct loop *, struct http_stream *,
                                    struct http_head *);

bool api_method_is(const struct api_request *, const char *method);
struct slice api_header(const struct api_request *, const char *name); /* Or empty. */
/* Decoded, in the request's arena; NULL if it is absent. Several of one name are joined by ','. */
const char *api_query(struct api_request *, const char *name);
/* Of a query or a form: '+' is a space. Never NULL. A NUL in it becomes U+FFFD. */
const char *api_decode(struct api_request *, struct slice text, bool plus_is_space);

/* Collects the body and calls back, or else answers 408 or 413. */
void api_read_body(struct api_request *, size_t most_bytes, void (*done)(struct api_request *));
/* Lets the body flow. It may be called again, and after api_read_body has called back; on_end
 * comes once each time. `events` is not copied. */
void api_follow(struct api_request *, const struct api_request_events *events, void *owner);
void api_resume_body(struct api_request *); /* After on_data took less than it was offered. */

void api_reply_header(struct api_request *, const char *name, struct slice value); /* Copies it. */
/* `type` may be NULL, and `length` API_STREAMED. */
void api_reply_head(struct api_request *, unsigned status, const char *type, uint64_t length);
void api_reply_data(struct api_request *, struct slice bytes);
bool api_reply_congested(struct api_request *); /* If true, on_drain follows. */
void api_reply_end(struct api_request *);
void api_cut(struct api_request *); /* The client sees that the response is not whole. */
/* Cuts it as above, or answers with an error if no head has been sent; then calls on_gone. */
void api_interrupt(struct api_request *, unsigned status, const char *message);

/* Whole replies. */
void api_reply(struct api_request *, unsigned status, const char *type, struct slice body);
void api_reply_json(struct api_request *, unsigned status, json_t *body); /* Takes the reference. */
/* {"code": status, "message": ...}. Returns false, for `return api_fail(...)`. */
bool api_fail(struct api_request *, unsigned status, const char *format, ...) PRINTF_LIKE(3, 4);
