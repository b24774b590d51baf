/* A sandbox leaves its pool once, for a caller or to be ended, and never comes back. */
#include "api/sandboxes/private.h"

/* So that the caller who has just taken one is answered before its successor takes a core. */
enum { REFILL_DELAY_MS = 10 };

static void leave_pool(struct api_sandbox *sandbox)
{
    struct api_template *template = sandbox->pool;
    (*(sandbox->state == SANDBOX_POOLED ? &template->pooled_count : &template->filling_count))--;
    list_remove(&sandbox->pool_link);
    sandbox->pool = NULL;
    if (!timer_running(&template->refill))
        timer_start(&template->refill, GREATER(template->pause_ms, REFILL_DELAY_MS));
}

json_t *pool_launch(const struct api_template *template)
{
    return template->snapshot ? template->snapshot : template->launch;
}

static void refill(void *owner)
{
    struct api_template *template = owner;
    struct problem ignored;
    size_t at_once = template->pause_ms || template->wants_snapshot ? 1 : POOL_STARTING;
    while (template->pooled_count + template->filling_count < template->pool_size &&
           template->filling_count < at_once) {
        if (sandbox_check_room(template->api, NULL, &ignored)) {
            timer_start(&template->refill, POOL_FIRST_PAUSE_MS);
            return;
        }
        struct api_sandbox *sandbox = sandbox_new(
            template->api, json_pack("{sO}", "launch", pool_launch(template)), SANDBOX_STARTING);
        sandbox->pool = template;
        list_append(&template->filling, &sandbox->pool_link);
        template->filling_count++;
        start_launch(sandbox);
    }
}

static void drop_snapshot(struct api_template *template)
{
    const struct template_spec *spec = api_spec_template(template->api->spec, template->name);
    template->wants_snapshot = spec->sandbox.runtime == RUNTIME_MICROVM;
    template->snapshot_id[0] = '\0';
    json_decref(template->snapshot);
    template->snapshot = NULL;
}

void pool_open(struct api_template *template, size_t size)
{
    template->pool_size = size;
    drop_snapshot(template);
    timer_init(&template->refill, template->api->loop, refill, template);
    timer_start(&template->refill, 0);
}

static void join_pool(struct api_sandbox *sandbox)
{
    struct api_template *template = sandbox->pool;
    template->pause_ms = 0;
    leave_pool(sandbox);
    sandbox->pool = template;
    sandbox_set_state(sandbox, SANDBOX_POOLED);
    list_append(&template->pooled, &sandbox->pool_link);
    template->pooled_count++;
    timer_start(&sandbox->deadline, POOL_STALE_MS);
    sandbox_call(sandbox, json_pack("{ss}", "type", "pooled"), NULL);
}

static void on_snapshot_made(void *owner, UNUSED json_t *result, const char *failure)
{
    struct api_sandbox *sandbox = owner;
    struct api_template *template = sandbox->pool;
    template->wants_snapshot = false;
    if (failure) {
        say("the pool of the template %s has no snapshot, so it boots each microVM: %s",
            template->name, failure);
    } else {
        template->snapshot = must_have(json_deep_copy(template->launch));
        json_object_update_new(template->snapshot,
                               must_have(json_pack("{ss sb sb}", "contents", template->snapshot_id,
                                                   "image", true, "started", true)));
    }
    join_pool(sandbox);
}

/* If the sandbox is lost meanwhile, its wait is dropped, and the next one to start tries again. */
void pool_on_ready(struct api_sandbox *sandbox)
{
    struct api_template *template = sandbox->pool;
    if (!template->wants_snapshot) {
        join_pool(sandbox);
    } else if (!json_flag(json_object_get(sandbox->record, "limits"), "image", false)) {
        on_snapshot_made(sandbox, NULL, "a snapshot needs an `image`");
    } else {
        contents_new_id(template->snapshot_id);
        AUTO_FREE char *path = contents_path(sandbox->api, template->snapshot_id);
        sandbox->claim = (struct api_wait){.done = on_snapshot_made, .owner = sandbox};
        sandbox_call(sandbox,
                     json_pack("{ss ss ss}", "type", "snapshot", "image", template->snapshot_id,
                               "path", path),
                     &sandbox->claim);
    }
}

void pool_on_lost(struct api_sandbox *sandbox, const char *why)
{
    struct api_template *template = sandbox->pool;
    if (why && sandbox->state == SANDBOX_STARTING) {
        say("cannot fill the pool of the template %s: %s", template->name, why);
        template->pause_ms =
            LESSER(GREATER(template->pause_ms * 2, POOL_FIRST_PAUSE_MS), POOL_LONGEST_PAUSE_MS);
        timer_stop(&template->refill);
    }
    leave_pool(sandbox);
}

struct api_sandbox *pool_take(struct api_template *template)
{
    struct link *link = list_first(&template->pooled);
    if (!link)
        return NULL;
    struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, pool_link);
    leave_pool(sandbox);
    return sandbox;
}

void pools_replace(struct api *api)
{
    LIST_EACH (link, &api->templates)
        drop_snapshot(CONTAINER_OF(link, struct api_template, link));
    LIST_EACH (link, &api->sandboxes) {
        struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (sandbox->pool)
            sandbox_lose_supervisor(sandbox, NULL);
    }
}
