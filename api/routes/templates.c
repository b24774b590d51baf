/* Listing templates. */
#include "api/routes/routes.h"

#include <sys/sysinfo.h>

static json_t *describe(const struct api_template *template)
{
    const struct template_spec *spec =
        api_spec_template(template->api->spec, json_text(template->launch, "template"));
    struct sandbox_limits limits = spec ? spec->sandbox.limits : (struct sandbox_limits){0};
    json_int_t cpus = limits.millicpus ? (json_int_t)(limits.millicpus + 999) / 1000 : get_nprocs();
    return json_pack("{ss ss sI sI sI sb s[s] s[s] so so sn so? sI si ss ss}", "templateID",
                     template->name, "buildID", "00000000-0000-0000-0000-000000000000", "cpuCount",
                     cpus, "memoryMB", (json_int_t)(limits.memory_bytes / MIB), "diskSizeMB",
                     (json_int_t)(limits.disk_bytes / MIB), "public", !template->owner, "aliases",
                     template->name, "names", template->name, "createdAt",
                     json_time(template->created_ms), "updatedAt", json_time(template->created_ms),
                     "createdBy", "lastSpawnedAt",
                     template->uses ? json_time(template->last_used_ms) : NULL, "spawnCount",
                     (json_int_t) template->uses, "buildCount", 1, "envdVersion", API_ENVD_VERSION,
                     "buildStatus", "ready");
}

static void list_templates(struct api_request *r)
{
    json_t *list = json_array();
    LIST_EACH (link, &r->api->templates) {
        const struct api_template *template = CONTAINER_OF(link, struct api_template, link);
        if (!template->owner || template->owner == r->key)
            json_array_append_new(list, describe(template));
    }
    api_reply_json(r, 200, list);
}

static void find_alias(struct api_request *r)
{
    const struct api_template *template = template_find(r->api, r->key, r->parameters[0]);
    if (template)
        api_reply_json(
            r, 200, json_pack("{ss sb}", "templateID", template->name, "public", !template->owner));
    else
        api_fail(r, 404, "template '%.200s' not found", r->parameters[0]);
}

const struct route template_routes[] = {
    {"GET", "/templates", list_templates},
    {"GET", "/v2/templates", list_templates},
    {"GET", "/templates/aliases/*", find_alias},
    {0},
};
