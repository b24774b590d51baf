#include "api/sandboxes/template.h"

#include "api/http/members.h"
#include "base/clock.h"
#include "sandbox/plan_limits.h"

static struct api_template *template_add(struct api *api, const char *name, json_t *launch)
{
    struct api_template *template = must_calloc(1, sizeof *template);
    *template = (struct api_template){.api = api,
                                      .name = must_have(strdup(name)),
                                      .launch = must_have(launch),
                                      .created_ms = clock_wall_ms()};
    list_append(&api->templates, &template->link);
    return template;
}

struct api_template *template_find(const struct api *api, const char *name)
{
    struct slice wanted = slice_of(name);
    if (slice_ends(wanted, SLICE(":default")))
        wanted.len -= strlen(":default");
    LIST_EACH (link, &api->templates) {
        struct api_template *template = CONTAINER_OF(link, struct api_template, link);
        if (slice_equal(slice_of(template->name), wanted))
            return template;
    }
    return NULL;
}

struct sandbox_limits launch_limits(const struct api_spec *api, const json_t *launch)
{
    const struct template_spec *spec = api_spec_template(api, json_text(launch, "template"));
    const json_t *own = json_object_get(launch, "limits");
    struct sandbox_limits limits = spec ? spec->sandbox.limits : (struct sandbox_limits){0};
    struct sandbox_limits most = spec ? plan_limits_asked(&spec->sandbox) : limits;
    uint64_t millicpus = (uint64_t)json_count(own, "cpuCount", 0) * 1000;
    uint64_t memory_bytes = (uint64_t)json_count(own, "memoryMB", 0) * MIB;
    if (millicpus && (!most.millicpus || millicpus < most.millicpus))
        limits.millicpus = millicpus;
    if (memory_bytes && (!most.memory_bytes || memory_bytes < most.memory_bytes))
        limits.memory_bytes = memory_bytes;
    return limits;
}

void launch_add_variables(const json_t *launch, struct buf *list)
{
    json_t *env = json_object_get(launch, "env");
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at))
        buf_printf(list, "%s=%s%c", json_object_iter_key(at),
                   json_string_value(json_object_iter_value(at)), '\0');
}

int64_t template_longest_timeout_ms(const struct api *api, const json_t *launch)
{
    const struct template_spec *spec = api_spec_template(api->spec, json_text(launch, "template"));
    int64_t own = spec ? spec->sandbox.limits.timeout_ms : 0;
    return own ? own : API_LONGEST_TIMEOUT_MS;
}

static void template_free(struct api_template *template)
{
    timer_stop(&template->refill);
    list_remove(&template->link);
    json_decref(template->launch);
    json_decref(template->snapshot);
    free(template->name);
    free(template);
}

static json_t *words_of(const struct slice *words, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, must_have(json_stringn(words[i].at, words[i].len)));
    return list;
}

void templates_open(struct api *api)
{
    for (size_t i = 0; i < api->spec->template_count; i++) {
        const struct template_spec *spec = &api->spec->templates[i];
        json_t *launch = json_pack("{ss so so}", "template", spec->name, "start",
                                   words_of(spec->start, spec->start_count), "ready",
                                   words_of(spec->ready, spec->ready_count));
        pool_open(template_add(api, spec->name, launch), spec->pool);
    }
}

void templates_close(struct api *api)
{
    LIST_EACH (link, &api->templates)
        template_free(CONTAINER_OF(link, struct api_template, link));
}
