/* Making and listing snapshots, and forking. A snapshot is deleted as any template is. */
#include "api/routes/routes.h"
#include "api/templates/snapshot.h"

enum { UNNAMED_BYTES = 10 };

static bool check_running(struct api_request *r)
{
    return !sandbox_is_paused(r->sandbox) ||
           api_fail(r, 409, "sandbox \"%s\" is paused; connect to resume it", r->sandbox->id);
}

static void create(struct api_request *r)
{
    static const struct api_member members[] = {{"name", API_TEXT}, {0}};
    if (!api_check_members(r, r->json, members) || !check_running(r))
        return;
    AUTO_BUF struct buf name = {0};
    buf_add_text(&name, json_text(r->json, "name"));
    if (!name.len)
        api_random_hex(&name, UNNAMED_BYTES);
    struct template_reference reference;
    if (!templates_parse(r, buf_text(&name), &reference))
        return;
    if (!*reference.tag)
        snprintf(reference.tag, sizeof reference.tag, DEFAULT_TAG);
    json_auto_t *tags = json_pack("[s]", reference.tag);
    if (templates_check_room(r, reference.name, tags))
        snapshot_make(r, &reference);
}

static void fork_sandbox(struct api_request *r)
{
    static const struct api_member members[] = {{"timeout", API_COUNT}, {"count", API_COUNT}, {0}};
    int64_t timeout_ms;
    if (!api_check_members(r, r->json, members) || !check_running(r) ||
        !sandbox_read_timeout(r, json_object_get(r->sandbox->record, "launch"), &timeout_ms))
        return;
    int64_t count = json_count(r->json, "count", 1);
    if (count < 1 || count > FORK_MOST)
        api_fail(r, 400, "\"count\" must be from 1 to %d", FORK_MOST);
    else
        snapshot_fork(r, (size_t)count, timeout_ms, sandbox_describe_access);
}

static void add_snapshots(json_t *rows, const json_t *entry, const char *sandbox, const char *tag)
{
    json_t *tags = json_object_get(entry, "tags");
    for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at)) {
        const char *own_tag = json_object_iter_key(at);
        const json_t *build = catalog_tagged(entry, own_tag);
        const char *source = json_text(build, "sandbox");
        if (!*source || (sandbox && strcmp(sandbox, source) != 0) ||
            (*tag && strcmp(tag, own_tag) != 0))
            continue;
        json_t *snapshot = snapshot_describe(json_text(entry, "name"), own_tag);
        page_add(rows, json_count(build, "created_ms", 0), json_text(snapshot, "snapshotID"),
                 snapshot);
    }
}

static void list(struct api_request *r)
{
    const char *name = api_query(r, "name"), *sandbox = api_query(r, "sandboxID");
    struct template_reference wanted = {0};
    if (name && !templates_parse(r, name, &wanted))
        return;
    json_auto_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(r->api->catalog->entries); i++) {
        const json_t *entry = json_array_get(r->api->catalog->entries, i);
        if (catalog_is_owner(entry, r->key) &&
            (!name || strcmp(wanted.name, json_text(entry, "name")) == 0))
            add_snapshots(rows, entry, sandbox, wanted.tag);
    }
    json_t *page = page_take(r, rows, PAGE_MOST);
    if (page)
        api_reply_json(r, 200, page);
}

const struct route snapshot_routes[] = {
    {"POST", "/sandboxes/*/snapshots", create, ROUTE_SANDBOX | ROUTE_READS_CATALOG},
    {"POST", "/sandboxes/*/fork", fork_sandbox, ROUTE_SANDBOX},
    {"GET", "/snapshots", list, ROUTE_READS_CATALOG},
    {0},
};
