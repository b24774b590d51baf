#include "api/templates/contents.h"

#include "api/templates/catalog.h"
#include "base/file.h"
#include "guest/tree.h"

#include <fcntl.h>
#include <unistd.h>

void contents_hold_new(struct api *api, struct contents_hold *hold)
{
    contents_new_id(hold->id);
    list_append(&api->catalog->holds, &hold->link);
}

void contents_release(struct api *api, struct contents_hold *hold)
{
    list_remove(&hold->link);
    timer_start(&api->catalog->sweep, 0);
}

json_t *contents_capture(struct api_sandbox *sandbox, const struct contents_hold *hold,
                         struct api_wait *wait)
{
    const json_t *record = sandbox->record;
    json_t *launch = must_have(json_deep_copy(json_object_get(record, "launch")));
    json_t *env = must_have(json_object());
    json_object_update(env, json_object_get(launch, "env"));
    json_object_update(env, json_object_get(record, "env"));
    json_object_update_new(
        launch, must_have(json_pack("{ss sb sb so}", "contents", hold->id, "started", true, "image",
                                    json_flag(json_object_get(record, "limits"), "image", false),
                                    "env", env)));
    json_object_del(launch, "digest");
    AUTO_FREE char *path = contents_path(sandbox->api, hold->id);
    sandbox_call(sandbox,
                 json_pack("{ss ss ss}", "type", "snapshot", "image", hold->id, "path", path),
                 wait);
    return launch;
}

struct api_sandbox *contents_start(struct api *api, struct api_key *key, const char *name,
                                   json_t *launch, json_t *terms)
{
    struct api_template template = {.api = api, .name = (char *)name, .launch = launch};
    return sandbox_create(api, key, &template, terms);
}

void contents_publish(struct api *api, json_t *launch, struct api_wait *wait)
{
    if (api->hooks)
        api->hooks->publish(api, launch, wait);
    else
        wait->done(wait->owner, NULL, NULL);
}

void contents_withdraw(struct api *api, const json_t *launch)
{
    if (api->hooks)
        api->hooks->withdraw(api, json_text(launch, "digest"));
}

bool contents_are_elsewhere(const struct api *api, const json_t *launch)
{
    if (!api->hooks || !*json_text(launch, "digest"))
        return false;
    AUTO_FREE char *path = contents_path(api, json_text(launch, "contents"));
    return access(path, F_OK) != 0;
}

void contents_fetch(struct api *api, const json_t *launch, struct api_wait *wait)
{
    api->hooks->fetch(api, launch, wait);
}

static void add_named(json_t *set, const json_t *holder)
{
    json_object_set(set, json_text(json_object_get(holder, "launch"), "contents"), json_true());
}

static json_t *list_kept(const struct catalog *catalog)
{
    json_t *kept = must_have(json_object());
    for (size_t i = 0; i < json_array_size(catalog->entries); i++) {
        const json_t *builds = json_object_get(json_array_get(catalog->entries, i), "builds");
        for (size_t k = 0; k < json_array_size(builds); k++)
            add_named(kept, json_array_get(builds, k));
    }
    LIST_EACH (link, &catalog->holds)
        json_object_set(kept, CONTAINER_OF(link, struct contents_hold, link)->id, json_true());
    return kept;
}

void contents_sweep(void *owner)
{
    struct api *api = owner;
    AUTO_FREE char *folder = contents_path(api, "");
    AUTO_BUF struct buf names = {0};
    if (api->catalog->has_unreadable || !guest_directory_names(AT_FDCWD, folder, &names))
        return;
    json_auto_t *kept = list_kept(api->catalog);
    LIST_EACH (link, &api->templates)
        json_object_set(kept, CONTAINER_OF(link, struct api_template, link)->snapshot_id,
                        json_true());
    json_auto_t *starting = must_have(json_object());
    LIST_EACH (link, &api->sandboxes) {
        const struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (sandbox->state == SANDBOX_STARTING)
            add_named(starting, sandbox->record);
    }
    const char *id;
    for (struct slice rest = buf_slice(&names); (id = guest_list_take(&rest));) {
        if (strlen(id) != CONTENTS_ID_BYTES || json_object_get(kept, id))
            continue;
        if (json_object_get(starting, id)) {
            timer_start(&api->catalog->sweep, CONTENTS_SWEEP_AGAIN_MS);
            continue;
        }
        AUTO_FREE char *path = contents_path(api, id);
        channel_send(api->launcher,
                     (struct message){json_pack("{ss ss}", "type", "forget", "id", id)});
        unlink(path);
    }
}
