/* In a fleet: requests for a sandbox or a build that this node does not have. */
#include "api/fleet/directory.h"
#include "api/fleet/forward.h"
#include "api/fleet/parking.h"
#include "api/routes/routes.h"

void route_refuse_absent(struct api_request *r)
{
    api_fail(r, 404, "sandbox \"%.100s\" doesn't exist or you don't have access to it",
             r->parameters[0]);
}

bool route_check_not_in_doubt(struct api_request *r)
{
    return r->sandbox->move.state != MOVE_IN_DOUBT ||
           api_fail(r, 503,
                    "the sandbox was on its way to another node when the fleet's store stopped "
                    "answering; try again");
}

void route_take_parked(struct api_request *r, struct api_key *key, json_t *parked,
                       void (*again)(void *, json_t *, const char *))
{
    struct problem problem;
    if (sandbox_check_room(r->api, NULL, &problem))
        fleet_pass_on(r, problem.text);
    else
        parked_take(r->api, key, parked, route_wait(r, again));
}

static void on_unparked(void *request, json_t *result, const char *failure)
{
    if (failure)
        api_fail(request, 503, "%s", failure);
    else if (json_flag(result, "done", false))
        api_reply(request, 204, NULL, SLICE(""));
    else
        route_handle(request);
}

static void on_parked(struct api_request *r, json_t *parked)
{
    struct api_sandbox view = parked_view(r->api, parked);
    if (view.key != r->key) {
        route_refuse_absent(r);
    } else if (r->route->flags & ROUTE_RESUMES) {
        route_take_parked(r, r->key, parked, on_unparked);
    } else if (r->route->flags & ROUTE_KILLS) {
        parked_discard(r->api, r->key, parked, route_wait(r, on_unparked));
    } else {
        r->sandbox = &view;
        r->route->handle(r);
        r->sandbox = NULL;
    }
}

void route_find_elsewhere(struct api_request *r)
{
    static const struct search_events events = {route_refuse_absent, route_handle, on_parked};
    fleet_search(r, slice_of(r->parameters[0]), &events);
}

const json_t *route_unfinished_build(const json_t *entry)
{
    const json_t *builds = json_object_get(entry, "builds");
    for (size_t i = json_array_size(builds); i-- > 0;) {
        const json_t *build = json_array_get(builds, i);
        if (!build_has_status(build, "ready") && catalog_is_current(entry, build))
            return build;
    }
    return NULL;
}

bool route_forward_to_builder(struct api_request *r, const json_t *entry, const json_t *build)
{
    return fleet_forward(r, json_text(build ? build : route_unfinished_build(entry), "node"));
}
