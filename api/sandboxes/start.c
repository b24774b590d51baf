/* Starting a sandbox: launch, the template's `start` and `ready`, then a pool or the claim. */
#include "api/sandboxes/private.h"
#include "base/clock.h"

#include <sys/stat.h>

enum { READY_PAUSE_MS = 100 };

/* A failure that is reported from the loop, so that the caller can await the sandbox first. */
static void fail_soon(struct api_sandbox *sandbox, const char *why)
{
    free(sandbox->failure);
    sandbox->failure = must_have(strdup(why));
    timer_start(&sandbox->deadline, 0);
}

void start_launch(struct api_sandbox *sandbox)
{
    struct api *api = sandbox->api;
    struct problem problem;
    AUTO_FREE char *saved = saved_files_path(api, sandbox->id);
    json_t *order = json_pack("{ss ss sO ss sb sb ss*}", "type", "launch", "id", sandbox->id,
                              "launch", json_object_get(sandbox->record, "launch"), "saved", saved,
                              "resuming", sandbox->resuming, "reboots", sandbox->reboots, "policy",
                              sandbox->key ? sandbox->key->policy : NULL);
    sandbox->reboots = false;
    int supervisor = api_order_process(api, order, &problem);
    if (supervisor < 0) {
        fail_soon(sandbox, problem.text);
        return;
    }
    sandbox_connect_supervisor(sandbox, supervisor);
    timer_start(&sandbox->deadline, API_START_MS);
}

static void on_claimed(void *owner, json_t *result, const char *failure)
{
    struct api_sandbox *sandbox = owner;
    if (json_flag(result, "needs_files", false))
        sandbox->key->skips_pool = true;
    if (failure) {
        sandbox_lose_supervisor(sandbox, failure);
        return;
    }
    timer_stop(&sandbox->deadline);
    struct api *api = sandbox->api;
    if (sandbox->asked_us)
        histogram_add(sandbox->from_pool ? &api->pooled_creates : &api->fresh_creates,
                      api_create_bounds_ms, clock_us() - sandbox->asked_us);
    sandbox->asked_us = 0;
    sandbox->from_pool = sandbox->resuming = false;
    sandbox_set_state(sandbox, SANDBOX_RUNNING);
    sandbox_wake_waiters(sandbox, NULL);
}

static bool has_own_rules(const json_t *record)
{
    const json_t *network = json_object_get(record, "network");
    return !json_flag(record, "internet", true) || json_object_get(network, "allowOut") ||
           json_object_get(network, "denyOut") || json_object_get(network, "rules");
}

static void on_admitted(void *owner, json_t *result, const char *failure)
{
    struct api_sandbox *sandbox = owner;
    struct problem problem;
    if (!failure && !json_flag(result, "full", false)) {
        start_claim(sandbox);
        return;
    }
    sandbox->refusal = failure ? 503 : sandbox_refuse_for_quota(sandbox->key, &problem);
    sandbox->from_pool = false;
    sandbox_lose_supervisor(sandbox, failure ? failure : problem.text);
}

/* Those that E2B sets, and then the caller's. */
static json_t *variables_of(const struct api_sandbox *sandbox)
{
    json_t *variables =
        must_have(json_pack("{ss ss ss}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", sandbox->id,
                            "E2B_TEMPLATE_ID", json_text(sandbox->record, "template")));
    json_object_update(variables, json_object_get(sandbox->record, "env"));
    return variables;
}

void start_claim(struct api_sandbox *sandbox)
{
    if (sandbox->api->hooks && !sandbox->admitted) {
        sandbox->claim = (struct api_wait){.done = on_admitted, .owner = sandbox};
        sandbox->api->hooks->admit(sandbox, &sandbox->claim);
        return;
    }
    json_t *record = sandbox->record;
    int64_t now = clock_wall_ms(), end_ms = now + json_count(record, "timeout_ms", 0);
    record_set(sandbox, "started_ms", json_integer(now));
    record_set(sandbox, "end_ms", json_integer(end_ms));
    /* Written first, so that no sandbox runs that a restarted service would not find. */
    struct problem problem;
    if (!sandbox->resuming && !record_write(sandbox, RECORD_UNTIL_REBOOT, &problem)) {
        sandbox->from_pool = false;
        fail_soon(sandbox, problem.text);
        return;
    }
    sandbox->claim = (struct api_wait){.done = on_claimed, .owner = sandbox};
    timer_start(&sandbox->deadline, API_START_MS);
    sandbox_call(sandbox,
                 json_pack("{ss ss ss so so* sI ss}", "type", "claim", "policy",
                           sandbox->key->policy, "owner", sandbox->key->owner, "env",
                           variables_of(sandbox), "rules",
                           has_own_rules(record) ? record_rules(record) : NULL, "end_ms",
                           (json_int_t)end_ms, "on_timeout", json_text(record, "on_timeout")),
                 &sandbox->claim);
}

/* False if the template has no such command. */
static bool spawn(struct api_sandbox *sandbox, const char *name,
                  const struct guest_stream_events *events)
{
    const json_t *words = json_object_get(json_object_get(sandbox->record, "launch"), name);
    AUTO_BUF struct buf arguments = {0};
    for (size_t i = 0; i < json_array_size(words); i++)
        guest_list_add(&arguments, json_string_value(json_array_get(words, i)));
    if (!arguments.len)
        return false;
    struct problem problem;
    struct guest_request request = {GUEST_SPAWN, GUEST_NO_INPUT | GUEST_OUTLIVE,
                                    .arguments = buf_slice(&arguments)};
    sandbox->command = guest_start(sandbox->guest, &request, events, sandbox, &problem);
    if (!sandbox->command)
        fail_soon(sandbox, problem.text);
    return true;
}

static void finish(struct api_sandbox *sandbox)
{
    if (sandbox->pool)
        pool_on_ready(sandbox);
    else
        start_claim(sandbox);
}

static void on_command_failed(void *owner, const struct guest_result *result)
{
    struct api_sandbox *sandbox = owner;
    struct problem why;
    sandbox->command = NULL;
    problem_set(&why, "the template's command did not start: %s", result->message);
    fail_soon(sandbox, why.text);
}

static void on_ready_ended(void *owner, const struct guest_result *result)
{
    struct api_sandbox *sandbox = owner;
    sandbox->command = NULL;
    if (result->error)
        on_command_failed(sandbox, result);
    else if (guest_exit_status(result))
        timer_start(&sandbox->retry, READY_PAUSE_MS);
    else
        finish(sandbox);
}

static void check_ready(void *sandbox)
{
    static const struct guest_stream_events events = {.on_end = on_ready_ended};
    if (!spawn(sandbox, "ready", &events))
        finish(sandbox);
}

static void on_start_running(void *owner, UNUSED uint32_t pid)
{
    struct api_sandbox *sandbox = owner;
    guest_cancel(sandbox->command);
    sandbox->command = NULL;
    check_ready(sandbox);
}

void start_on_ready(struct api_sandbox *sandbox, bool restored)
{
    static const struct guest_stream_events events = {.on_started = on_start_running,
                                                      .on_end = on_command_failed};
    timer_init(&sandbox->retry, sandbox->api->loop, check_ready, sandbox);
    const json_t *launch = json_object_get(sandbox->record, "launch");
    if (restored && (sandbox->resuming || json_flag(launch, "started", false)))
        finish(sandbox);
    else if (!spawn(sandbox, "start", &events))
        check_ready(sandbox);
}

unsigned sandbox_refuse_for_quota(const struct api_key *key, struct problem *problem)
{
    problem_set(problem,
                "this key has its %zu sandboxes, paused ones included; kill one, or raise "
                "`sandboxes` for the key",
                (size_t)key->quota);
    return 429;
}

unsigned sandbox_check_room(const struct api *api, const struct api_key *key,
                            struct problem *problem)
{
    if (key && key->quota && key->in_use >= key->quota)
        return sandbox_refuse_for_quota(key, problem);
    if (key)
        return 0;
    if (api->draining)
        problem_set(problem, "this node is draining, and starts no sandbox; try again");
    else if (api->supervised >= api->spec->sandboxes)
        problem_set(problem, "this host has its %zu sandboxes; try again, or raise `api.sandboxes`",
                    (size_t)api->spec->sandboxes);
    else if (api->starting >= API_MOST_STARTING)
        problem_set(problem, "%d sandboxes are starting already; try again", API_MOST_STARTING);
    else
        return 0;
    return 503;
}

static json_t *new_token(void)
{
    AUTO_BUF struct buf token = {0};
    api_random_hex(&token, 32);
    return token.failed ? NULL : json_string(buf_text(&token));
}

struct api_sandbox *sandbox_create(struct api *api, struct api_key *key,
                                   struct api_template *template, json_t *terms)
{
    struct api_sandbox *sandbox = key->skips_pool ? NULL : pool_take(template);
    bool from_pool = sandbox != NULL;
    json_t *launch = key->skips_pool ? template->launch : pool_launch(template);
    if (from_pool)
        sandbox_set_state(sandbox, SANDBOX_STARTING);
    else
        sandbox = sandbox_new(api, json_pack("{sO}", "launch", launch), SANDBOX_STARTING);
    sandbox->from_pool = from_pool;
    sandbox->asked_us = clock_us();
    template->uses++;
    template->last_used_ms = clock_wall_ms();

    struct stat audit = {0};
    if (api->audit_path)
        stat(api->audit_path, &audit);
    json_object_update_new(
        sandbox->record,
        must_have(json_pack("{ss ss so so sI sI}", "owner", key->owner, "template", template->name,
                            "token", new_token(), "traffic_token", new_token(), "audit_offset",
                            (json_int_t)audit.st_size, "audit_inode", (json_int_t)audit.st_ino)));
    json_object_update_new(sandbox->record, must_have(terms));
    sandbox_give_to(sandbox, key);
    if (from_pool)
        start_claim(sandbox);
    else
        start_launch(sandbox);
    return sandbox;
}
