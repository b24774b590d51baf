/* Creating a sandbox, and changing its state. */
#include "api/fleet/forward.h"
#include "api/routes/routes.h"
#include "api/templates/contents.h"
#include "base/clock.h"
#include "sandbox/control/managed.h"

#include <inttypes.h>

/* The routes under /v2 leave the default to the service, and the SDKs promise five minutes. */
enum { DEFAULT_TIMEOUT_S = 15, V2_DEFAULT_TIMEOUT_S = 300, LONGEST_REFRESH_S = 3600 };

json_t *sandbox_describe_access(struct api_request *r, const struct api_sandbox *sandbox)
{
    const json_t *record = sandbox->record;
    const char *template = json_text(record, "template");
    return json_pack("{ss ss ss ss ss ss ss ss}", "sandboxID", sandbox->id, "templateID", template,
                     "alias", template, "clientID", "yett", "envdVersion", API_ENVD_VERSION,
                     "envdAccessToken", json_text(record, "token"), "trafficAccessToken",
                     json_text(record, "traffic_token"), "domain", access_domain(r));
}

bool sandbox_read_timeout(struct api_request *r, const json_t *launch, int64_t *timeout_ms)
{
    int64_t longest_ms = template_longest_timeout_ms(r->api, launch);
    int64_t usual_s =
        slice_starts(r->path, SLICE("/v2/")) ? V2_DEFAULT_TIMEOUT_S : DEFAULT_TIMEOUT_S;
    *timeout_ms = json_count(r->json, "timeout", LESSER(usual_s, longest_ms / 1000)) * 1000;
    return *timeout_ms <= longest_ms ||
           api_fail(r, 400,
                    "the timeout cannot be longer than %" PRId64 " seconds; the template's "
                    "`timeout` in the policy sets that",
                    longest_ms / 1000);
}

static const json_t *launch_of(const struct api_request *r)
{
    return json_object_get(r->sandbox->record, "launch");
}

/* The sandbox may have ended or been paused while the request waited. */
static void fail_with(struct api_request *r, const char *failure)
{
    api_fail(r, r->sandbox->named ? 500 : 404, "%s", failure);
}

static void on_done(void *request, UNUSED json_t *result, const char *failure)
{
    if (failure)
        fail_with(request, failure);
    else
        api_reply(request, 204, NULL, SLICE(""));
}

static void on_created(void *request, UNUSED json_t *result, const char *failure)
{
    struct api_request *r = request;
    if (failure && slice_starts(slice_of(failure), SLICE(MANAGED_BAD_RULES)))
        api_fail(r, 400, "%s", failure);
    else if (failure && r->sandbox->refusal)
        api_fail(r, r->sandbox->refusal, "%s", failure);
    else if (failure)
        api_fail(r, 500, "the sandbox could not start: %s", failure);
    else
        api_reply_json(r, 201, sandbox_describe_access(r, r->sandbox));
}

static bool refuse_unbuilt_options(struct api_request *r)
{
    if (json_object_get(r->json, "mcp"))
        return api_fail(r, 501,
                        "Failed to start MCP gateway: yett does not have E2B's hosted one; run "
                        "the MCP server as a command instead");
    if (json_array_size(json_object_get(r->json, "volumeMounts")))
        return api_fail(r, 501, "yett has no volumes; give the template `ro` or `rw` paths");
    if (json_object_size(json_object_get(r->json, "iam")))
        return api_fail(r, 501, "yett has no workload identity; inject a secret in the policy");
    return true;
}

static bool check_variables(struct api_request *r, json_t *variables)
{
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at)) {
        const char *name = json_object_iter_key(at);
        if (!*name || strchr(name, '='))
            return api_fail(r, 400, "\"%.100s\" cannot be the name of a variable", name);
    }
    return true;
}

static bool read_lifecycle(struct api_request *r, const char **on_timeout, bool *auto_resume)
{
    static const struct api_member members[] = {{"enabled", API_FLAG}, {0}};
    json_t *resume = json_object_get(r->json, "autoResume");
    if (!api_check_members(r, resume, members))
        return false;
    *auto_resume = json_flag(resume, "enabled", false);
    *on_timeout = !json_flag(r->json, "autoPause", false)       ? "kill"
                  : json_flag(r->json, "autoPauseMemory", true) ? "pause"
                                                                : "save";
    return !*auto_resume || strcmp(*on_timeout, "save") != 0 ||
           api_fail(r, 400, "autoResume does not go with an automatic pause that keeps no memory");
}

static bool check_quota(struct api_request *r)
{
    const struct api_key *key = r->key;
    struct problem problem;
    if (!key->quota || key->in_use + key->in_use_elsewhere < key->quota)
        return true;
    unsigned status = sandbox_refuse_for_quota(key, &problem);
    return api_fail(r, status, "%s", problem.text);
}

/* For a sandbox that needs a supervisor. */
static bool check_room(struct api_request *r, bool any_node_will_do)
{
    struct problem problem;
    unsigned status = sandbox_check_room(r->api, NULL, &problem);
    if (status && any_node_will_do && r->api->fleet)
        fleet_pass_on(r, problem.text);
    else if (status)
        api_fail(r, status, "%s", problem.text);
    return !status;
}

static void on_fetched(void *request, UNUSED json_t *result, const char *failure)
{
    if (failure)
        api_fail(request, 503, "%s", failure);
    else
        route_handle(request);
}

static void refuse_for_template(struct api_request *r, const char *name)
{
    struct template_reference parsed = {0};
    struct problem ignored;
    if (catalog_parse(r->key, name, &parsed, &ignored) && catalog_find(r->api, r->key, parsed.name))
        api_fail(r, 404,
                 "template '%s' not found: no finished build has the tag %s; GET "
                 "/templates/%s/tags lists its tags",
                 name, *parsed.tag ? parsed.tag : DEFAULT_TAG, parsed.name);
    else
        api_fail(r, 404, "template '%.200s' not found; GET /templates lists them", name);
}

static void create(struct api_request *r)
{
    /* `secure` changes nothing: a sandbox always has a token, which the SDKs then always send. */
    static const struct api_member members[] = {
        {"templateID", API_TEXT},
        {"timeout", API_COUNT},
        {"autoPause", API_FLAG},
        {"autoPauseMemory", API_FLAG},
        {"autoResume", API_OBJECT},
        {"secure", API_FLAG},
        {"allow_internet_access", API_FLAG},
        {"network", API_OBJECT},
        {"metadata", API_TEXT_MAP},
        {"envVars", API_TEXT_MAP},
        {"mcp", API_OBJECT},
        {"iam", API_OBJECT},
        {"volumeMounts", API_LIST},
        {0},
    };
    json_t *body = r->json;
    const char *on_timeout;
    bool auto_resume;
    int64_t timeout_ms;
    if (!api_check_members(r, body, members) || !refuse_unbuilt_options(r) ||
        !check_variables(r, json_object_get(body, "envVars")) ||
        !network_check_new(r, json_object_get(body, "network")) ||
        !read_lifecycle(r, &on_timeout, &auto_resume))
        return;
    const char *name = json_object_get(body, "templateID") ? json_text(body, "templateID") : "base";
    struct api_template storage, *template = catalog_template(r->api, r->key, name, &storage);
    if (!template) {
        refuse_for_template(r, name);
        return;
    }
    bool pooled = template->pooled_count && !r->key->skips_pool;
    if (!sandbox_read_timeout(r, template->launch, &timeout_ms) || !check_quota(r) ||
        (!pooled && !check_room(r, true)))
        return;
    if (contents_are_elsewhere(r->api, template->launch)) {
        contents_fetch(r->api, template->launch, route_wait(r, on_fetched));
        return;
    }
    json_t *terms = json_pack(
        "{sI ss sb sO* sO* sO* sO*}", "timeout_ms", (json_int_t)timeout_ms, "on_timeout",
        on_timeout, "auto_resume", auto_resume, "metadata", json_object_get(body, "metadata"),
        "env", json_object_get(body, "envVars"), "network", json_object_get(body, "network"),
        "internet", json_object_get(body, "allow_internet_access"));
    r->sandbox = sandbox_create(r->api, r->key, template, terms);
    sandbox_await(r->sandbox, route_wait(r, on_created));
}

static void on_killed(void *request, UNUSED json_t *result, UNUSED const char *failure)
{
    api_reply(request, 204, NULL, SLICE(""));
}

static void kill_sandbox(struct api_request *r)
{
    sandbox_kill(r->sandbox, route_wait(r, on_killed));
}

static bool check_running(struct api_request *r)
{
    return !sandbox_is_paused(r->sandbox) ||
           api_fail(r, 404, "sandbox \"%s\" is paused; connect to resume it", r->sandbox->id);
}

static int64_t time_left_ms(const struct api_sandbox *sandbox)
{
    return json_count(sandbox->record, "end_ms", 0) - clock_wall_ms();
}

static void set_timeout(struct api_request *r)
{
    static const struct api_member members[] = {{"timeout", API_COUNT, .required = true}, {0}};
    int64_t timeout_ms;
    if (api_check_members(r, r->json, members) && check_running(r) &&
        sandbox_read_timeout(r, launch_of(r), &timeout_ms))
        sandbox_run_for(r->sandbox, timeout_ms, route_wait(r, on_done));
}

static void refresh(struct api_request *r)
{
    static const struct api_member members[] = {{"duration", API_COUNT}, {0}};
    if (!api_check_members(r, r->json, members) || !check_running(r))
        return;
    int64_t seconds = GREATER(json_count(r->json, "duration", 0), DEFAULT_TIMEOUT_S);
    int64_t timeout_ms = LESSER(seconds * 1000, template_longest_timeout_ms(r->api, launch_of(r)));
    if (seconds > LONGEST_REFRESH_S)
        api_fail(r, 400, "\"duration\" cannot be more than %d", LONGEST_REFRESH_S);
    else if (timeout_ms > time_left_ms(r->sandbox))
        sandbox_run_for(r->sandbox, timeout_ms, route_wait(r, on_done));
    else
        on_done(r, NULL, NULL);
}

static void pause_sandbox(struct api_request *r)
{
    static const struct api_member members[] = {{"memory", API_FLAG}, {0}};
    if (!api_check_members(r, r->json, members))
        return;
    if (sandbox_is_paused(r->sandbox))
        api_fail(r, 409, "sandbox \"%s\" is already paused", r->sandbox->id);
    else
        sandbox_pause(r->sandbox, json_flag(r->json, "memory", true), route_wait(r, on_done));
}

static void on_resumed(void *request, json_t *result, const char *failure)
{
    if (failure)
        fail_with(request, failure);
    else
        on_created(request, result, NULL);
}

static void resume_for(struct api_request *r, int64_t timeout_ms)
{
    bool is_saved = r->sandbox->state == SANDBOX_SAVED;
    if (is_saved && !check_room(r, false))
        return;
    r->sandbox->reboots = is_saved && !json_flag(r->json, "memory", true);
    sandbox_run_for(r->sandbox, timeout_ms, route_wait(r, on_resumed));
}

static void resume(struct api_request *r)
{
    static const struct api_member members[] = {
        {"timeout", API_COUNT}, {"autoPause", API_FLAG}, {0}};
    int64_t timeout_ms;
    if (!api_check_members(r, r->json, members) ||
        !sandbox_read_timeout(r, launch_of(r), &timeout_ms))
        return;
    if (!sandbox_is_paused(r->sandbox)) {
        api_fail(r, 409, "sandbox \"%s\" is already running", r->sandbox->id);
        return;
    }
    if (json_object_get(r->json, "autoPause"))
        record_set(r->sandbox, "on_timeout",
                   json_string(json_flag(r->json, "autoPause", false) ? "pause" : "kill"));
    resume_for(r, timeout_ms);
}

static void on_connected(void *request, UNUSED json_t *result, const char *failure)
{
    struct api_request *r = request;
    if (failure)
        fail_with(r, failure);
    else
        api_reply_json(r, 200, sandbox_describe_access(r, r->sandbox));
}

static void on_memory_dropped(void *request, UNUSED json_t *result, const char *failure)
{
    if (failure)
        fail_with(request, failure);
    else
        route_handle(request);
}

static void connect_sandbox(struct api_request *r)
{
    static const struct api_member members[] = {{"timeout", API_COUNT}, {"memory", API_FLAG}, {0}};
    int64_t timeout_ms;
    if (!api_check_members(r, r->json, members) ||
        !sandbox_read_timeout(r, launch_of(r), &timeout_ms))
        return;
    if (r->sandbox->state == SANDBOX_FROZEN && !json_flag(r->json, "memory", true))
        sandbox_pause(r->sandbox, false, route_wait(r, on_memory_dropped));
    else if (sandbox_is_paused(r->sandbox))
        resume_for(r, timeout_ms);
    else if (timeout_ms > time_left_ms(r->sandbox))
        sandbox_run_for(r->sandbox, timeout_ms, route_wait(r, on_connected));
    else
        on_connected(r, NULL, NULL);
}

const struct route sandbox_routes[] = {
    {"POST", "/sandboxes", create, ROUTE_READS_CATALOG},
    {"POST", "/v2/sandboxes", create, ROUTE_READS_CATALOG},
    {"DELETE", "/sandboxes/*", kill_sandbox, ROUTE_SANDBOX | ROUTE_KILLS},
    {"POST", "/sandboxes/*/timeout", set_timeout, ROUTE_SANDBOX},
    {"POST", "/sandboxes/*/refreshes", refresh, ROUTE_SANDBOX},
    {"POST", "/sandboxes/*/pause", pause_sandbox, ROUTE_SANDBOX},
    {"POST", "/sandboxes/*/resume", resume, ROUTE_SANDBOX | ROUTE_RESUMES},
    {"POST", "/sandboxes/*/connect", connect_sandbox, ROUTE_SANDBOX | ROUTE_RESUMES},
    {"POST", "/v2/sandboxes/*/connect", connect_sandbox, ROUTE_SANDBOX | ROUTE_RESUMES},
    {"PUT", "/sandboxes/*/network", network_update, ROUTE_SANDBOX},
    {0},
};
