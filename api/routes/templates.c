/* Listing, tagging and deleting templates. */
#include "api/routes/routes.h"
#include "api/templates/build.h"

#include <sys/sysinfo.h>

bool templates_parse(struct api_request *r, const char *text, struct template_reference *reference)
{
    struct problem problem;
    return catalog_parse(r->key, text, reference, &problem) || api_fail(r, 400, "%s", problem.text);
}

bool templates_check_room(struct api_request *r, const char *name, const json_t *tags)
{
    struct problem problem;
    unsigned status = catalog_check_room(r->api, r->key, name, tags, &problem);
    return !status || api_fail(r, status, "%s", problem.text);
}

bool templates_check_tags(struct api_request *r, const json_t *tags)
{
    struct problem problem;
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (!catalog_check_word(slice_of(json_string_value(json_array_get(tags, i))), &problem))
            return api_fail(r, 400, "%s", problem.text);
    return true;
}

bool templates_save(struct api_request *r, json_t *entry)
{
    struct problem problem;
    return catalog_save(r->api, entry, &problem) || api_fail(r, 500, "%s", problem.text);
}

/* The answer waits in `json`, as {status, body}. */
static void on_stored(void *request, UNUSED json_t *result, const char *failure)
{
    struct api_request *r = request;
    unsigned status = (unsigned)json_count(r->json, "status", 0);
    json_t *body = json_object_get(r->json, "body");
    if (failure)
        api_fail(r, 503, "%s", failure);
    else if (body)
        api_reply_json(r, status, json_incref(body));
    else
        api_reply(r, status, NULL, SLICE(""));
}

void templates_answer(struct api_request *r, unsigned status, json_t *body)
{
    json_decref(r->json);
    r->json = must_have(json_pack("{si so*}", "status", status, "body", body));
    catalog_await_stored(r->api, r->key, route_wait(r, on_stored));
}

static void refuse_absent(struct api_request *r, const char *text)
{
    api_fail(r, 404, "template '%.300s' not found", text);
}

json_t *templates_find_own(struct api_request *r, const char *text,
                           struct template_reference *reference)
{
    struct problem ignored;
    json_t *entry = catalog_parse(r->key, text, reference, &ignored)
                        ? catalog_find(r->api, r->key, reference->name)
                        : NULL;
    if (!entry && template_find(r->api, text))
        api_fail(r, 403, "the template %s is the policy's, and has no builds or tags", text);
    else if (!entry)
        refuse_absent(r, text);
    return entry;
}

static json_t *describe_build(const struct api *api, const json_t *build)
{
    const json_t *launch = json_object_get(build, "launch");
    struct sandbox_limits limits = launch_limits(api->spec, launch ? launch : build);
    json_int_t cpus = limits.millicpus ? (json_int_t)(limits.millicpus + 999) / 1000 : get_nprocs();
    return json_pack("{ss so so sI sI sI ss}", "buildID", json_text(build, "id"), "createdAt",
                     json_time(json_count(build, "created_ms", 0)), "updatedAt",
                     json_time(json_count(build, "updated_ms", 0)), "cpuCount", cpus, "memoryMB",
                     (json_int_t)(limits.memory_bytes / MIB), "diskSizeMB",
                     (json_int_t)(limits.disk_bytes / MIB), "envdVersion", API_ENVD_VERSION);
}

json_t *templates_describe(const struct api *api, const json_t *entry, const json_t *build)
{
    const char *name = json_text(entry, "name");
    json_int_t uses = json_count(entry, "uses", 0);
    json_t *described = must_have(describe_build(api, build));
    json_object_update_new(
        described,
        json_pack("{ss sb s[s] s[s] so so sn so? sI sI ss}", "templateID", name, "public",
                  !json_object_get(entry, "owner"), "aliases", name, "names", name, "createdAt",
                  json_time(json_count(entry, "created_ms", 0)), "updatedAt",
                  json_time(json_count(entry, "updated_ms", 0)), "createdBy", "lastSpawnedAt",
                  uses ? json_time(json_count(entry, "used_ms", 0)) : NULL, "spawnCount", uses,
                  "buildCount", (json_int_t)json_array_size(json_object_get(entry, "builds")),
                  "buildStatus", json_text(build, "status")));
    return described;
}

/* One of the policy's, in the catalog's form. */
static json_t *entry_of(const struct api_template *template)
{
    json_int_t created_ms = template->created_ms;
    return json_pack("{ss sI sI sI sI s[{ss ss sI sI sO}]}", "name", template->name, "created_ms",
                     created_ms, "updated_ms", created_ms, "uses", (json_int_t) template->uses,
                     "used_ms", (json_int_t) template->last_used_ms, "builds", "id",
                     "00000000-0000-0000-0000-000000000000", "status", "ready", "created_ms",
                     created_ms, "updated_ms", created_ms, "launch", template->launch);
}

static const json_t *usual_build(const json_t *entry)
{
    const json_t *builds = json_object_get(entry, "builds"), *build = catalog_tagged(entry, "");
    return build ? build : json_array_get(builds, json_array_size(builds) - 1);
}

static void add_row(const struct api *api, json_t *rows, const json_t *entry)
{
    page_add(rows, json_count(entry, "created_ms", 0), json_text(entry, "name"),
             templates_describe(api, entry, usual_build(entry)));
}

static void list_templates(struct api_request *r)
{
    if (api_query(r, "teamID")) {
        api_fail(r, 501, "yett has no teams; leave out \"teamID\"");
        return;
    }
    json_auto_t *rows = json_array();
    LIST_EACH (link, &r->api->templates) {
        json_auto_t *entry = entry_of(CONTAINER_OF(link, struct api_template, link));
        add_row(r->api, rows, entry);
    }
    for (size_t i = 0; i < json_array_size(r->api->catalog->entries); i++) {
        const json_t *entry = json_array_get(r->api->catalog->entries, i);
        if (catalog_is_owner(entry, r->key) && !json_object_get(usual_build(entry), "sandbox"))
            add_row(r->api, rows, entry);
    }
    json_t *page = page_take(r, rows, slice_starts(r->path, SLICE("/v2/")) ? PAGE_MOST : INT32_MAX);
    if (page)
        api_reply_json(r, 200, page);
}

/* A reference to the key's own or the policy's; or NULL, having answered. */
static json_t *find_any(struct api_request *r)
{
    struct template_reference reference;
    struct problem ignored;
    const char *text = r->parameters[0];
    json_t *entry = catalog_parse(r->key, text, &reference, &ignored)
                        ? catalog_find(r->api, r->key, reference.name)
                        : NULL;
    const struct api_template *template = entry ? NULL : template_find(r->api, text);
    if (entry && (!*reference.tag || catalog_tagged(entry, reference.tag)))
        return json_incref(entry);
    if (!template)
        refuse_absent(r, text);
    return template ? entry_of(template) : NULL;
}

static void find_alias(struct api_request *r)
{
    json_auto_t *entry = find_any(r);
    if (entry)
        api_reply_json(r, 200,
                       json_pack("{ss sb}", "templateID", json_text(entry, "name"), "public",
                                 !json_object_get(entry, "owner")));
}

static void list_builds(struct api_request *r)
{
    json_auto_t *entry = find_any(r);
    json_auto_t *rows = json_array();
    const json_t *builds = json_object_get(entry, "builds");
    for (size_t i = 0; i < json_array_size(builds); i++) {
        const json_t *build = json_array_get(builds, i);
        json_t *item = describe_build(r->api, build);
        json_object_set(item, "status", json_object_get(build, "status"));
        if (build_has_status(build, "ready") || build_has_status(build, "error"))
            json_object_set(item, "finishedAt", json_object_get(item, "updatedAt"));
        page_add(rows, json_count(build, "created_ms", 0), json_text(build, "id"), item);
    }
    json_t *page = entry ? page_take(r, rows, PAGE_MOST) : NULL;
    if (!page)
        return;
    json_t *described = templates_describe(r->api, entry, usual_build(entry));
    json_object_set_new(described, "builds", page);
    api_reply_json(r, 200, described);
}

static void list_tags(struct api_request *r)
{
    json_auto_t *entry = find_any(r);
    if (!entry)
        return;
    json_t *tags = json_object_get(entry, "tags"), *list = json_array();
    for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at)) {
        const json_t *tag = json_object_iter_value(at);
        json_array_append_new(list, json_pack("{ss ss so}", "tag", json_object_iter_key(at),
                                              "buildID", json_text(tag, "build"), "createdAt",
                                              json_time(json_count(tag, "created_ms", 0))));
    }
    api_reply_json(r, 200, list);
}

static void assign_tags(struct api_request *r)
{
    static const struct api_member members[] = {
        {"target", API_TEXT, .required = true}, {"tags", API_TEXT_LIST, .required = true}, {0}};
    struct template_reference reference;
    if (!api_check_members(r, r->json, members))
        return;
    json_t *tags = json_object_get(r->json, "tags");
    json_t *entry = templates_find_own(r, json_text(r->json, "target"), &reference);
    if (!entry || !templates_check_tags(r, tags))
        return;
    json_auto_t *build = json_incref(catalog_tagged(entry, reference.tag));
    struct problem problem;
    if (!build) {
        refuse_absent(r, json_text(r->json, "target"));
    } else if (!catalog_tags_fit(entry, tags, &problem)) {
        api_fail(r, 400, "%s", problem.text);
    } else if (catalog_is_current(entry, build) || templates_check_room(r, reference.name, tags)) {
        catalog_tag(entry, build, tags);
        if (templates_save(r, entry))
            templates_answer(r, 201,
                             json_pack("{sO ss}", "tags", tags, "buildID", json_text(build, "id")));
    }
}

static void remove_tags(struct api_request *r)
{
    static const struct api_member members[] = {
        {"name", API_TEXT, .required = true}, {"tags", API_TEXT_LIST, .required = true}, {0}};
    struct template_reference reference;
    if (!api_check_members(r, r->json, members))
        return;
    const json_t *tags = json_object_get(r->json, "tags");
    json_t *entry = templates_find_own(r, json_text(r->json, "name"), &reference);
    if (!entry || !templates_check_tags(r, tags))
        return;
    if (*reference.tag) {
        api_fail(r, 400, "\"name\" cannot have a tag; put that in \"tags\"");
        return;
    }
    for (size_t i = 0; i < json_array_size(tags); i++)
        json_object_del(json_object_get(entry, "tags"), json_string_value(json_array_get(tags, i)));
    if (templates_save(r, entry))
        templates_answer(r, 204, NULL);
}

/* NAME:TAG deletes only that, unless it is the template's last tag. */
static void delete_template(struct api_request *r)
{
    struct template_reference reference;
    struct problem problem;
    json_t *entry = templates_find_own(r, r->parameters[0], &reference);
    json_t *tags = json_object_get(entry, "tags");
    if (!entry)
        return;
    /* That node can stop the build. */
    const json_t *unfinished = route_unfinished_build(entry);
    if (build_has_status(unfinished, "building") && route_forward_to_builder(r, entry, unfinished))
        return;
    if (*reference.tag && !json_object_get(tags, reference.tag)) {
        refuse_absent(r, r->parameters[0]);
        return;
    }
    bool done;
    if (*reference.tag && json_object_size(tags) > 1) {
        done = catalog_remove_tagged(r->api, entry, reference.tag, &problem);
    } else {
        builds_cancel(r->api, r->key, reference.name, "the template was deleted");
        done = catalog_remove(r->api, catalog_find(r->api, r->key, reference.name), &problem);
    }
    if (done)
        templates_answer(r, 204, NULL);
    else
        api_fail(r, 500, "%s", problem.text);
}

static void update_template(struct api_request *r)
{
    static const struct api_member members[] = {{"public", API_FLAG}, {0}};
    struct template_reference reference;
    if (!templates_find_own(r, r->parameters[0], &reference) ||
        !api_check_members(r, r->json, members))
        return;
    if (json_flag(r->json, "public", false))
        api_fail(r, 501,
                 "keys share no templates; put one for all under `templates` in the policy");
    else
        api_reply_json(r, 200, json_pack("{s[s]}", "names", reference.name));
}

const struct route template_routes[] = {
    {"GET", "/templates", list_templates, ROUTE_READS_CATALOG},
    {"GET", "/v2/templates", list_templates, ROUTE_READS_CATALOG},
    {"GET", "/templates/aliases/*", find_alias, ROUTE_READS_CATALOG},
    {"POST", "/templates/tags", assign_tags, ROUTE_CHANGES_CATALOG},
    {"DELETE", "/templates/tags", remove_tags, ROUTE_CHANGES_CATALOG},
    {"GET", "/templates/*/tags", list_tags, ROUTE_READS_CATALOG},
    {"GET", "/templates/*", list_builds, ROUTE_READS_CATALOG},
    {"DELETE", "/templates/*", delete_template, ROUTE_CHANGES_CATALOG},
    {"PATCH", "/templates/*", update_template, ROUTE_READS_CATALOG},
    {"PATCH", "/v2/templates/*", update_template, ROUTE_READS_CATALOG},
    {0},
};
