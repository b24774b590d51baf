/* Describing and listing sandboxes. */
#include "api/routes/routes.h"
#include "base/clock.h"

#include <inttypes.h>

static json_t *describe(const struct api_sandbox *sandbox)
{
    json_t *record = sandbox->record, *limits = json_object_get(record, "limits");
    const char *template = json_text(record, "template");
    return json_pack("{ss ss ss ss ss so so sI sI sI ss sO* s[]}", "sandboxID", sandbox->id,
                     "templateID", template, "alias", template, "clientID", "yett", "envdVersion",
                     API_ENVD_VERSION, "startedAt", json_time(json_count(record, "started_ms", 0)),
                     "endAt", json_time(json_count(record, "end_ms", 0)), "cpuCount",
                     (json_int_t)json_count(limits, "cpus", 1), "memoryMB",
                     (json_int_t)json_count(limits, "memory_bytes", 0) / MIB, "diskSizeMB",
                     (json_int_t)json_count(limits, "disk_bytes", 0) / MIB, "state",
                     sandbox_is_paused(sandbox) ? "paused" : "running", "metadata",
                     json_object_get(record, "metadata"), "volumeMounts");
}

static void get_info(struct api_request *r)
{
    json_t *record = r->sandbox->record, *info = describe(r->sandbox);
    bool kills = strcmp(json_text(record, "on_timeout"), "kill") == 0;
    json_object_update_new(info,
                           json_pack("{ss ss sO* sO* s{sb ss}}", "envdAccessToken",
                                     json_text(record, "token"), "domain", access_domain(r),
                                     "allowInternetAccess", json_object_get(record, "internet"),
                                     "network", json_object_get(record, "network"), "lifecycle",
                                     "autoResume", json_flag(record, "auto_resume", false),
                                     "onTimeout", kills ? "kill" : "pause"));
    api_reply_json(r, 200, info);
}

struct position {
    int64_t started_ms;
    const char *id;
};

struct filter {
    bool running, paused, ascending;
    const char *template;
    int64_t started_after_ms, limit;
    struct position after; /* Its id is NULL on the first page. */
    json_t *metadata;
};

struct match {
    struct position position;
    const struct api_sandbox *sandbox;
};

static void free_filter(struct filter *filter)
{
    json_decref(filter->metadata);
}

/* A form whose names and values were each percent-encoded once more. */
static bool read_metadata(struct api_request *r, struct filter *filter)
{
    filter->metadata = must_have(json_object());
    for (struct slice rest = slice_of(api_query(r, "metadata")); rest.len;) {
        struct slice value = slice_take_item(&rest, '&'), name;
        if (!slice_take_until(&value, '=', &name) ||
            json_object_set_new(
                filter->metadata, api_decode(r, slice_of(api_decode(r, name, true)), false),
                json_string(api_decode(r, slice_of(api_decode(r, value, true)), false))) != 0)
            return api_fail(r, 400, "\"metadata\" must be NAME=VALUE pairs, joined by '&'");
    }
    return true;
}

static bool read_states(struct api_request *r, struct filter *filter)
{
    struct slice rest = slice_of(api_query(r, "state"));
    filter->running = filter->paused = !rest.len;
    while (rest.len) {
        struct slice state = slice_take_item(&rest, ',');
        if (slice_equal(state, SLICE("running")))
            filter->running = true;
        else if (slice_equal(state, SLICE("paused")))
            filter->paused = true;
        else
            return api_fail(r, 400, "\"state\" must be running or paused");
    }
    return true;
}

static bool read_page(struct api_request *r, struct filter *filter)
{
    const char *order = api_query(r, "order"), *since = api_query(r, "startedAfter");
    struct slice token = slice_of(api_query(r, "nextToken")), time;
    uint64_t started_ms;
    filter->template = api_query(r, "template");
    filter->ascending = order && strcmp(order, "asc") == 0;
    if (order && !filter->ascending && strcmp(order, "desc") != 0)
        return api_fail(r, 400, "\"order\" must be asc or desc");
    if (since && !rfc3339_parse(slice_of(since), &filter->started_after_ms))
        return api_fail(r, 400, "\"startedAfter\" must be a time such as 2026-01-02T03:04:05Z");
    if (token.len) {
        if (!slice_take_until(&token, '_', &time) || !slice_to_u64(time, &started_ms) || !token.len)
            return api_fail(r, 400, "\"nextToken\" must be the X-Next-Token of an earlier page");
        filter->after = (struct position){(int64_t)started_ms, token.at};
    }
    return api_query_number(r, "limit", 1, PAGE_MOST, &filter->limit);
}

static int compare_positions(const void *first, const void *second)
{
    const struct position *a = first, *b = second;
    if (a->started_ms != b->started_ms)
        return a->started_ms < b->started_ms ? -1 : 1;
    return strcmp(a->id, b->id);
}

static bool passes(const struct filter *filter, const struct api_sandbox *sandbox)
{
    const json_t *record = sandbox->record, *metadata = json_object_get(record, "metadata");
    json_t *wanted = filter->metadata;
    for (void *at = json_object_iter(wanted); at; at = json_object_iter_next(wanted, at))
        if (!json_equal(json_object_iter_value(at),
                        json_object_get(metadata, json_object_iter_key(at))))
            return false;
    return (sandbox_is_paused(sandbox) ? filter->paused
                                       : filter->running && sandbox->state == SANDBOX_RUNNING) &&
           json_count(record, "started_ms", 0) >= filter->started_after_ms &&
           (!filter->template || strcmp(filter->template, json_text(record, "template")) == 0);
}

static void reply_page(struct api_request *r, const struct filter *filter)
{
    AUTO_FREE struct match *matches = must_calloc(r->key->in_use + 1, sizeof *matches);
    size_t count = 0, running = 0;
    int direction = filter->ascending ? 1 : -1;
    LIST_EACH (link, &r->api->sandboxes) {
        const struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (!sandbox->named || sandbox->key != r->key || !passes(filter, sandbox))
            continue;
        running += !sandbox_is_paused(sandbox);
        struct position position = {json_count(sandbox->record, "started_ms", 0), sandbox->id};
        if (!filter->after.id || direction * compare_positions(&position, &filter->after) > 0)
            matches[count++] = (struct match){position, sandbox};
    }
    qsort(matches, count, sizeof *matches, compare_positions);

    json_t *page = json_array();
    for (size_t i = 0; i < LESSER(count, (size_t)filter->limit); i++) {
        const struct match *match = &matches[filter->ascending ? i : count - 1 - i];
        json_array_append_new(page, describe(match->sandbox));
        if (i + 1 == (size_t)filter->limit && i + 1 < count)
            api_reply_header(r, "X-Next-Token",
                             arena_printf(&r->arena, "%" PRId64 "_%s", match->position.started_ms,
                                          match->position.id));
    }
    if (filter->running)
        api_reply_header(r, "X-Total-Running", arena_printf(&r->arena, "%zu", running));
    api_reply_json(r, 200, page);
}

static void list_running(struct api_request *r)
{
    CLEANUP(free_filter) struct filter filter = {.running = true, .limit = API_MOST_SANDBOXES};
    if (read_metadata(r, &filter))
        reply_page(r, &filter);
}

static void list_in_pages(struct api_request *r)
{
    CLEANUP(free_filter) struct filter filter = {.limit = PAGE_MOST};
    if (read_metadata(r, &filter) && read_states(r, &filter) && read_page(r, &filter))
        reply_page(r, &filter);
}

const struct route listing_routes[] = {
    {"GET", "/sandboxes", list_running},
    {"GET", "/v2/sandboxes", list_in_pages},
    {"GET", "/sandboxes/*", get_info, ROUTE_SANDBOX},
    {0},
};
