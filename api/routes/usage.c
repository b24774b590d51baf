/* A sandbox's metrics, which its supervisor samples, and its logs, which are its audit events. */
#include "api/fleet/directory.h"
#include "api/routes/routes.h"
#include "audit/read/reader.h"
#include "base/clock.h"

#include <sys/stat.h>

enum { METRICS_MOST_IDS = 100, LOGS_MOST = 1000, LOGS_SEARCHED_BYTES = 256 * MIB };

static json_int_t number_at(const json_t *sample, size_t index)
{
    return json_integer_value(json_array_get(sample, index));
}

static json_t *describe_sample(const json_t *limits, const json_t *sample)
{
    return json_pack("{so sI sI sf sI sI si sI sI}", "timestamp", json_time(number_at(sample, 0)),
                     "timestampUnix", number_at(sample, 0) / 1000, "cpuCount",
                     (json_int_t)json_count(limits, "cpus", 1), "cpuUsedPct",
                     (double)number_at(sample, 1) / 10, "memUsed", number_at(sample, 2), "memTotal",
                     (json_int_t)json_count(limits, "memory_bytes", 0), "memCache", 0, "diskUsed",
                     number_at(sample, 3), "diskTotal",
                     (json_int_t)json_count(limits, "disk_bytes", 0));
}

static void on_samples(void *request, json_t *samples, UNUSED const char *failure)
{
    struct api_request *r = request;
    int64_t start_s = 0, end_s = INT64_MAX;
    if (!api_query_number(r, "start", 0, INT64_MAX, &start_s) ||
        !api_query_number(r, "end", 0, INT64_MAX, &end_s))
        return;
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i);
        /* The SDKs round both ends to the nearest second. */
        int64_t at_s = (number_at(sample, 0) + 500) / 1000;
        if (at_s >= start_s && at_s <= end_s)
            json_array_append_new(
                list, describe_sample(json_object_get(r->sandbox->record, "limits"), sample));
    }
    api_reply_json(r, 200, list);
}

static void get_metrics(struct api_request *r)
{
    if (r->sandbox->state == SANDBOX_SAVED)
        on_samples(r, NULL, NULL);
    else
        sandbox_call(r->sandbox, json_pack("{ss}", "type", "metrics"), route_wait(r, on_samples));
}

static void ask_next_sandbox(struct api_request *r);

static void on_latest_sample(void *request, json_t *samples, UNUSED const char *failure)
{
    struct api_request *r = request;
    if (json_array_size(samples))
        json_object_set_new(json_object_get(r->json, "sandboxes"), r->sandbox->id,
                            describe_sample(json_object_get(r->sandbox->record, "limits"),
                                            json_array_get(samples, json_array_size(samples) - 1)));
    ask_next_sandbox(r);
}

static void add_other_nodes(struct api_request *r, json_t *answers)
{
    for (void *at = json_object_iter(answers); at; at = json_object_iter_next(answers, at))
        json_object_update(json_object_get(r->json, "sandboxes"),
                           json_object_get(json_object_iter_value(at), "sandboxes"));
    api_reply_json(r, 200, json_incref(r->json));
}

/* The answer grows in `json`, and the ids that are left are in `parameters`. */
static void ask_next_sandbox(struct api_request *r)
{
    for (struct slice rest = slice_of(r->parameters[0]); rest.len;) {
        r->sandbox = sandbox_find(r->api, slice_take_item(&rest, ','));
        r->parameters[0] = rest.len ? rest.at : "";
        if (r->sandbox && r->sandbox->key == r->key && r->sandbox->state == SANDBOX_RUNNING) {
            sandbox_call(r->sandbox, json_pack("{ss}", "type", "metrics"),
                         route_wait(r, on_latest_sample));
            return;
        }
    }
    if (r->api->fleet && !r->is_broadcast)
        fleet_gather(r, NULL, add_other_nodes);
    else
        add_other_nodes(r, NULL);
}

static void get_latest_metrics(struct api_request *r)
{
    size_t count = 0;
    r->parameters[0] = api_query(r, "sandbox_ids");
    for (struct slice rest = slice_of(r->parameters[0]); rest.len; count++)
        slice_take_item(&rest, ',');
    json_object_clear(r->json);
    json_object_set_new(r->json, "sandboxes", json_object());
    if (!count || count > METRICS_MOST_IDS)
        api_fail(r, 400, "\"sandbox_ids\" must list 1 to %d sandboxes", METRICS_MOST_IDS);
    else
        ask_next_sandbox(r);
}

struct log_search {
    struct api_request *request;
    struct audit_tail *tail;
    struct timer step;
    char id[API_ID_BYTES + 1];
    int64_t from_ms, until_ms, limit;
    bool is_v2, backward;
    int least_level;
    const char *text;
    json_t *entries; /* The oldest is first. */
};

static const char *const levels[] = {"debug", "info", "warn", "error"};
enum { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARN };

static json_t *describe_event(json_t *event, int64_t at_ms, int level)
{
    AUTO_BUF struct buf message = {0};
    json_t *fields = json_object();
    for (void *at = json_object_iter(event); at; at = json_object_iter_next(event, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        AUTO_FREE char *dumped = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
        const char *text = json_is_string(value) ? json_string_value(value) : dumped;
        json_object_set_new(fields, name, json_string(text));
        for (const char *const *shown = NAMES("type", "event", "verdict", "method", "host", "name",
                                              "path", "command", "status", "reason");
             *shown; shown++)
            if (strcmp(*shown, name) == 0)
                buf_printf(&message, "%s%s", message.len ? " " : "", text);
    }
    return json_pack("{so ss ss so}", "timestamp", json_time(at_ms), "message", buf_text(&message),
                     "level", levels[level], "fields", fields);
}

static void see_event(void *owner, const struct audit_event *event)
{
    struct log_search *search = owner;
    if (!slice_equal(event->sandbox, slice_of(search->id)))
        return;
    json_t *json = json_loadb(event->line.at, event->line.len, 0, NULL), *entry = NULL;
    int64_t at_ms = event->time_ms;
    int level = strcmp(json_text(json, "verdict"), "deny") == 0    ? LEVEL_WARN
                : strcmp(json_text(json, "type"), "resource") == 0 ? LEVEL_DEBUG
                                                                   : LEVEL_INFO;
    bool is_full = json_array_size(search->entries) == (size_t)search->limit;
    if (level >= search->least_level && at_ms >= search->from_ms && at_ms <= search->until_ms &&
        (!is_full || search->backward))
        entry = describe_event(json, at_ms, level);
    if (entry && (!search->text || strstr(json_text(entry, "message"), search->text)) &&
        json_array_append(search->entries, entry) == 0 && is_full)
        json_array_remove(search->entries, 0);
    json_decref(entry);
    json_decref(json);
}

static void end_search(void *owner)
{
    struct log_search *search = owner;
    timer_stop(&search->step);
    audit_tail_close(search->tail);
    json_decref(search->entries);
}

static void reply_logs(struct log_search *search)
{
    json_t *entries = json_array(), *lines = json_array();
    size_t count = json_array_size(search->entries);
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_array_get(search->entries, search->backward ? count - 1 - i : i);
        AUTO_FREE char *line = json_dumps(entry, JSON_COMPACT);
        json_array_append(entries, entry);
        json_array_append_new(
            lines, json_pack("{ss ss}", "timestamp", json_text(entry, "timestamp"), "line", line));
    }
    api_reply_json(search->request, 200,
                   search->is_v2 ? json_pack("{sO}", "logs", entries)
                                 : json_pack("{sO sO}", "logs", lines, "logEntries", entries));
    json_decref(entries);
    json_decref(lines);
    end_search(search);
}

/* A part in each turn of the loop, so that other requests go on. */
static void search_further(void *owner)
{
    struct log_search *search = owner;
    bool more = audit_tail_fetch(search->tail);
    audit_tail_deliver(search->tail);
    if (more && (search->backward || json_array_size(search->entries) < (size_t)search->limit))
        timer_start(&search->step, 1);
    else
        reply_logs(search);
}

static bool read_search(struct api_request *r, struct log_search *search)
{
    const char *direction = api_query(r, "direction"), *level = api_query(r, "level");
    *search = (struct log_search){r,
                                  .until_ms = INT64_MAX,
                                  .limit = LOGS_MOST,
                                  .is_v2 = slice_starts(r->path, SLICE("/v2/")),
                                  .backward = direction && strcmp(direction, "backward") == 0,
                                  .least_level = level ? 0 : LEVEL_INFO,
                                  .text = api_query(r, "search")};
    memcpy(search->id, r->sandbox->id, sizeof search->id);
    while (level && strcmp(level, levels[search->least_level]) != 0)
        if (++search->least_level == COUNT_OF(levels))
            return api_fail(r, 400, "\"level\" must be debug, info, warn or error");
    if (direction && !search->backward && strcmp(direction, "forward") != 0)
        return api_fail(r, 400, "\"direction\" must be forward or backward");
    return api_query_number(r, search->is_v2 ? "cursor" : "start", 0, INT64_MAX,
                            search->backward ? &search->until_ms : &search->from_ms) &&
           api_query_number(r, "limit", 0, LOGS_MOST, &search->limit);
}

static void get_logs(struct api_request *r)
{
    static const struct api_request_events events = {.on_gone = end_search};
    struct log_search *search = must_have(ARENA_NEW(&r->arena, struct log_search, 1));
    const char *path = r->api->audit_path;
    struct stat status;
    struct problem problem = {"the policy's `gateway.audit` is not a file"};
    if (!read_search(r, search))
        return;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        !(search->tail = audit_tail_open(path, see_event, search, &problem))) {
        api_fail(r, 501, "the service has no logs to show: %s", problem.text);
        return;
    }
    const json_t *record = r->sandbox->record;
    int64_t first = json_count(record, "audit_inode", 0) == (int64_t)status.st_ino
                        ? json_count(record, "audit_offset", 0)
                        : 0;
    first = GREATER(first <= status.st_size ? first : 0, status.st_size - LOGS_SEARCHED_BYTES);
    audit_tail_start_by(search->tail, status.st_ino, (uint64_t)first);
    search->entries = json_array();
    api_follow(r, &events, search);
    timer_init(&search->step, r->api->loop, search_further, search);
    timer_start(&search->step, 0);
}

const struct route usage_routes[] = {
    {"GET", "/sandboxes/metrics", get_latest_metrics},
    {"GET", "/sandboxes/*/metrics", get_metrics, ROUTE_SANDBOX},
    {"GET", "/sandboxes/*/logs", get_logs, ROUTE_SANDBOX},
    {"GET", "/v2/sandboxes/*/logs", get_logs, ROUTE_SANDBOX},
    {0},
};
