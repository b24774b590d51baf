/* Keeps each key's part of the catalog in step with the store, in rounds. A round reads the entries
 * if their version has changed, and calls back all who waited before it began. If any of them wants
 * to change something, the round also takes the key's lock, and then writes what has changed. */
#include "api/fleet/state.h"
#include "api/templates/build.h"

enum {
    SHARED_CATALOG_BYTES = 8 * MIB, /* Of one key's entries. */
    LOCK_PAUSE_MS = 10,
    REVIEW_MS = 60 * 1000, /* So that the cached contents of deleted templates are removed. */
};

struct shared_catalog {
    struct fleet *fleet;
    struct api_key *key;
    char version[32];  /* Empty if the catalog may differ from every stored version. */
    json_t *stored;    /* By name, as last read or written. */
    json_t *unwritten; /* Likewise, while a write is in flight. */
    bool in_round;
    struct api_wait call, review;
    struct timer next_round;
    struct link readers, writers;         /* For the next round. */
    struct link due_readers, due_writers; /* For this one. */
    struct link awaiting_write;
};

static json_t *place_of(const struct shared_catalog *shared, const char *name)
{
    return must_have(json_sprintf("catalog:%s:%s", shared->key->owner, name));
}

static void end_round(struct shared_catalog *shared, int64_t pause_ms)
{
    shared->in_round = false;
    if (!list_empty(&shared->readers) || !list_empty(&shared->writers))
        timer_start(&shared->next_round, pause_ms);
}

/* The digests of the entries' contents, as the names of an object. */
static json_t *list_digests(json_t *entries)
{
    json_t *digests = must_have(json_object());
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at)) {
        const json_t *builds = json_object_get(json_object_iter_value(at), "builds");
        for (size_t i = 0; i < json_array_size(builds); i++)
            json_object_set(
                digests, json_text(json_object_get(json_array_get(builds, i), "launch"), "digest"),
                json_true());
    }
    return digests;
}

static void delete_unused_contents(struct shared_catalog *shared)
{
    json_auto_t *before = list_digests(shared->stored);
    json_auto_t *after = list_digests(shared->unwritten);
    for (void *at = json_object_iter(before); at; at = json_object_iter_next(before, at))
        if (!json_object_get(after, json_object_iter_key(at)))
            transfer_delete(shared->fleet, json_object_iter_key(at));
}

static void on_written(void *owner, json_t *answer, const char *failure)
{
    struct shared_catalog *shared = owner;
    if (!shared->unwritten)
        failure = "in a fleet, the commands and variables of a key's templates can take 8 MiB; "
                  "delete some";
    else if (!failure && !json_flag(answer, "done", false))
        failure = "this node was too slow to change the key's templates; try again";
    if (!failure) {
        delete_unused_contents(shared);
        json_decref(shared->stored);
        shared->stored = json_incref(shared->unwritten);
    }
    json_decref(shared->unwritten);
    shared->unwritten = NULL;
    snprintf(shared->version, sizeof shared->version, "%s",
             failure ? "" : json_text(answer, "version"));
    api_waits_call(&shared->awaiting_write, NULL, failure);
    end_round(shared, 0);
}

static void write_changes(struct shared_catalog *shared)
{
    const json_t *all = shared->fleet->api->catalog->entries;
    json_t *changes = must_have(json_object()), *stored = shared->stored;
    size_t bytes = 0;
    shared->unwritten = must_have(json_object());
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *entry = json_array_get(all, i);
        const char *name = json_text(entry, "name");
        if (!catalog_is_owner(entry, shared->key))
            continue;
        bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT);
        json_object_set_new(shared->unwritten, name, must_have(json_deep_copy(entry)));
        json_auto_t *place = place_of(shared, name);
        if (!json_equal(entry, json_object_get(stored, name)))
            json_object_set_new(
                changes, name,
                keyring_seal(&shared->fleet->keyring, json_string_value(place), entry));
    }
    for (void *at = json_object_iter(stored); at; at = json_object_iter_next(stored, at))
        if (!json_object_get(shared->unwritten, json_object_iter_key(at)))
            json_object_set(changes, json_object_iter_key(at), json_false());
    if (bytes > SHARED_CATALOG_BYTES) {
        json_object_clear(changes); /* The call then only unlocks. */
        json_decref(shared->unwritten);
        shared->unwritten = NULL;
    }
    shared->call.done = on_written;
    session_call(shared->fleet, "write_catalog",
                 json_pack("{ss so}", "owner", shared->key->owner, "entries", changes),
                 &shared->call);
}

static bool load(struct shared_catalog *shared, json_t *sealed, const char *version)
{
    json_auto_t *entries = must_have(json_object());
    for (void *at = json_object_iter(sealed); at; at = json_object_iter_next(sealed, at)) {
        json_auto_t *place = place_of(shared, json_object_iter_key(at));
        json_t *entry = keyring_open(&shared->fleet->keyring, json_string_value(place),
                                     json_string_value(json_object_iter_value(at)));
        json_object_set_new(entries, json_object_iter_key(at), entry);
        if (json_count(entry, "version", 0) != CATALOG_VERSION)
            return false;
    }
    catalog_replace(shared->fleet->api, shared->key, entries);
    json_decref(shared->stored);
    shared->stored = json_incref(entries);
    snprintf(shared->version, sizeof shared->version, "%s", version);
    return true;
}

static bool is_abandoned(const struct fleet *fleet, const json_t *build)
{
    const char *node = json_text(build, "node");
    if (!build_has_status(build, "building"))
        return false;
    return strcmp(node, fleet->id) == 0 ? !build_is_running(fleet->api, json_text(build, "id"))
                                        : !node_find(fleet, node) && !fleet->may_lack_nodes;
}

static void mark_abandoned_builds(const struct shared_catalog *shared)
{
    const json_t *all = shared->fleet->api->catalog->entries;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *entry = json_array_get(all, i), *builds = json_object_get(entry, "builds");
        for (size_t k = 0; catalog_is_owner(entry, shared->key) && k < json_array_size(builds); k++)
            if (is_abandoned(shared->fleet, json_array_get(builds, k)))
                build_mark_abandoned(json_array_get(builds, k));
    }
}

static void on_read(void *owner, json_t *answer, const char *failure)
{
    struct shared_catalog *shared = owner;
    json_t *sealed = json_object_get(answer, "entries");
    if (sealed && !load(shared, sealed, json_text(answer, "version")))
        failure = "one of this key's templates is from a later yett, or was sealed with a key that "
                  "this node lacks; put that back in `api.fleet.keys`";
    if (!failure) {
        shared->key->in_use_elsewhere = (uint64_t)json_count(answer, "elsewhere", 0);
        mark_abandoned_builds(shared);
    }
    api_waits_call(&shared->due_readers, NULL, failure);
    if (!failure && !json_flag(answer, "locked", false)) {
        list_move_all(&shared->due_writers, &shared->writers);
        list_move_all(&shared->writers, &shared->due_writers);
        end_round(shared, list_empty(&shared->readers) ? LOCK_PAUSE_MS : 0);
        return;
    }
    api_waits_call(&shared->due_writers, NULL, failure);
    if (failure)
        end_round(shared, 0);
    else
        write_changes(shared);
}

static void begin_round(void *owner)
{
    struct shared_catalog *shared = owner;
    shared->in_round = true;
    timer_stop(&shared->next_round);
    list_move_all(&shared->due_readers, &shared->readers);
    list_move_all(&shared->due_writers, &shared->writers);
    shared->call.done = on_read;
    session_call(shared->fleet, "read_catalog",
                 json_pack("{ss ss sb}", "owner", shared->key->owner, "version", shared->version,
                           "lock", !list_empty(&shared->due_writers)),
                 &shared->call);
}

static struct shared_catalog *shared_catalog_of(const struct api *api, const struct api_key *key)
{
    return &api->fleet->shared_catalogs[key - api->keys->all];
}

void templates_refresh(struct api *api, struct api_key *key, bool changing, struct api_wait *wait)
{
    struct shared_catalog *shared = shared_catalog_of(api, key);
    list_append(changing ? &shared->writers : &shared->readers, &wait->link);
    if (!shared->in_round)
        begin_round(shared);
}

void templates_await_stored(struct api *api, struct api_key *key, struct api_wait *wait)
{
    list_append(&shared_catalog_of(api, key)->awaiting_write, &wait->link);
}

static void on_reviewed(UNUSED void *shared, UNUSED json_t *result, UNUSED const char *failure)
{
}

static void review(void *owner)
{
    struct fleet *fleet = owner;
    for (size_t i = 0; i < fleet->api->keys->count; i++) {
        struct shared_catalog *shared = &fleet->shared_catalogs[i];
        if (json_object_size(shared->stored) && !list_linked(&shared->review.link))
            templates_refresh(fleet->api, shared->key, false, &shared->review);
    }
    timer_start(&fleet->review, REVIEW_MS);
}

void templates_share(struct fleet *fleet)
{
    struct api *api = fleet->api;
    fleet->shared_catalogs = must_calloc(api->keys->count, sizeof *fleet->shared_catalogs);
    for (size_t i = 0; i < api->keys->count; i++) {
        struct shared_catalog *shared = &fleet->shared_catalogs[i];
        *shared = (struct shared_catalog){fleet, &api->keys->all[i], .call.owner = shared,
                                          .review.done = on_reviewed};
        timer_init(&shared->next_round, api->loop, begin_round, shared);
    }
    timer_init(&fleet->review, api->loop, review, fleet);
    timer_start(&fleet->review, REVIEW_MS);
}

void templates_stop_sharing(struct fleet *fleet)
{
    timer_stop(&fleet->review);
    for (size_t i = 0; i < fleet->api->keys->count; i++) {
        struct shared_catalog *shared = &fleet->shared_catalogs[i];
        list_remove(&shared->call.link);
        timer_stop(&shared->next_round);
        json_decref(shared->stored);
        json_decref(shared->unwritten);
    }
    free(fleet->shared_catalogs);
}
