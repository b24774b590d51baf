#include "api/templates/catalog.h"

#include "api/templates/contents.h"
#include "api/templates/log.h"
#include "base/charset.h"
#include "base/clock.h"
#include "base/file.h"
#include "guest/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

bool catalog_check_word(struct slice word, struct problem *problem)
{
    bool plain = word.len && word.len <= CATALOG_NAME_BYTES && ascii_alnum(word.at[0]) &&
                 is_alnum_or(word, "._-");
    return plain || problem_set(problem,
                                "a template's name or tag is up to %d letters, digits, '.', '_' "
                                "and '-', and starts with a letter or a digit",
                                CATALOG_NAME_BYTES);
}

bool catalog_parse(const struct api_key *key, const char *text, struct template_reference *out,
                   struct problem *problem)
{
    struct slice rest = slice_of(text), owner;
    if (slice_take_until(&rest, '/', &owner) && !slice_equal(owner, slice_of(key->owner)))
        return problem_set(problem, "only this key's own name, %s, can stand before a '/'",
                           key->owner);
    bool has_tag = slice_has_byte(rest, ':');
    struct slice name = slice_take_item(&rest, ':');
    if (!catalog_check_word(name, problem) || (has_tag && !catalog_check_word(rest, problem)))
        return false;
    snprintf(out->name, sizeof out->name, "%.*s", SLICE_ARG(name));
    snprintf(out->tag, sizeof out->tag, "%.*s", SLICE_ARG(rest));
    return true;
}

bool catalog_is_owner(const json_t *entry, const struct api_key *key)
{
    return strcmp(json_text(entry, "owner"), key->owner) == 0;
}

json_t *catalog_find(const struct api *api, const struct api_key *key, const char *name)
{
    for (size_t i = 0; i < json_array_size(api->catalog->entries); i++) {
        json_t *entry = json_array_get(api->catalog->entries, i);
        if (catalog_is_owner(entry, key) && strcmp(json_text(entry, "name"), name) == 0)
            return entry;
    }
    return NULL;
}

json_t *catalog_build(const json_t *entry, const char *id)
{
    const json_t *builds = json_object_get(entry, "builds");
    for (size_t i = 0; i < json_array_size(builds); i++)
        if (strcmp(json_text(json_array_get(builds, i), "id"), id) == 0)
            return json_array_get(builds, i);
    return NULL;
}

bool build_has_status(const json_t *build, const char *status)
{
    return strcmp(json_text(build, "status"), status) == 0;
}

json_t *catalog_tagged(const json_t *entry, const char *tag)
{
    const json_t *found = json_object_get(json_object_get(entry, "tags"), *tag ? tag : DEFAULT_TAG);
    json_t *build = catalog_build(entry, found ? json_text(found, "build") : tag);
    return build_has_status(build, "ready") ? build : NULL;
}

struct api_template *catalog_template(struct api *api, const struct api_key *key,
                                      const char *reference, struct api_template *storage)
{
    struct template_reference parsed = {0};
    struct problem ignored;
    json_t *entry = catalog_parse(key, reference, &parsed, &ignored)
                        ? catalog_find(api, key, parsed.name)
                        : NULL;
    if (!entry)
        return template_find(api, reference);
    json_t *launch = json_object_get(catalog_tagged(entry, parsed.tag), "launch");
    if (!launch)
        return NULL;
    json_object_update_new(entry, json_pack("{sI sI}", "uses",
                                            (json_int_t)json_count(entry, "uses", 0) + 1, "used_ms",
                                            (json_int_t)clock_wall_ms()));
    *storage = (struct api_template){
        .api = api, .name = (char *)json_text(entry, "name"), .launch = launch};
    return storage;
}

bool catalog_is_current(const json_t *entry, const json_t *build)
{
    json_t *tags = json_object_get(entry, "tags");
    for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at))
        if (strcmp(json_text(json_object_iter_value(at), "build"), json_text(build, "id")) == 0)
            return true;
    return build_has_status(build, "building") ||
           (build_has_status(build, "waiting") &&
            clock_wall_ms() - json_count(build, "created_ms", 0) < CATALOG_WAITING_MS);
}

static size_t count_current(const json_t *entry)
{
    const json_t *builds = json_object_get(entry, "builds");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(builds); i++)
        count += catalog_is_current(entry, json_array_get(builds, i));
    return count;
}

bool catalog_tags_fit(const json_t *entry, const json_t *tags, struct problem *problem)
{
    const json_t *present = json_object_get(entry, "tags");
    size_t count = json_object_size(present);
    for (size_t i = 0; i < json_array_size(tags); i++)
        count += !json_object_get(present, json_string_value(json_array_get(tags, i)));
    return count <= CATALOG_MOST_TAGS ||
           problem_set(problem, "a template can have %d tags; remove some", CATALOG_MOST_TAGS);
}

unsigned catalog_check_room(const struct api *api, const struct api_key *key, const char *name,
                            const json_t *tags, struct problem *problem)
{
    const json_t *own = catalog_find(api, key, name);
    /* The two words are routes beneath /templates. */
    if (!own &&
        (template_find(api, name) || strcmp(name, "tags") == 0 || strcmp(name, "aliases") == 0)) {
        problem_set(problem, "the name %s is the service's own; choose another", name);
        return 409;
    }
    if (!catalog_tags_fit(own, tags, problem))
        return 400;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(api->catalog->entries); i++) {
        const json_t *entry = json_array_get(api->catalog->entries, i);
        size_t current = catalog_is_owner(entry, key) ? count_current(entry) : 0;
        count += catalog_is_owner(entry, key) && entry != own && !current ? 1 : current;
    }
    if (count < key->template_quota)
        return 0;
    problem_set(problem,
                "this key has its %zu templates and snapshots; delete one, or raise `templates` "
                "for the key",
                (size_t)key->template_quota);
    return 429;
}

/* The Python SDK parses it as a UUID. */
static json_t *new_build_id(void)
{
    AUTO_BUF struct buf random = {0};
    api_random_hex(&random, 16);
    const char *hex = must_have(random.failed ? NULL : (char *)buf_text(&random));
    return json_sprintf("%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 13, hex + 17, hex + 20);
}

json_t *catalog_add_build(struct api *api, const struct api_key *key, const char *name,
                          json_t *facts)
{
    json_int_t now = clock_wall_ms();
    json_t *entry = catalog_find(api, key, name);
    if (!entry) {
        entry = must_have(json_pack("{si ss ss sI s{} s[]}", "version", CATALOG_VERSION, "owner",
                                    key->owner, "name", name, "created_ms", now, "tags", "builds"));
        json_array_append_new(api->catalog->entries, entry);
    }
    json_t *build = must_have(
        json_pack("{so ss sI}", "id", new_build_id(), "status", "waiting", "created_ms", now));
    json_array_append_new(json_object_get(entry, "builds"), build);
    catalog_update_build(entry, build, facts);
    return build;
}

void catalog_tag(json_t *entry, const json_t *build, const json_t *tags)
{
    for (size_t i = 0; i < json_array_size(tags); i++)
        json_object_set_new(json_object_get(entry, "tags"),
                            json_string_value(json_array_get(tags, i)),
                            json_pack("{ss sI}", "build", json_text(build, "id"), "created_ms",
                                      (json_int_t)clock_wall_ms()));
}

void catalog_update_build(json_t *entry, json_t *build, json_t *facts)
{
    json_object_update_new(build, must_have(facts));
    json_object_set_new(build, "updated_ms", json_integer(clock_wall_ms()));
    json_object_set(entry, "updated_ms", json_object_get(build, "updated_ms"));
    if (build_has_status(build, "ready"))
        catalog_tag(entry, build, json_object_get(build, "tags"));
}

static char *path_of(const struct api *api, const json_t *entry)
{
    char *path;
    int len = asprintf(&path, "%s/templates/%s@%s.json", api->directory, json_text(entry, "owner"),
                       json_text(entry, "name"));
    return must_have(len < 0 ? NULL : path);
}

static json_t *read_entry(const char *path)
{
    json_t *entry = json_load_file(path, 0, NULL);
    if (json_count(entry, "version", 0) == CATALOG_VERSION &&
        json_is_array(json_object_get(entry, "builds")) &&
        json_is_object(json_object_get(entry, "tags")))
        return entry;
    json_decref(entry);
    return NULL;
}

static void unlist(struct catalog *catalog, const json_t *entry)
{
    for (size_t i = json_array_size(catalog->entries); i-- > 0;)
        if (json_array_get(catalog->entries, i) == entry)
            json_array_remove(catalog->entries, i);
    timer_start(&catalog->sweep, 0);
}

static void drop_build(struct api *api, json_t *builds, size_t index)
{
    build_log_remove(api, json_text(json_array_get(builds, index), "id"));
    json_array_remove(builds, index);
    timer_start(&api->catalog->sweep, 0);
}

/* By when they finished, so that the caller of a long build can still read how it ended. */
static void drop_old_builds(struct api *api, json_t *entry)
{
    json_t *builds = json_object_get(entry, "builds");
    for (;;) {
        size_t untagged = 0, oldest = 0;
        int64_t oldest_ms = INT64_MAX;
        for (size_t i = 0; i < json_array_size(builds); i++) {
            const json_t *build = json_array_get(builds, i);
            if (catalog_is_current(entry, build))
                continue;
            untagged++;
            if (json_count(build, "updated_ms", 0) < oldest_ms) {
                oldest_ms = json_count(build, "updated_ms", 0);
                oldest = i;
            }
        }
        if (untagged <= CATALOG_UNTAGGED_BUILDS)
            return;
        drop_build(api, builds, oldest);
    }
}

bool catalog_save(struct api *api, json_t *entry, struct problem *problem)
{
    drop_old_builds(api, entry);
    if (api->hooks)
        return true; /* The fleet stores what has changed once the caller has returned. */
    AUTO_FREE char *text = must_have(json_dumps(entry, JSON_COMPACT));
    AUTO_FREE char *path = path_of(api, entry);
    if (strlen(text) > CATALOG_ENTRY_BYTES)
        problem_set(problem, "the template's commands and variables are too large; remove a tag");
    else if (file_write(path, slice_of(text), 0600, FILE_REPLACE, problem))
        return true;
    json_array_append_new(api->catalog->entries, read_entry(path));
    unlist(api->catalog, entry);
    return false;
}

bool catalog_remove_tagged(struct api *api, json_t *entry, const char *tag, struct problem *problem)
{
    json_t *builds = json_object_get(entry, "builds");
    const json_t *build = catalog_tagged(entry, tag);
    json_object_del(json_object_get(entry, "tags"), tag);
    for (size_t i = json_array_size(builds); i-- > 0;)
        if (json_array_get(builds, i) == build && !catalog_is_current(entry, build))
            drop_build(api, builds, i);
    return catalog_save(api, entry, problem);
}

bool catalog_remove(struct api *api, json_t *entry, struct problem *problem)
{
    AUTO_FREE char *path = path_of(api, entry);
    if (unlink(path) != 0 && errno != ENOENT)
        return problem_errno(problem, "cannot remove %s", path);
    const json_t *builds = json_object_get(entry, "builds");
    for (size_t i = 0; i < json_array_size(builds); i++)
        build_log_remove(api, json_text(json_array_get(builds, i), "id"));
    unlist(api->catalog, entry);
    return true;
}

void catalog_refresh(struct api *api, struct api_key *key, bool changing, struct api_wait *wait)
{
    if (api->hooks)
        api->hooks->refresh_catalog(api, key, changing, wait);
    else
        wait->done(wait->owner, NULL, NULL);
}

void catalog_await_stored(struct api *api, struct api_key *key, struct api_wait *wait)
{
    if (api->hooks)
        api->hooks->await_stored(api, key, wait);
    else
        wait->done(wait->owner, NULL, NULL);
}

void catalog_replace(struct api *api, const struct api_key *key, json_t *entries)
{
    json_t *all = api->catalog->entries;
    for (size_t i = json_array_size(all); i-- > 0;) {
        const json_t *entry = json_array_get(all, i), *builds = json_object_get(entry, "builds");
        if (!catalog_is_owner(entry, key))
            continue;
        const json_t *successor = json_object_get(entries, json_text(entry, "name"));
        for (size_t k = 0; k < json_array_size(builds); k++) {
            const char *id = json_text(json_array_get(builds, k), "id");
            if (!catalog_build(successor, id))
                build_log_remove(api, id);
        }
        json_array_remove(all, i);
    }
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at))
        json_array_append_new(all, must_have(json_deep_copy(json_object_iter_value(at))));
    timer_start(&api->catalog->sweep, 0);
}

void build_mark_abandoned(json_t *build)
{
    json_object_update_new(build, json_pack("{ss s{ss}}", "status", "error", "reason", "message",
                                            "the service ended during the build; build again"));
}

static void load_entry(struct catalog *catalog, const char *path)
{
    json_t *entry = read_entry(path);
    if (!entry) {
        say("warning: %s is damaged or from a later yett; until it is removed, the files of "
            "deleted templates stay on disk",
            path);
        catalog->has_unreadable = true;
        return;
    }
    const json_t *builds = json_object_get(entry, "builds");
    for (size_t i = 0; i < json_array_size(builds); i++)
        if (build_has_status(json_array_get(builds, i), "building"))
            build_mark_abandoned(json_array_get(builds, i));
    json_array_append_new(catalog->entries, entry);
}

bool catalog_open(struct api *api, struct problem *problem)
{
    struct catalog *catalog = api->catalog = must_calloc(1, sizeof *catalog);
    catalog->entries = must_have(json_array());
    random_fill(catalog->upload_secret, sizeof catalog->upload_secret);
    timer_init(&catalog->sweep, api->loop, contents_sweep, api);
    for (const char *const *name = NAMES("templates", "contents", "build-logs"); *name; name++) {
        AUTO_FREE char *path = path_join(api->directory, *name);
        if (!directory_make(path, 0700, problem))
            return false;
    }
    AUTO_FREE char *logs = path_join(api->directory, "build-logs");
    AUTO_FREE char *folder = path_join(api->directory, "templates");
    directory_remove_drafts(logs);
    directory_remove_drafts(folder);
    AUTO_BUF struct buf names = {0};
    if (!guest_directory_names(AT_FDCWD, folder, &names))
        return problem_errno(problem, "cannot read %s", folder);
    const char *name;
    for (struct slice rest = buf_slice(&names); (name = guest_list_take(&rest));) {
        AUTO_FREE char *path = path_join(folder, name);
        if (!slice_ends(slice_of(name), SLICE(".json")))
            continue;
        if (api->spec->fleet)
            return problem_set(
                problem,
                "%s has templates that were made outside a fleet, which it cannot serve; delete "
                "them through the API first, or give this node its own XDG_DATA_HOME",
                folder);
        load_entry(catalog, path);
    }
    timer_start(&catalog->sweep, 0);
    return true;
}

void catalog_close(struct api *api)
{
    if (!api->catalog)
        return;
    timer_stop(&api->catalog->sweep);
    json_decref(api->catalog->entries);
    free(api->catalog);
    api->catalog = NULL;
}
