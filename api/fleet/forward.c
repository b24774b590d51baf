#include "api/fleet/forward.h"

#include "api/fleet/state.h"
#include "api/http/relay.h"

#define MARK "Yett-Fleet"

/* In the request's arena. */
struct forward {
    struct api_request *request;
    char node[NODE_ID_BYTES + 1];
    const char *refusal; /* For work that any node can do: why this one did not. */
    struct api_relay relay;
};

void forward_mark(const struct fleet *fleet, const char *to, bool is_broadcast, struct slice via,
                  struct http_fields *fields, struct arena *arena)
{
    http_field_set(fields, arena, SLICE(MARK),
                   arena_printf(arena, "1 %s %s %.*s%s%s", is_broadcast ? "broadcast" : "forward",
                                to, SLICE_ARG(via), via.len ? "," : "", fleet->id));
}

bool fleet_receive(struct api_request *r)
{
    struct slice rest = api_header(r, MARK);
    if (!slice_take_prefix(&rest, SLICE("1 ")))
        return api_fail(r, 503, "two nodes speak different versions; upgrade the older yett");
    r->is_broadcast = slice_equal(slice_take_item(&rest, ' '), SLICE("broadcast"));
    if (!slice_equal(slice_take_item(&rest, ' '), slice_of(r->api->fleet->id)) || !rest.len)
        return api_fail(r, 503, "the node that has this was replaced at its address; try again");
    r->via = rest;
    http_field_remove(&r->head->fields, SLICE(MARK));
    return true;
}

void node_describe_silence(const struct fleet *fleet, const char *id, const char *why,
                           struct problem *problem)
{
    problem_set(problem,
                "the node %s does not answer (%s); try again. If it stays away for %d seconds, its "
                "sandboxes are reported as gone",
                id, why, (int)(fleet->spec->lease_ms / 1000));
}

static void refuse_for_silence(struct forward *forward, const char *why)
{
    struct problem problem;
    node_describe_silence(forward->request->api->fleet, forward->node, why, &problem);
    api_fail(forward->request, 503, "%s", problem.text);
}

static void on_relayed(void *owner, const char *failure)
{
    struct forward *forward = owner;
    forward->request->api->fleet->forwards--;
    if (failure)
        refuse_for_silence(forward, failure);
}

static void relay(struct forward *forward, struct http_stream *origin)
{
    struct api_request *r = forward->request;
    struct fleet *fleet = r->api->fleet;
    forward_mark(fleet, forward->node, false, r->via, &r->head->fields, &r->arena);
    struct http_head head = *r->head;
    head.scheme = SLICE("https");
    if (!head.authority.len)
        head.authority = SLICE("localhost"); /* HTTP/1.0 has none. */
    fleet->forwards++;
    fleet->status.forwarded++;
    forward->relay = (struct api_relay){r, origin, on_relayed, forward};
    api_relay_start(&forward->relay, &head);
}

static void on_connected(void *owner, UNUSED json_t *result, const char *failure)
{
    struct forward *forward = owner;
    struct api_request *r = forward->request;
    struct fleet_node *node = failure ? NULL : node_find(r->api->fleet, forward->node);
    struct http_stream *origin = node ? peer_take(node) : NULL;
    if (origin) {
        relay(forward, origin);
    } else if (forward->refusal) {
        r->via = arena_printf(&r->arena, "%.*s%s%s", SLICE_ARG(r->via), r->via.len ? "," : "",
                              forward->node);
        fleet_pass_on(r, forward->refusal);
    } else {
        refuse_for_silence(forward, failure ? failure : "it closed the connection");
    }
}

static void send_to(struct api_request *r, struct fleet_node *node, const char *refusal)
{
    struct forward *forward = must_have(ARENA_NEW(&r->arena, struct forward, 1));
    *forward = (struct forward){r, .refusal = refusal};
    memcpy(forward->node, node->id, sizeof forward->node);
    struct http_stream *origin = peer_take(node);
    if (origin) {
        relay(forward, origin);
        return;
    }
    r->wait = (struct api_wait){.done = on_connected, .owner = forward};
    peer_connect(node, &r->wait);
}

static bool has_gone_far(const struct api_request *r)
{
    return r->via.len > (size_t)(FORWARD_MOST_HOPS - 1) * (NODE_ID_BYTES + 1);
}

bool fleet_forward(struct api_request *r, const char *id)
{
    struct fleet_node *node = r->api->fleet ? node_find(r->api->fleet, id) : NULL;
    if (node && has_gone_far(r))
        api_fail(r, 503, "the request has passed through %d nodes; try again", FORWARD_MOST_HOPS);
    else if (node)
        send_to(r, node, NULL);
    return node != NULL;
}

void fleet_pass_on(struct api_request *r, const char *why)
{
    struct fleet_node *node = has_gone_far(r) ? NULL : node_choose(r->api->fleet, r->via);
    if (node)
        send_to(r, node, must_have((char *)arena_copy(&r->arena, slice_of(why)).at));
    else
        api_fail(r, 503, "no node of the fleet has room: %s", why);
}

const char *fleet_choose_builder(struct fleet *fleet, const char *preferred)
{
    struct problem ignored;
    struct fleet_node *node = node_find(fleet, preferred);
    if (node && !node->draining)
        return node->id;
    bool keeps = strcmp(preferred, fleet->id) == 0 && !fleet->api->draining;
    node = !keeps && sandbox_check_room(fleet->api, NULL, &ignored) ? node_choose(fleet, SLICE(""))
                                                                    : NULL;
    return node ? node->id : fleet->id;
}
