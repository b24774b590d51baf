#include "api/fleet/state.h"
#include "api/templates/contents.h"
#include "base/file.h"

#include <openssl/ssl.h>
#include <unistd.h>

static void publish(struct api *api, json_t *launch, struct api_wait *wait)
{
    const char *id = json_text(launch, "contents");
    AUTO_FREE char *path = contents_path(api, id);
    transfer_push(api->fleet, id, path, json_flag(launch, "image", false), launch, wait);
}

static void fetch(struct api *api, const json_t *launch, struct api_wait *wait)
{
    const char *id = json_text(launch, "contents");
    AUTO_FREE char *path = contents_path(api, id);
    transfer_pull(api->fleet, id, path, json_flag(launch, "image", false),
                  json_text(launch, "digest"), wait);
}

static void withdraw(struct api *api, const char *digest)
{
    transfer_delete(api->fleet, digest);
}

static const struct api_hooks hooks = {
    directory_admit, directory_release, templates_refresh, templates_await_stored, publish,
    fetch,           withdraw,
};

/* It belongs to the directory, as the sandboxes do, so a restart keeps it. */
static bool load_id(struct fleet *fleet, struct problem *problem)
{
    AUTO_FREE char *path = path_join(fleet->api->directory, "node");
    AUTO_BUF struct buf made = {0};
    AUTO_BUF struct buf text = {0};
    api_random_hex(&made, NODE_ID_BYTES / 2);
    buf_add_byte(&made, '\n');
    if ((access(path, F_OK) != 0 &&
         !file_write(path, buf_slice(&made), 0600, FILE_KEEP_EXISTING, problem)) ||
        !file_read(path, KIB, &text, problem))
        return false;
    return (slice_to_text(slice_trim(buf_slice(&text)), fleet->id, sizeof fleet->id) &&
            strspn(fleet->id, "0123456789abcdef") == NODE_ID_BYTES) ||
           problem_set(problem, "%s is damaged; remove it once this node's lease has ended", path);
}

bool fleet_open(struct api *api, const struct endpoint *listening,
                const struct fleet_secrets *secrets, loop_callback *on_first_answer,
                struct problem *problem)
{
    struct fleet *fleet = api->fleet = must_calloc(1, sizeof *fleet);
    *fleet = (struct fleet){api,
                            api->spec->fleet,
                            secrets->keyring,
                            .address = *listening,
                            .address_is_given = !address_is_unspecified(&listening->address),
                            .on_first_answer = on_first_answer};
    api->hooks = &hooks;
    fleet->client_tls = keyring_tls_context(&fleet->keyring, false);
    templates_share(fleet);
    return load_id(fleet, problem) &&
           session_open(fleet, buf_slice(&secrets->store_password), problem);
}

void fleet_close(struct api *api)
{
    struct fleet *fleet = api->fleet;
    if (!fleet)
        return;
    fleet->closing = true;
    timer_stop(&fleet->drain.step);
    list_remove(&fleet->drain.left.link);
    parking_close(fleet);
    templates_stop_sharing(fleet);
    directory_close(fleet);
    broadcasts_close(fleet);
    transfers_close(fleet);
    session_close(fleet);
    nodes_close(fleet);
    SSL_CTX_free(fleet->client_tls);
    free_wiped(fleet);
    api->fleet = NULL;
    api->hooks = NULL;
}

SSL_CTX *fleet_listener_tls(const struct fleet *fleet)
{
    return keyring_tls_context(&fleet->keyring, true);
}

const char *fleet_node_id(const struct fleet *fleet)
{
    return fleet ? fleet->id : NULL;
}

struct fleet_status fleet_status(const struct fleet *fleet)
{
    struct fleet_status status = fleet->status;
    status.nodes = fleet->nodes.count + 1;
    return status;
}
