/* Requesting and starting a template's build, and following it. */
#include "api/fleet/forward.h"
#include "api/routes/routes.h"
#include "api/templates/build.h"
#include "api/templates/steps.h"
#include "api/templates/uploads.h"
#include "image/format/reference.h"
#include "sandbox/plan_limits.h"

#include <inttypes.h>
#include <sys/sysinfo.h>

static void request_build(struct api_request *r)
{
    static const struct api_member members[] = {
        {"name", API_TEXT},
        {"alias", API_TEXT},
        {"tags", API_TEXT_LIST},
        {"cpuCount", API_COUNT},
        {"minFreeDiskMb", API_COUNT},
        {"memoryMB", API_COUNT},
        {0},
    };
    struct template_reference reference;
    if (!api_check_members(r, r->json, members) ||
        !templates_parse(r, json_text(r->json, json_object_get(r->json, "name") ? "name" : "alias"),
                         &reference))
        return;
    json_auto_t *tags = json_array();
    if (*reference.tag)
        json_array_append_new(tags, json_string(reference.tag));
    json_array_extend(tags, json_object_get(r->json, "tags"));
    if (!json_array_size(tags))
        json_array_append_new(tags, json_string(DEFAULT_TAG));
    if (!templates_check_tags(r, tags) || !templates_check_room(r, reference.name, tags))
        return;
    json_t *limits = json_object();
    for (const char *const *name = NAMES("cpuCount", "memoryMB", "minFreeDiskMb"); *name; name++)
        if (json_count(r->json, *name, 0))
            json_object_set(limits, *name, json_object_get(r->json, *name));
    /* An upload names no build, so a template's unfinished builds are kept on one node. */
    const json_t *earlier = route_unfinished_build(catalog_find(r->api, r->key, reference.name));
    const char *node =
        r->api->fleet ? fleet_choose_builder(r->api->fleet, json_text(earlier, "node")) : NULL;
    const json_t *build =
        catalog_add_build(r->api, r->key, reference.name,
                          json_pack("{sO so ss*}", "tags", tags, "limits", limits, "node", node));
    json_t *entry = catalog_find(r->api, r->key, reference.name);
    json_auto_t *described = templates_describe(r->api, entry, build);
    json_object_set(described, "tags", tags);
    if (templates_save(r, entry))
        templates_answer(r, 202, json_incref(described));
}

/* NULL, having answered or forwarded, unless the path names one of the key's for this node. */
static json_t *find_build(struct api_request *r, json_t **entry)
{
    struct template_reference reference;
    *entry = templates_find_own(r, r->parameters[0], &reference);
    json_t *build = catalog_build(*entry, r->parameters[1]);
    if (*entry && !build)
        api_fail(r, 404, "build '%.100s' not found", r->parameters[1]);
    return build && route_forward_to_builder(r, *entry, build) ? NULL : build;
}

static bool check_steps(struct api_request *r, json_t *steps)
{
    /* Every step is run anew, as `force` asks. The last three are for the SDK's own upload. */
    static const struct api_member members[] = {
        {"type", API_TEXT, .required = true},
        {"args", API_TEXT_LIST},
        {"filesHash", API_TEXT},
        {"force", API_FLAG},
        {"forceUpload", API_FLAG},
        {"resolveSymlinks", API_FLAG},
        {"gzip", API_FLAG},
        {0},
    };
    if (json_array_size(steps) > BUILD_MOST_STEPS)
        return api_fail(r, 400, "a build can have %d steps; join some", BUILD_MOST_STEPS);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        struct problem problem;
        if (!json_is_object(step))
            return api_fail(r, 400, "step %zu must be an object", i + 1);
        if (!api_check_members(r, step, members))
            return false;
        if (!step_check(r->api, r->key, step, &problem))
            return api_fail(r, 400, "step %zu: %s", i + 1, problem.text);
    }
    return true;
}

static bool read_login(struct api_request *r, struct build_order *order)
{
    static const struct api_member plain[] = {{"type", API_TEXT},
                                              {"username", API_TEXT, .required = true},
                                              {"password", API_TEXT, .required = true},
                                              {0}};
    static const struct api_member google[] = {
        {"type", API_TEXT}, {"serviceAccountJson", API_TEXT, .required = true}, {0}};
    json_t *login = json_object_get(r->json, "fromImageRegistry");
    if (!login)
        return true;
    bool is_google = strcmp(json_text(login, "type"), "gcp") == 0;
    if (!order->image)
        return api_fail(r, 400, "\"fromImageRegistry\" goes with \"fromImage\"");
    if (!is_google && strcmp(json_text(login, "type"), "registry") != 0)
        return api_fail(
            r, 501,
            "yett logs in to a registry with a user and a password, or with Google's "
            "key; for ECR give the user AWS and what `aws ecr get-login-password` prints");
    if (!api_check_members(r, login, is_google ? google : plain))
        return false;
    order->user = is_google ? "_json_key" : json_text(login, "username");
    order->password = json_text(login, is_google ? "serviceAccountJson" : "password");
    return true;
}

/* A caller's image gets the other settings of the template `base`, or of the first one. */
static json_t *launch_for_image(struct api_request *r, const char *image)
{
    const struct template_spec *spec = api_spec_template(r->api->spec, "base");
    struct reference reference;
    struct problem problem;
    if (!spec)
        spec = &r->api->spec->templates[0];
    if (!reference_parse(slice_of(image), &reference, &problem))
        api_fail(r, 400, "\"fromImage\": %s", problem.text);
    else if (spec->sandbox.programs)
        api_fail(r, 403,
                 "the template %s lists the programs that may run, which an image would replace; "
                 "build from a template",
                 spec->name);
    else
        return json_pack("{ss}", "template", spec->name);
    return NULL;
}

/* A new reference; or NULL, having answered. */
static json_t *choose_launch(struct api_request *r, const char *image)
{
    const char *name = json_text(r->json, "fromTemplate");
    if (!image == !*name) {
        api_fail(r, 400, "a build takes one of \"fromImage\" and \"fromTemplate\"");
        return NULL;
    }
    if (image)
        return launch_for_image(r, image);
    struct api_template storage;
    const struct api_template *template = catalog_template(r->api, r->key, name, &storage);
    if (!template)
        api_fail(r, 404, "template '%.300s' not found", name);
    return template ? json_deep_copy(template->launch) : NULL;
}

static bool apply_limits(struct api_request *r, json_t *asked, json_t *launch)
{
    const struct template_spec *spec =
        api_spec_template(r->api->spec, json_text(launch, "template"));
    struct sandbox_limits most = plan_limits_of(spec ? &spec->sandbox : r->api->policy->sandbox);
    const struct {
        const char *name;
        uint64_t most;
    } rows[] = {
        {"cpuCount", most.millicpus ? most.millicpus / 1000 : (uint64_t)get_nprocs()},
        {"memoryMB", most.memory_bytes / MIB},
        {"minFreeDiskMb", most.disk_bytes / MIB},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if ((uint64_t)json_count(asked, rows[i].name, 0) > rows[i].most)
            return api_fail(r, 400,
                            "\"%s\" cannot be more than %" PRIu64 " here; ask for less, or for 0 "
                            "to get the template's own",
                            rows[i].name, rows[i].most);
    json_t *limits = json_object();
    json_object_update(limits, json_object_get(launch, "limits"));
    json_object_update(limits, asked);
    json_object_set_new(launch, "limits", limits);
    return true;
}

static const char *text_or_null(const json_t *object, const char *name)
{
    return *json_text(object, name) ? json_text(object, name) : NULL;
}

static void start_build(struct api_request *r)
{
    static const struct api_member members[] = {
        {"fromImage", API_TEXT},
        {"fromTemplate", API_TEXT},
        {"fromImageRegistry", API_OBJECT},
        {"force", API_FLAG},
        {"steps", API_LIST},
        {"startCmd", API_TEXT},
        {"readyCmd", API_TEXT},
        {0},
    };
    json_t *entry, *build = find_build(r, &entry);
    if (!build || !api_check_members(r, r->json, members))
        return;
    struct build_order order = {
        .key = r->key,
        .name = json_text(entry, "name"),
        .id = json_text(build, "id"),
        .image = text_or_null(r->json, "fromImage"),
        .steps = json_object_get(r->json, "steps"),
        .start = text_or_null(r->json, "startCmd"),
        .ready = text_or_null(r->json, "readyCmd"),
    };
    if (!build_has_status(build, "waiting") || !catalog_is_current(entry, build)) {
        api_fail(r, 400, "this build has been started, or was requested too long ago");
        return;
    }
    if (builds_running(r->api, r->key) >= BUILDS_AT_ONCE) {
        api_fail(r, 429, "this key has %d builds running; try again", BUILDS_AT_ONCE);
        return;
    }
    json_auto_t *launch = choose_launch(r, order.image);
    if (!launch || !check_steps(r, order.steps) || !read_login(r, &order) ||
        !apply_limits(r, json_object_get(build, "limits"), launch))
        return;
    order.launch = launch;
    catalog_update_build(
        entry, build,
        json_pack("{ss ss*}", "status", "building", "node", fleet_node_id(r->api->fleet)));
    if (!templates_save(r, entry))
        return;
    build_start(r->api, &order);
    templates_answer(r, 202, NULL);
}

static void refuse_pushed_image(struct api_request *r)
{
    api_fail(
        r, 501,
        "yett has no registry to push a build to; use Template.build or `e2b template create`");
}

static void give_upload_link(struct api_request *r)
{
    struct template_reference reference;
    const json_t *entry = templates_find_own(r, r->parameters[0], &reference);
    if (entry && !route_forward_to_builder(r, entry, NULL))
        upload_give_link(r, fleet_node_id(r->api->fleet));
}

static void receive_upload(struct api_request *r)
{
    const char *node = api_query(r, "node");
    if (!node || !fleet_forward(r, node))
        upload_receive(r);
}

struct log_filter {
    size_t least_level;
    int64_t skipped, limit;
    int64_t cursor_ms; /* -1 for none. */
    bool backward;
};

static const char *const levels[] = {"debug", "info", "warn", "error"};

static size_t level_of(const char *name)
{
    size_t i = 0;
    while (i < COUNT_OF(levels) && strcmp(name, levels[i]) != 0)
        i++;
    return i;
}

static bool read_log_filter(struct api_request *r, struct log_filter *filter)
{
    const char *level = api_query(r, "level"), *direction = api_query(r, "direction");
    *filter = (struct log_filter){.least_level = level ? level_of(level) : 0,
                                  .limit = PAGE_MOST,
                                  .cursor_ms = -1,
                                  .backward = direction && strcmp(direction, "backward") == 0};
    if (filter->least_level == COUNT_OF(levels))
        return api_fail(r, 400, "\"level\" must be debug, info, warn or error");
    if (direction && !filter->backward && strcmp(direction, "forward") != 0)
        return api_fail(r, 400, "\"direction\" must be forward or backward");
    return api_query_number(r, "logsOffset", 0, INT32_MAX, &filter->skipped) &&
           api_query_number(r, "limit", 0, PAGE_MOST, &filter->limit) &&
           api_query_number(r, "cursor", 0, INT64_MAX, &filter->cursor_ms);
}

static json_t *select_entries(const json_t *log, struct log_filter filter)
{
    json_t *list = must_have(json_array());
    size_t count = json_array_size(log);
    for (size_t i = 0; i < count && json_array_size(list) < (size_t)filter.limit; i++) {
        const json_t *entry = json_array_get(log, filter.backward ? count - 1 - i : i);
        int64_t ms = json_count(entry, "ms", 0);
        bool before_cursor = filter.cursor_ms >= 0 &&
                             (filter.backward ? ms > filter.cursor_ms : ms < filter.cursor_ms);
        if (before_cursor || level_of(json_text(entry, "level")) < filter.least_level ||
            filter.skipped-- > 0)
            continue;
        json_array_append_new(list, json_pack("{so sO ss ss}", "timestamp", json_time(ms),
                                              "message", json_object_get(entry, "message"), "level",
                                              json_text(entry, "level"), "step",
                                              json_text(entry, "step")));
    }
    return list;
}

static void get_status(struct api_request *r)
{
    struct log_filter filter;
    json_t *entry, *build = find_build(r, &entry);
    if (!build || !read_log_filter(r, &filter))
        return;
    json_auto_t *log = build_read_log(r->api, json_text(build, "id"));
    json_t *entries = select_entries(log, filter), *lines = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++)
        json_array_append(lines, json_object_get(json_array_get(entries, i), "message"));
    api_reply_json(r, 200,
                   json_pack("{ss ss ss so so sO*}", "templateID", json_text(entry, "name"),
                             "buildID", json_text(build, "id"), "status",
                             json_text(build, "status"), "logs", lines, "logEntries", entries,
                             "reason", json_object_get(build, "reason")));
}

/* There is one log, so `source` makes no difference. */
static void get_logs(struct api_request *r)
{
    struct log_filter filter;
    json_t *entry, *build = find_build(r, &entry);
    if (!build || !read_log_filter(r, &filter))
        return;
    json_auto_t *log = build_read_log(r->api, json_text(build, "id"));
    api_reply_json(r, 200, json_pack("{so}", "logs", select_entries(log, filter)));
}

const struct route build_routes[] = {
    {"POST", "/v3/templates", request_build, ROUTE_CHANGES_CATALOG},
    {"POST", "/v2/templates", request_build, ROUTE_CHANGES_CATALOG},
    {"GET", "/templates/*/files/*", give_upload_link, ROUTE_READS_CATALOG},
    {"PUT", "/templates/*/files/*", receive_upload, ROUTE_OPEN | ROUTE_STREAMS},
    {"POST", "/v2/templates/*/builds/*", start_build, ROUTE_CHANGES_CATALOG},
    {"GET", "/templates/*/builds/*/status", get_status, ROUTE_READS_CATALOG},
    {"GET", "/templates/*/builds/*/logs", get_logs, ROUTE_READS_CATALOG},
    {"POST", "/templates", refuse_pushed_image},
    {"POST", "/templates/*", refuse_pushed_image},
    {"POST", "/templates/*/builds/*", refuse_pushed_image},
    {0},
};
