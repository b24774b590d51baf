#include "sandbox/git/carry.h"

#include "base/problem.h"
#include "sandbox/git/accept.h"
#include "sandbox/git/carry_index.h"
#include "sandbox/git/objects.h"
#include "sandbox/git/values.h"

#include <errno.h>

/* In the base alone: the value that yett last gave a ref that it made after a conflict. */
#define BESIDE_KEY "beside:"

enum { MOST_NAMES_BESIDE = 100, MOST_NAMED_BYTES = 300 };

struct sides {
    const struct git_store *store;
    json_t *base, *private, *host;
    json_t *keys;    /* Of all three. */
    json_t *objects; /* See git_objects_carry. */
    bool damaged;    /* The sandbox has removed a part of its directory that git needs. */
};

static void sides_free(struct sides *sides)
{
    json_t *maps[] = {sides->base, sides->private, sides->host, sides->keys, sides->objects};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        json_decref(maps[i]);
}

static bool sides_read(struct sides *sides)
{
    const struct git_store *store = sides->store;
    sides->damaged = !git_exists(store->private, "HEAD") || !git_exists(store->private, "config") ||
                     !git_exists(store->private, "refs");
    if (!(sides->private = git_values_read(store, store->private)) ||
        !(sides->base = git_values_load_base(store)) ||
        !(sides->host = git_values_read(store, store->host)))
        return false;
    sides->objects = must_have(json_object());
    sides->keys = must_have(json_object());
    json_t *maps[] = {sides->base, sides->private, sides->host}, *value;
    const char *key;
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        json_object_foreach (maps[i], key, value)
            if (!slice_starts(slice_of(key), SLICE(BESIDE_KEY)))
                git_map_set(sides->keys, key, "");
    return true;
}

static bool differs_from_base(const struct sides *sides, json_t *side, const char *key)
{
    return !git_values_equal(git_map_get(side, key), git_map_get(sides->base, key));
}

/* Commits that only the reflog remembers reach the host too, where `git fsck` finds them. */
static void want_logged_commits(struct sides *sides)
{
    const struct git_store *store = sides->store;
    for (size_t i = 0; i < store->checkout_count; i++) {
        char path[PATH_MAX];
        AUTO_BUF struct buf log = {0};
        AUTO_BUF struct buf old = {0};
        git_join(path, store->checkouts[i].directory, "logs/HEAD");
        if (git_read(store->private, path, &log) && git_read_if_present(store->base, path, &old))
            git_list_logged_ids(store, slice_after(buf_slice(&log), old.len), sides->objects);
    }
}

static void keep_beside(struct sides *sides, const char *key, const char *value)
{
    const struct git_store *store = sides->store;
    bool is_branch = slice_starts(slice_of(key), SLICE("refs/"));
    for (int number = 1; number <= MOST_NAMES_BESIDE; number++) {
        AUTO_BUF struct buf record = {0};
        buf_printf(&record, BESIDE_KEY "%s.yett-%s",
                   is_branch && strcmp(key, "refs/stash") != 0 ? key
                   : is_branch                                 ? "refs/heads/stash"
                                                               : "refs/heads/detached",
                   store->carry->id);
        if (number > 1)
            buf_printf(&record, "-%d", number);
        const char *name = buf_text(&record) + strlen(BESIDE_KEY);
        const char *old = git_map_get(sides->host, name);
        if (old && !git_values_equal(old, value) &&
            !git_values_equal(old, git_map_get(sides->base, buf_text(&record))))
            continue;
        if (!git_is_ref_name(name) || !git_values_write(store, store->host, name, old, value))
            break;
        git_map_set(sides->base, buf_text(&record), value);
        git_store_report(store, GIT_CONFLICT,
                         "%s has changed on the host too, so the sandbox's is now %s", key, name);
        return;
    }
    git_store_report(
        store, GIT_FAILED,
        "%s has changed on the host too, and the sandbox's (%s) cannot be put beside it", key,
        value);
}

static void resolve_conflict(struct sides *sides, const char *key, const char *value)
{
    struct slice name = slice_of(key);
    /* The next fetch or merge replaces these anyway. */
    if (slice_starts(name, SLICE("refs/remotes/")) ||
        (!slice_starts(name, SLICE("refs/")) && slice_ends(name, SLICE("ORIG_HEAD"))))
        git_map_set(sides->base, key, value);
    else if (git_value_kind(key) == VALUE_REF && git_is_id(sides->store, slice_of(value)))
        keep_beside(sides, key, value);
    else
        git_store_report(sides->store, GIT_CONFLICT,
                         "%s has changed on the host too, and stays as it is there", key);
}

static void carry_to_host(struct sides *sides, const char *key)
{
    const struct git_store *store = sides->store;
    const char *value = git_map_get(sides->private, key), *old = git_map_get(sides->host, key);
    bool agreed = git_values_equal(old, value);
    if (!agreed && !git_accept_value(store, key, value, sides->host, sides->objects))
        return;
    if (!agreed && differs_from_base(sides, sides->host, key)) {
        resolve_conflict(sides, key, value);
        return;
    }
    /* Written even if both sides agree, to remove a lock that a killed attempt has left. */
    if (!git_values_write(store, store->host, key, old, value)) {
        git_store_report(store, GIT_FAILED, "cannot update %s: %s", key,
                         errno == EEXIST ? "another git holds its lock" : strerror(errno));
        return;
    }
    struct slice remote;
    if (!agreed && git_config_matches(key, GIT_CONFIG_KEY "remote", "url", &remote))
        say("%s: the sandbox added the remote %.*s, %s", store->path, SLICE_ARG(remote), value);
    git_map_set(sides->host, key, value);
    git_map_set(sides->base, key, value);
}

static void carry_to_sandbox(struct sides *sides, const char *key)
{
    const struct git_store *store = sides->store;
    const char *value = git_map_get(sides->host, key);
    if (!git_values_write(store, store->private, key, git_map_get(sides->private, key), value)) {
        git_store_report(store, GIT_FAILED, "cannot update the sandbox's %s", key);
        return;
    }
    git_map_set(sides->private, key, value);
    git_map_set(sides->base, key, value);
}

/* Deletions free names for new refs, and a remote comes before the branches that track it. */
enum step { STEP_DELETIONS, STEP_REFS_AND_REMOTES, STEP_REST, STEP_COUNT };

static enum step step_of(const char *key, const char *value)
{
    if (!value)
        return STEP_DELETIONS;
    return slice_starts(slice_of(key), SLICE("refs/")) ||
                   slice_starts(slice_of(key), SLICE(GIT_CONFIG_KEY "remote."))
               ? STEP_REFS_AND_REMOTES
               : STEP_REST;
}

/* Emptying the directory does not mean deleting every branch, and looks the same while it goes on.
 */
static bool may_delete(const struct sides *sides, const char *key)
{
    bool holds_work = slice_starts(slice_of(key), SLICE("refs/")) || !strcmp(key, GIT_STASH_LOG);
    return !sides->damaged && (!holds_work || sides->store->carry->pass == GIT_PASS_FINAL);
}

static void carry_values(struct sides *sides)
{
    const char *key;
    json_t *unused;
    for (enum step step = 0; step < STEP_COUNT; step++) {
        json_object_foreach (sides->keys, key, unused) {
            bool outward = differs_from_base(sides, sides->private, key);
            if (step_of(key, git_map_get(outward ? sides->private : sides->host, key)) != step)
                continue;
            if (outward && (step != STEP_DELETIONS || may_delete(sides, key)))
                carry_to_host(sides, key);
            else if (!outward && sides->store->carry->pass == GIT_PASS_LIVE &&
                     differs_from_base(sides, sides->host, key))
                carry_to_sandbox(sides, key);
        }
    }
}

void git_store_carry(const struct git_store *store)
{
    CLEANUP(sides_free) struct sides sides = {store};
    if (!sides_read(&sides)) {
        git_store_report(store, GIT_FAILED,
                         "nothing is carried, since this git directory or the sandbox's copy of it "
                         "cannot be read: %s",
                         strerror(errno));
        return;
    }
    const char *key;
    json_t *value;
    json_object_foreach (sides.private, key, value)
        if (differs_from_base(&sides, sides.private, key))
            git_list_needed_ids(store, key, json_string_value(value), sides.objects);
    for (size_t i = 0; i < store->checkout_count; i++)
        git_index_list_changes(store, &store->checkouts[i], sides.objects);
    if (store->carry->pass == GIT_PASS_FINAL) {
        want_logged_commits(&sides);
        git_objects_carry_large_files(store);
    }
    git_objects_carry(store, sides.objects, sides.host);

    AUTO_JSON json_t *before = must_have(json_copy(sides.base));
    carry_values(&sides);
    if (!json_equal(before, sides.base) && !git_values_save_base(store, sides.base))
        git_store_report(store, GIT_FAILED, "cannot note what was carried: %s", strerror(errno));
    if (sides.damaged)
        git_store_report(store, GIT_CARRIED,
                         "the sandbox damaged its copy, so only new refs are carried");
    for (size_t i = 0; i < store->checkout_count && !sides.damaged; i++) {
        const struct git_checkout *checkout = &store->checkouts[i];
        const char *own = git_values_head(sides.private, checkout);
        /* An index means something only beside the commit that it was made for. */
        if (git_values_equal(own, git_values_head(sides.host, checkout)))
            git_index_carry(store, checkout, sides.objects);
        else if (git_index_list_changes(store, checkout, NULL))
            git_store_report(store, GIT_CONFLICT,
                             "the index stays as it is, since the host is at another commit");
    }
}

void git_store_count(const struct git_store *store, struct git_news *sum)
{
    CLEANUP(sides_free) struct sides sides = {store};
    if (!sides_read(&sides)) {
        sum->other = true;
        return;
    }
    const char *key;
    json_t *unused;
    json_object_foreach (sides.keys, key, unused) {
        const char *value = git_map_get(sides.private, key);
        struct slice name = slice_of(key);
        if (!differs_from_base(&sides, sides.private, key))
            continue;
        sum->refs += slice_starts(name, SLICE("refs/"));
        sum->other |= !slice_ends(name, SLICE("ORIG_HEAD"));
        if (git_is_id(store, slice_of(value)) &&
            (slice_starts(name, SLICE("refs/heads/")) || !slice_starts(name, SLICE("refs/"))))
            git_map_set(sides.objects, value, "commit");
    }
    sum->commits += git_objects_count_commits(store, sides.objects, sides.base);
    for (size_t i = 0; i < store->checkout_count; i++)
        sum->other |= git_index_list_changes(store, &store->checkouts[i], NULL);
}

static void add_name(struct buf *names, const char *folder, const char *name)
{
    if (names->len < MOST_NAMED_BYTES)
        buf_printf(names, "%s%s%s", names->len ? ", " : "", folder, name);
    else if (!slice_ends(buf_slice(names), SLICE("...")))
        buf_add_text(names, ", ...");
}

static void name_changed_files(const struct git_store *store, const char *folder, struct buf *names)
{
    AUTO_BUF struct buf files = {0};
    git_list_directory(store->private, folder, DT_REG, &files);
    EACH_TEXT (name, &files) {
        AUTO_BUF struct buf own = {0};
        AUTO_BUF struct buf hosts = {0};
        char path[PATH_MAX];
        git_join(path, folder, name.at);
        if (strcmp(path, "info/sparse-checkout") != 0 && strcmp(path, "info/refs") != 0 &&
            git_read(store->private, path, &own) &&
            (!git_read(store->host, path, &hosts) ||
             !slice_equal(buf_slice(&own), buf_slice(&hosts))))
            add_name(names, "", path);
    }
}

void git_store_name_uncarried(const struct git_store *store)
{
    AUTO_JSON json_t *old = git_config_load(store->base, "config");
    AUTO_JSON json_t *own = git_config_load(store->private, "config");
    AUTO_JSON json_t *hosts = git_config_load(store->host, "config");
    AUTO_BUF struct buf names = {0};
    const char *key;
    json_t *value;
    json_object_foreach (own, key, value)
        if (!git_is_carried_setting(key) && strcmp(key, "extensions.worktreeconfig") != 0 &&
            strcmp(key, "core.repositoryformatversion") != 0 &&
            !json_equal(value, json_object_get(old, key)) &&
            !json_equal(value, json_object_get(hosts, key)))
            add_name(&names, "", key);
    name_changed_files(store, "hooks", &names);
    name_changed_files(store, "info", &names);
    static const char *const unfinished[] = {"rebase-merge", "rebase-apply", "sequencer"};
    for (size_t i = 0; i < store->checkout_count; i++) {
        for (size_t j = 0; j < COUNT_OF(unfinished); j++) {
            char path[PATH_MAX];
            git_join(path, store->checkouts[i].directory, unfinished[j]);
            if (git_exists(store->private, path) != git_exists(store->host, path))
                add_name(&names, "the state of ", path);
        }
    }
    if (names.len)
        say("%s: the host does not get the sandbox's changes to %s (--writable-git would allow "
            "them)",
            store->path, buf_text(&names));
}
