#include "api/fleet/directory.h"
#include "api/fleet/forward.h"
#include "api/routes/routes.h"

static const struct route own_routes[] = {{"GET", "/health", route_serve_readiness, ROUTE_OPEN},
                                          {0}};

static const struct route *const tables[] = {
    own_routes,      usage_routes,    listing_routes, sandbox_routes,
    snapshot_routes, template_routes, build_routes,   unbuilt_routes,
};

struct api_wait *route_wait(struct api_request *r, void (*done)(void *, json_t *, const char *))
{
    r->wait = (struct api_wait){.done = done, .owner = r};
    return &r->wait;
}

static bool path_matches(struct slice path, const char *pattern,
                         struct slice parameters[API_PARAMETERS])
{
    size_t count = 0;
    for (struct slice rest = slice_of(pattern); rest.len;) {
        struct slice wanted = slice_take_item(&rest, '/');
        if (slice_equal(wanted, SLICE("**")))
            return true;
        struct slice segment = slice_take_item(&path, '/');
        if (slice_equal(wanted, SLICE("*")) && segment.len)
            parameters[count++] = segment;
        else if (!slice_equal(wanted, segment))
            return false;
    }
    return !path.len;
}

/* Sets `*other_method` if a route has the path but not the method. */
static const struct route *find_route(struct api_request *r, bool *other_method)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct route *route = tables[i]; route->pattern; route++) {
            struct slice parameters[API_PARAMETERS] = {0};
            if (!path_matches(r->path, route->pattern, parameters))
                continue;
            *other_method = true;
            if (route->method && !api_method_is(r, route->method))
                continue;
            for (size_t k = 0; k < API_PARAMETERS && parameters[k].len; k++)
                r->parameters[k] = api_decode(r, parameters[k], false);
            return route;
        }
    }
    return NULL;
}

static void on_changed(void *request, UNUSED json_t *result, UNUSED const char *failure)
{
    route_handle(request);
}

/* False if the request has been answered, or is to wait. */
static bool find_sandbox(struct api_request *r)
{
    r->sandbox = sandbox_find(r->api, slice_of(r->parameters[0]));
    if (r->is_broadcast)
        fleet_answer_search(r, r->sandbox != NULL);
    else if (!r->sandbox && r->api->fleet)
        route_find_elsewhere(r);
    else if (!r->sandbox || r->sandbox->key != r->key)
        route_refuse_absent(r);
    else if (sandbox_is_changing(r->sandbox) ||
             (r->route->flags & ROUTE_RESUMES && sandbox_awaits_parking(r->sandbox)))
        sandbox_await(r->sandbox, route_wait(r, on_changed));
    else
        return route_check_not_in_doubt(r);
    return false;
}

static void run_handler(void *request, UNUSED json_t *result, const char *failure)
{
    struct api_request *r = request;
    if (failure)
        api_fail(r, 503, "%s", failure);
    else if (!(r->route->flags & ROUTE_SANDBOX) || find_sandbox(r))
        r->route->handle(r);
}

void route_handle(struct api_request *r)
{
    unsigned flags = r->route->flags;
    if (flags & (ROUTE_READS_CATALOG | ROUTE_CHANGES_CATALOG) && !r->is_broadcast)
        catalog_refresh(r->api, r->key, flags & ROUTE_CHANGES_CATALOG, route_wait(r, run_handler));
    else
        run_handler(r, NULL, NULL);
}

static void on_body(struct api_request *r)
{
    json_error_t error;
    struct slice body = slice_trim(buf_slice(&r->body));
    r->json = body.len ? json_loadb(body.at, body.len, JSON_REJECT_DUPLICATES, &error)
                       : must_have(json_object());
    if (!r->json)
        api_fail(r, 400, "the request's body is not JSON that yett can read: %s", error.text);
    else if (!json_is_object(r->json))
        api_fail(r, 400, "the request's body must be a JSON object");
    else
        route_handle(r);
}

/* A page's script sends Origin, and one that has rebound its own name to loopback sends that name.
 */
static bool is_from_web_page(struct api_request *r)
{
    struct host host;
    struct address address;
    uint16_t port;
    if (!address_is_loopback(&r->api->endpoint.address))
        return false;
    if (api_header(r, "Origin").len)
        return true;
    /* Under TLS the certificate vouches for the name, and a domain means a proxy in front. */
    if (r->api->spec->listen.cert || r->api->spec->domain || !r->head->authority.len)
        return false;
    return !authority_parse(r->head->authority, 1, &host, &port) ||
           !(address_parse(host_slice(&host), &address) ||
             slice_equal(host_slice(&host), SLICE("localhost")) ||
             slice_ends(host_slice(&host), SLICE(".localhost")));
}

static bool identify(struct api_request *r)
{
    struct slice key = api_header(r, "X-API-Key"), bearer = api_header(r, "Authorization");
    if (!key.len && slice_starts_nocase(bearer, SLICE("Bearer ")))
        key = slice_trim(slice_after(bearer, strlen("Bearer ")));
    r->key = api_keys_find(r->api->keys, key);
    return r->key || api_fail(r, 401, "%s; set E2B_API_KEY to a key of this `yett api`",
                              key.len ? "Invalid API key" : "the X-API-Key header is missing");
}

void routes_dispatch(struct api_request *r)
{
    if (access_serve(r))
        return;
    if (is_from_web_page(r)) {
        api_fail(r, 403,
                 "an API on loopback serves no web page, and no name but localhost or "
                 "`api.domain`");
        return;
    }
    bool other_method = false;
    r->route = find_route(r, &other_method);
    if (!r->route) {
        api_fail(r, other_method ? 405 : 404, "the API has no route %.*s %.200s",
                 SLICE_ARG(r->head->method), api_decode(r, r->path, false));
    } else if ((r->route->flags & ROUTE_OPEN) || identify(r)) {
        if (r->route->flags & ROUTE_STREAMS)
            route_handle(r);
        else
            api_read_body(r, API_JSON_BYTES, on_body);
    }
}

void routes_dispatch_from_node(struct api_request *r)
{
    if (fleet_receive(r))
        routes_dispatch(r);
}
