/* The route tables, and what the files of this folder call in each other. */
#pragma once

#include "api/http/members.h"
#include "api/sandboxes/record.h"
#include "api/templates/catalog.h"

enum { PAGE_MOST = 100 };

enum route_flag {
    ROUTE_OPEN = 1 << 0,    /* It needs no key. */
    ROUTE_STREAMS = 1 << 1, /* The handler reads the body itself, and `json` is NULL. */
    /* The first '*' names a sandbox of the key's, which is `sandbox`. It is running or paused: a
     * request waits while it starts or is being saved. */
    ROUTE_SANDBOX = 1 << 2,
    /* In a fleet that sandbox may be parked. For these it is first taken to this node, or is ended
     * in the store. Any other handler gets a view of it, and must answer without changing it. */
    ROUTE_RESUMES = 1 << 3,
    ROUTE_KILLS = 1 << 4,
    /* The handler reads the key's templates; or may change them, and then ends with
       templates_answer. */
    ROUTE_READS_CATALOG = 1 << 5,
    ROUTE_CHANGES_CATALOG = 1 << 6,
};

struct route {
    const char *method;  /* NULL for any. */
    const char *pattern; /* '*' is one segment, and a final "**" any rest. NULL ends the table. */
    void (*handle)(struct api_request *);
    unsigned flags;
};

/* dispatch.c lists the tables. The first row that matches is used. */
extern const struct route sandbox_routes[], listing_routes[], usage_routes[], snapshot_routes[],
    template_routes[], build_routes[], unbuilt_routes[];

/* For the API's listener, the fleet's, and `api.admin` (admin.c). */
void routes_dispatch(struct api_request *);
void routes_dispatch_from_node(struct api_request *);
void routes_dispatch_admin(struct api_request *);
void route_serve_readiness(struct api_request *);
void route_handle(struct api_request *); /* Runs its route, or runs it again after a wait. */
/* Sets the request's `wait`, and returns that. */
struct api_wait *route_wait(struct api_request *,
                            void (*done)(void *request, json_t *result, const char *failure));

/* elsewhere.c */
void route_refuse_absent(struct api_request *);
void route_find_elsewhere(struct api_request *); /* The route's sandbox, which is not here. */
/* Takes a parked sandbox to this node and then calls `again`, or passes the request on. */
void route_take_parked(struct api_request *, struct api_key *, json_t *parked,
                       void (*again)(void *request, json_t *result, const char *failure));
bool route_check_not_in_doubt(struct api_request *); /* Of its sandbox. Answers 503 if it is. */
/* True if it has forwarded the request to the node that has the build's uploads and log. With no
 * `build`, that is the entry's newest unfinished one. */
bool route_forward_to_builder(struct api_request *, const json_t *entry, const json_t *build);
const json_t *route_unfinished_build(const json_t *entry); /* The newest, or NULL. */

/* access.c */
/* If the request is for something inside a sandbox, serves or refuses it and returns true. */
bool access_serve(struct api_request *);
/* What follows PORT-ID. in a sandbox's host names, as this request's client can reach it. */
const char *access_domain(struct api_request *);

/* sandboxes.c */
/* The answer to a create: what a client needs to reach the sandbox. */
json_t *sandbox_describe_access(struct api_request *, const struct api_sandbox *);
/* The body's `timeout`, or the default. Answers 400 past the template's longest. */
MUST_USE bool sandbox_read_timeout(struct api_request *, const json_t *launch, int64_t *timeout_ms);

/* network.c. These check a `network` in place, and answer 400 or 501 if it cannot be honoured. */
MUST_USE bool network_check_new(struct api_request *, json_t *network);
void network_update(struct api_request *);

/* page.c. Takes `item`, and adds it to `rows`, which is an array. */
void page_add(json_t *rows, int64_t created_ms, const char *id, json_t *item);
/* The items that the query's `limit` and `nextToken` ask for; or NULL, having answered. */
json_t *page_take(struct api_request *, const json_t *rows, int64_t usual_limit);

/* templates.c. Those that fail have answered. */
MUST_USE bool templates_parse(struct api_request *, const char *text, struct template_reference *);
MUST_USE bool templates_check_tags(struct api_request *, const json_t *tags);
MUST_USE bool templates_check_room(struct api_request *, const char *name, const json_t *tags);
MUST_USE bool templates_save(struct api_request *, json_t *entry);
/* Answers once the changes have been stored. Takes `body`, which may be NULL. */
void templates_answer(struct api_request *, unsigned status, json_t *body);
json_t *templates_find_own(struct api_request *, const char *text, struct template_reference *);
json_t *templates_describe(const struct api *, const json_t *entry, const json_t *build);
