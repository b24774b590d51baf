#include "api/fleet/state.h"
#include "base/clock.h"
#include "base/stream.h"

struct fleet_node *node_find(const struct fleet *fleet, const char *id)
{
    struct table_entry *entry = table_find(&fleet->nodes, slice_of(id));
    return entry ? CONTAINER_OF(entry, struct fleet_node, entry) : NULL;
}

struct fleet_node *node_next(const struct fleet *fleet, const struct fleet_node *node)
{
    struct table_entry *entry = table_next(&fleet->nodes, node ? &node->entry : NULL);
    return entry ? CONTAINER_OF(entry, struct fleet_node, entry) : NULL;
}

struct fleet_node *node_choose(struct fleet *fleet, struct slice via)
{
    struct fleet_node *best = NULL;
    int64_t now_ms = clock_ms(), best_rank = 0;
    /* One that reports no room is tried too, since its report may be a heartbeat old. */
    for (struct fleet_node *node = NULL; (node = node_next(fleet, node));) {
        int64_t rank = !http_list_has(via, slice_of(node->id)) ? 2 + node->room : node->room > 0;
        if (!node->draining && node->avoid_until_ms <= now_ms && rank > best_rank) {
            best = node;
            best_rank = rank;
        }
    }
    if (best && best->room > 0)
        best->room--;
    return best;
}

static void remove_node(struct fleet_node *node)
{
    table_remove(&node->fleet->nodes, &node->entry);
    peers_drop(node);
    free(node);
}

static void update_node(struct fleet *fleet, const char *id, const char *text)
{
    json_auto_t *info = json_loads(text ? text : "", 0, NULL);
    struct endpoint address;
    if (strlen(id) != NODE_ID_BYTES || strcmp(id, fleet->id) == 0 ||
        !endpoint_parse(slice_of(json_text(info, "address")), &address))
        return;
    struct fleet_node *node = node_find(fleet, id);
    if (!node) {
        node = must_calloc(1, sizeof *node);
        node->fleet = fleet;
        memcpy(node->id, id, sizeof node->id);
        if (!table_add(&fleet->nodes, &node->entry, slice_of(node->id)))
            must_have(NULL);
    } else if (!address_equal(&address.address, &node->address.address) ||
               address.port != node->address.port) {
        peers_drop(node);
    }
    node->address = address;
    node->room = json_count(info, "room", 0);
    node->draining = json_flag(info, "draining", false);
}

void nodes_update(struct fleet *fleet, json_t *listed)
{
    for (void *at = json_object_iter(listed); at; at = json_object_iter_next(listed, at))
        update_node(fleet, json_object_iter_key(at), json_string_value(json_object_iter_value(at)));
    for (struct fleet_node *node = node_next(fleet, NULL), *next; node; node = next) {
        next = node_next(fleet, node);
        if (json_object_get(listed, node->id) || (fleet->may_lack_nodes && !node->draining))
            continue;
        char address[ADDRESS_TEXT_BYTES];
        if (!node->draining)
            say("the node %s at %s has lost its lease, so its sandboxes are reported as gone",
                node->id, endpoint_format(&node->address, address));
        remove_node(node);
    }
}

void nodes_close(struct fleet *fleet)
{
    for (struct fleet_node *node; (node = node_next(fleet, NULL));)
        remove_node(node);
    while (fleet->connection_count)
        loop_run_once(fleet->api->loop, 1);
    stream_drop_closing();
    table_free(&fleet->nodes);
}
