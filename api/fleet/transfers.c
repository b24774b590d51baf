/* Each transfer is a process that the launcher forks, so the registry's login stays out of this
 * one. */
#include "api/fleet/state.h"

enum { TRANSFERS_AT_ONCE = 8 };

struct transfer {
    struct link link;
    struct fleet *fleet;
    json_t *order;
    json_t *result; /* Of a push. */
    struct channel *channel;
    struct task failure;
    struct link waits;
};

static void free_transfer(struct transfer *transfer)
{
    list_remove(&transfer->link);
    task_cancel(&transfer->failure);
    channel_free(transfer->channel);
    json_decref(transfer->order);
    json_decref(transfer->result);
    free(transfer);
}

static void start_queued(struct fleet *);

static void finish(struct transfer *transfer, const char *digest, const char *failure)
{
    struct fleet *fleet = transfer->fleet;
    list_remove(&transfer->link);
    fleet->transfer_count--;
    if (transfer->result && !failure && list_empty(&transfer->waits))
        transfer_delete(fleet, digest);
    else if (transfer->result && !failure)
        json_object_set_new(transfer->result, "digest", must_have(json_string(digest)));
    api_waits_call(&transfer->waits, NULL, failure);
    free_transfer(transfer);
    start_queued(fleet);
}

/* What the process says of a failure names the registry, and is for the operator. */
static void on_message(void *transfer, struct message *message)
{
    if (message && message_is(message, "done"))
        finish(transfer, message_text(message, "digest"), NULL);
    else
        finish(transfer, NULL,
               "the fleet's registry cannot be used; try again. The node's own output says why");
}

static void fail_to_start(void *transfer)
{
    finish(transfer, NULL, "the service is out of descriptors");
}

static void start_queued(struct fleet *fleet)
{
    struct api *api = fleet->api;
    for (struct link *link; fleet->transfer_count < TRANSFERS_AT_ONCE &&
                            (link = list_pop(&fleet->queued_transfers));) {
        struct transfer *transfer = CONTAINER_OF(link, struct transfer, link);
        list_append(&fleet->transfers, link);
        fleet->transfer_count++;
        struct problem ignored;
        int process = api_order_process(api, json_incref(transfer->order), &ignored);
        if (process < 0)
            task_schedule(api->loop, &transfer->failure, fail_to_start, transfer);
        else
            transfer->channel = must_have(channel_open(api->loop, process, on_message, transfer));
    }
}

/* Takes `order`. */
static void add(struct fleet *fleet, json_t *order, json_t *result, struct api_wait *wait)
{
    struct transfer *transfer = must_calloc(1, sizeof *transfer);
    *transfer =
        (struct transfer){.fleet = fleet, .order = must_have(order), .result = json_incref(result)};
    json_object_set_new(order, "type", json_string("transfer"));
    if (wait)
        list_append(&transfer->waits, &wait->link);
    list_append(&fleet->queued_transfers, &transfer->link);
    start_queued(fleet);
}

void transfer_push(struct fleet *fleet, const char *id, const char *path, bool is_image,
                   json_t *result, struct api_wait *wait)
{
    add(fleet,
        json_pack("{ss ss ss sb}", "action", "push", "id", id, "path", path, "image", is_image),
        result, wait);
}

static struct transfer *find_pull(const struct link *transfers, const char *path)
{
    LIST_EACH (link, transfers) {
        struct transfer *transfer = CONTAINER_OF(link, struct transfer, link);
        if (!transfer->result && strcmp(json_text(transfer->order, "path"), path) == 0)
            return transfer;
    }
    return NULL;
}

void transfer_pull(struct fleet *fleet, const char *id, const char *path, bool is_image,
                   const char *digest, struct api_wait *wait)
{
    struct transfer *same = find_pull(&fleet->transfers, path);
    if (same || (same = find_pull(&fleet->queued_transfers, path)))
        list_append(&same->waits, &wait->link);
    else
        add(fleet,
            json_pack("{ss ss ss sb ss}", "action", "pull", "id", id, "path", path, "image",
                      is_image, "digest", digest),
            NULL, wait);
}

void transfer_delete(struct fleet *fleet, const char *digest)
{
    if (*digest)
        add(fleet, json_pack("{ss ss}", "action", "delete", "digest", digest), NULL, NULL);
}

void transfers_close(struct fleet *fleet)
{
    for (struct link *link;
         (link = list_pop(&fleet->transfers)) || (link = list_pop(&fleet->queued_transfers));)
        free_transfer(CONTAINER_OF(link, struct transfer, link));
}
