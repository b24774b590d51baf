/* Describing and listing sandboxes. */
#include "api/fleet/directory.h"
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
    const struct api_sandbox *sandbox; /* One of these two. */
    json_t *item;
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
    if (filter->template && strchr(filter->template, ':'))
        return api_fail(r, 400, "\"template\" must be a template's name, without its tag");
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

static bool is_after_token(const struct filter *filter, const struct position *position)
{
    int direction = filter->ascending ? 1 : -1;
    return !filter->after.id || direction * compare_positions(position, &filter->after) > 0;
}

static struct position position_of(const struct api_sandbox *sandbox)
{
    return (struct position){json_count(sandbox->record, "started_ms", 0), sandbox->id};
}

/* `others` has by id the items of a fleet's other sandboxes that belong after the token. A
 * broadcast's answer is {items, running}, with one item more than a page, which shows that there
 * are more. */
static void reply_page(struct api_request *r, const struct filter *filter, json_t *others,
                       size_t running)
{
    AUTO_FREE struct match *matches =
        must_calloc(r->key->in_use + json_object_size(others) + 1, sizeof *matches);
    size_t count = 0, limit = (size_t)filter->limit + r->is_broadcast;
    LIST_EACH (link, &r->api->sandboxes) {
        const struct api_sandbox *sandbox = CONTAINER_OF(link, struct api_sandbox, link);
        if (!sandbox->named || sandbox->key != r->key || !passes(filter, sandbox))
            continue;
        running += !sandbox_is_paused(sandbox);
        json_object_del(others, sandbox->id);
        struct position position = position_of(sandbox);
        if (is_after_token(filter, &position))
            matches[count++] = (struct match){position, sandbox};
    }
    for (void *at = json_object_iter(others); at; at = json_object_iter_next(others, at)) {
        struct match *match = &matches[count];
        *match =
            (struct match){{.id = json_object_iter_key(at)}, .item = json_object_iter_value(at)};
        count += rfc3339_parse(slice_of(json_text(match->item, "startedAt")),
                               &match->position.started_ms);
    }
    qsort(matches, count, sizeof *matches, compare_positions);

    json_t *page = json_array();
    for (size_t i = 0; i < LESSER(count, limit); i++) {
        const struct match *match = &matches[filter->ascending ? i : count - 1 - i];
        json_array_append_new(page,
                              match->item ? json_incref(match->item) : describe(match->sandbox));
        if (i + 1 == limit && i + 1 < count)
            api_reply_header(r, "X-Next-Token",
                             arena_printf(&r->arena, "%" PRId64 "_%s", match->position.started_ms,
                                          match->position.id));
    }
    if (filter->running)
        api_reply_header(r, "X-Total-Running", arena_printf(&r->arena, "%zu", running));
    api_reply_json(r, 200,
                   r->is_broadcast
                       ? json_pack("{so sI}", "items", page, "running", (json_int_t)running)
                       : page);
}

/* It needs freeing even after a failure, which has been answered. */
static bool read_filter(struct api_request *r, struct filter *filter)
{
    bool in_pages = slice_starts(r->path, SLICE("/v2/"));
    *filter = (struct filter){.running = true, .limit = in_pages ? PAGE_MOST : INT32_MAX};
    return read_metadata(r, filter) &&
           (!in_pages || (read_states(r, filter) && read_page(r, filter)));
}

/* The items from elsewhere gather in `json`. */
static void add_parked(struct api_request *r, const struct api_sandbox *view)
{
    CLEANUP(free_filter) struct filter filter;
    struct position position = position_of(view);
    if (read_filter(r, &filter) && passes(&filter, view) && is_after_token(&filter, &position))
        json_object_set_new(r->json, view->id, describe(view));
}

static void add_other_nodes(struct api_request *r, json_t *answers)
{
    CLEANUP(free_filter) struct filter filter;
    size_t running = 0;
    for (void *at = json_object_iter(answers); at; at = json_object_iter_next(answers, at)) {
        const json_t *answer = json_object_iter_value(at),
                     *items = json_object_get(answer, "items");
        running += (size_t)json_count(answer, "running", 0);
        for (size_t i = 0; i < json_array_size(items); i++)
            json_object_set(r->json, json_text(json_array_get(items, i), "sandboxID"),
                            json_array_get(items, i));
    }
    if (read_filter(r, &filter))
        reply_page(r, &filter, r->json, running);
}

static void list(struct api_request *r)
{
    CLEANUP(free_filter) struct filter filter;
    json_object_clear(r->json);
    if (!read_filter(r, &filter))
        return;
    if (r->api->fleet && !r->is_broadcast)
        fleet_gather(r, filter.paused ? add_parked : NULL, add_other_nodes);
    else
        reply_page(r, &filter, NULL, 0);
}

const struct route listing_routes[] = {
    {"GET", "/sandboxes", list},
    {"GET", "/v2/sandboxes", list},
    {"GET", "/sandboxes/*", get_info, ROUTE_SANDBOX},
    {0},
};
