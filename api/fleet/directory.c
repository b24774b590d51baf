#include "api/fleet/directory.h"

#include "api/fleet/broadcast.h"
#include "api/fleet/forward.h"
#include "api/fleet/parking.h"
#include "api/fleet/state.h"
#include "base/charset.h"

#define UNOPENED                                                                                   \
    "a parked sandbox was sealed with a key that this node lacks; put that back in "               \
    "`api.fleet.keys`"

/* A sandbox leaves a node only by ending or when that drains, so an entry needs no expiry. If it is
 * wrong all the same, the node that it names searches afresh. */
struct known_holder {
    char sandbox[API_ID_BYTES + 1], node[NODE_ID_BYTES + 1];
};

/* These two are in the request's arena. */
struct search {
    struct api_request *request;
    char id[API_ID_BYTES + 1];
    const struct search_events *events;
    const char *doubt; /* Why the store could not say that it is absent. */
};

struct gathering {
    struct api_request *request;
    void (*see_parked)(struct api_request *, const struct api_sandbox *);
    void (*done)(struct api_request *, json_t *answers);
};

/* It must count as admitted from now on, since the store may act and its answer be lost. */
void directory_admit(struct api_sandbox *sandbox, struct api_wait *wait)
{
    sandbox->admitted = true;
    session_call(sandbox->api->fleet, "admit",
                 json_pack("{ss ss sI}", "id", sandbox->id, "owner", sandbox->key->owner, "quota",
                           (json_int_t)sandbox->key->quota),
                 wait);
}

void directory_release(struct api_sandbox *sandbox)
{
    session_call_ending(sandbox->api->fleet, "release", json_pack("{ss}", "id", sandbox->id),
                        sandbox->key, NULL);
}

json_t *directory_list_own(const struct fleet *fleet)
{
    json_t *owners = must_have(json_object());
    LIST_EACH (link, &fleet->api->sandboxes) {
        const struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (sandbox->named && sandbox->admitted)
            json_object_set_new(owners, sandbox->id, must_have(json_string(sandbox->key->owner)));
    }
    return owners;
}

void directory_on_joined(struct fleet *fleet, const json_t *lost)
{
    LIST_EACH (link, &fleet->api->sandboxes) {
        struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (sandbox->named && json_object_get(lost, sandbox->id))
            sandbox_kill(sandbox, NULL);
        else if (sandbox->move.state == MOVE_IN_DOUBT)
            sandbox->move.state = MOVE_NONE;
    }
}

static struct known_holder *slot_for(struct fleet *fleet, const char *id)
{
    if (!fleet->holders)
        fleet->holders = must_calloc(KNOWN_HOLDERS, sizeof *fleet->holders);
    return &fleet->holders[table_hash(slice_of(id)) % KNOWN_HOLDERS];
}

static bool forward_to_holder(struct search *search, const char *node)
{
    if (!fleet_forward(search->request, node))
        return false;
    struct known_holder *known = slot_for(search->request->api->fleet, search->id);
    memcpy(known->sandbox, search->id, sizeof known->sandbox);
    snprintf(known->node, sizeof known->node, "%s", node);
    return true;
}

static void on_broadcast_done(void *owner, json_t *answers, const char *failure)
{
    struct search *search = owner;
    for (void *at = json_object_iter(answers); at; at = json_object_iter_next(answers, at))
        if (json_flag(json_object_iter_value(at), "here", false) &&
            forward_to_holder(search, json_object_iter_key(at)))
            return;
    if (search->doubt || failure)
        api_fail(search->request, 503, "%s", search->doubt ? search->doubt : failure);
    else
        search->events->absent(search->request);
}

static void ask_every_node(struct search *search)
{
    struct api_request *r = search->request;
    r->wait = (struct api_wait){.done = on_broadcast_done, .owner = search};
    fleet_broadcast(r, NULL, &r->wait);
}

static void on_located(void *owner, json_t *answer, const char *failure)
{
    struct search *search = owner;
    struct api_request *r = search->request;
    struct fleet *fleet = r->api->fleet;
    if (sandbox_find(r->api, slice_of(search->id))) {
        search->events->here(r);
    } else if (json_object_get(answer, "parked")) {
        json_auto_t *parked = parked_open(fleet, search->id, json_text(answer, "parked"));
        if (parked)
            search->events->parked(r, parked);
        else
            api_fail(r, 500, UNOPENED);
    } else if (!forward_to_holder(search, json_text(answer, "node"))) {
        search->doubt = failure ? arena_copy(&r->arena, slice_of(failure)).at : NULL;
        if (failure || fleet->may_lack_nodes)
            ask_every_node(search);
        else
            search->events->absent(r);
    }
}

void fleet_search(struct api_request *r, struct slice id, const struct search_events *events)
{
    struct fleet *fleet = r->api->fleet;
    struct search *search = must_have(ARENA_NEW(&r->arena, struct search, 1));
    *search = (struct search){r, .events = events};
    if (!id.len && !r->via.len) {
        ask_every_node(search);
        return;
    }
    if (id.len != API_ID_BYTES || !is_alnum_or(id, "") ||
        !slice_to_text(id, search->id, sizeof search->id)) {
        events->absent(r);
        return;
    }
    const struct known_holder *known = slot_for(fleet, search->id);
    const struct fleet_node *node = node_find(fleet, known->node);
    if (!r->via.len && node && !node->draining && strcmp(known->sandbox, search->id) == 0 &&
        fleet_forward(r, node->id))
        return;
    r->wait = (struct api_wait){.done = on_located, .owner = search};
    session_call(fleet, "locate", json_pack("{ss}", "id", search->id), &r->wait);
}

void fleet_answer_search(struct api_request *r, bool is_here)
{
    api_reply_json(r, 200, json_pack("{sb}", "here", is_here));
}

static void on_gathered(void *owner, json_t *answers, const char *failure)
{
    struct gathering *gathering = owner;
    if (failure)
        api_fail(gathering->request, 503, "%s", failure);
    else
        gathering->done(gathering->request, answers);
}

static void list_from(struct gathering *gathering, const char *cursor)
{
    struct api_request *r = gathering->request;
    session_call(r->api->fleet, "list",
                 json_pack("{ss ss*}", "owner", r->key->owner, "cursor", cursor), &r->wait);
}

static void on_listed(void *owner, json_t *answer, const char *failure)
{
    struct gathering *gathering = owner;
    struct api_request *r = gathering->request;
    struct fleet *fleet = r->api->fleet;
    json_t *all = json_object_get(answer, "parked");
    for (void *at = json_object_iter(all); at && !failure; at = json_object_iter_next(all, at)) {
        json_auto_t *parked = parked_open(fleet, json_object_iter_key(at),
                                          json_string_value(json_object_iter_value(at)));
        struct api_sandbox view = parked_view(r->api, parked);
        if (!parked)
            failure = UNOPENED;
        else if (gathering->see_parked && view.key == r->key)
            gathering->see_parked(r, &view);
    }
    if (failure) {
        api_fail(r, 503, "%s", failure);
    } else if (strcmp(json_text(answer, "cursor"), "0") != 0) {
        list_from(gathering, json_text(answer, "cursor"));
    } else {
        r->wait.done = on_gathered;
        fleet_broadcast(r, fleet->may_lack_nodes ? NULL : json_object_get(answer, "holders"),
                        &r->wait);
    }
}

void fleet_gather(struct api_request *r,
                  void (*see_parked)(struct api_request *, const struct api_sandbox *),
                  void (*done)(struct api_request *, json_t *))
{
    struct gathering *gathering = must_have(ARENA_NEW(&r->arena, struct gathering, 1));
    *gathering = (struct gathering){r, see_parked, done};
    r->wait = (struct api_wait){.done = on_listed, .owner = gathering};
    list_from(gathering, see_parked ? "0" : NULL);
}

void directory_close(struct fleet *fleet)
{
    free(fleet->holders);
}
