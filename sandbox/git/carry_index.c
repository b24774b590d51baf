#include "sandbox/git/carry_index.h"

#include "base/encoding.h"
#include "sandbox/git/index.h"
#include "sandbox/plan.h"

#include <errno.h>
#include <fcntl.h>

struct judging {
    const struct git_store *store;
    const struct git_checkout *checkout;
    json_t *objects;
    size_t conflicts, without_object;
};

static bool list_objects(void *objects, UNUSED struct slice path, UNUSED struct git_stages base,
                         struct git_stages source, UNUSED struct git_stages target)
{
    for (size_t i = 0; objects && i < source.count; i++) {
        AUTO_BUF struct buf id = {0};
        hex_encode(&id, source.at[i].id);
        if (source.at[i].mode != GIT_MODE_GITLINK)
            git_map_set(objects, buf_text(&id), "missing");
    }
    return true;
}

bool git_index_list_changes(const struct git_store *store, const struct git_checkout *checkout,
                            json_t *objects)
{
    AUTO_GIT_INDEX struct git_index base = {0};
    AUTO_GIT_INDEX struct git_index private = {0};
    AUTO_GIT_INDEX struct git_index merged = {0};
    char path[PATH_MAX];
    if (!git_exists(store->private, git_join(path, checkout->directory, "index")))
        return false;
    if (!git_index_read(&base, store->base, path, store->id_bytes) ||
        !git_index_read(&private, store->private, path, store->id_bytes))
        return true;
    if (base.partial || private.partial)
        return !slice_equal(buf_slice(&base.bytes), buf_slice(&private.bytes));
    return git_index_merge(&merged, &base, &private, &base, list_objects, objects) > 0;
}

static bool has_gitlink(struct git_stages stages)
{
    for (size_t i = 0; i < stages.count; i++)
        if (stages.at[i].mode == GIT_MODE_GITLINK)
            return true;
    return false;
}

/* `git status` runs git in each gitlink's directory, with the config that it finds there. While the
 * sandbox runs it could still make one. Afterwards, one that it made is moved aside, since a reset
 * to the sandbox's commit would put the gitlink in the index. */
static bool accept_new_gitlink(const struct git_store *store, const char *work_tree)
{
    if (git_list_has(&store->carry->work_trees, work_tree))
        return true;
    if (store->carry->pass == GIT_PASS_LIVE)
        return false;
    AUTO_CLOSE int directory = git_open_directory(AT_FDCWD, work_tree);
    if (directory < 0 ? errno == ENOENT : !git_exists(directory, ".git"))
        return true;
    char aside[NAME_MAX];
    uint32_t tag;
    random_fill(&tag, sizeof tag);
    snprintf(aside, sizeof aside, ".git.untrusted-%08x", tag);
    bool moved = renameat2(directory, ".git", directory, aside, RENAME_NOREPLACE) == 0;
    return git_store_report(store, GIT_CARRIED,
                            "the gitlink to %s is left out of the index, since git would obey the "
                            "config that the sandbox wrote there%s%s",
                            work_tree, moved ? "; its .git is now " : "", moved ? aside : "");
}

static bool accept_path(struct judging *judging, struct slice path, struct git_stages source,
                        struct git_stages target)
{
    const struct git_store *store = judging->store;
    char whole[PATH_MAX];
    git_join(whole, judging->checkout->work_tree, path.at);
    for (size_t i = 0; i < source.count; i++)
        if (!git_entry_is_safe(&source.at[i]))
            return git_store_report(store, GIT_CARRIED, "%s is left out of the index as unsafe",
                                    path.at);
    EACH_TEXT (protected, &store->carry->protected)
        if (path_beneath(whole, protected.at) ||
            (source.count && !has_gitlink(source) && path_beneath(protected.at, whole)))
            return git_store_report(
                store, GIT_CARRIED,
                "the sandbox's %s is left out of the index, since it tells git "
                "what to run; read it before you check out the sandbox's commits",
                path.at);
    if (has_gitlink(source) && !has_gitlink(target) && !accept_new_gitlink(store, whole))
        return false;
    for (size_t i = 0; i < source.count && !store->partial_clone; i++) {
        AUTO_BUF struct buf id = {0};
        hex_encode(&id, source.at[i].id);
        if (source.at[i].mode != GIT_MODE_GITLINK &&
            !slice_equal(slice_of(git_map_get(judging->objects, buf_text(&id))), SLICE("blob"))) {
            judging->without_object++;
            return false;
        }
    }
    return true;
}

static bool host_takes(void *owner, struct slice path, struct git_stages base,
                       struct git_stages source, struct git_stages target)
{
    struct judging *judging = owner;
    if (git_stages_equal(source, target))
        return false;
    if (git_stages_equal(base, target))
        return accept_path(judging, path, source, target);
    judging->conflicts++;
    return false;
}

static bool target_is_unchanged(UNUSED void *owner, UNUSED struct slice path,
                                struct git_stages base, UNUSED struct git_stages source,
                                struct git_stages target)
{
    return git_stages_equal(base, target);
}

/* Paths come in order, so `owner`, the host's entries, is read once from the front. */
static bool host_agrees(void *owner, struct slice path, UNUSED struct git_stages base,
                        struct git_stages source, UNUSED struct git_stages target)
{
    return git_stages_equal(source, git_stages_take(owner, path));
}

struct indexes {
    char path[PATH_MAX];
    struct git_index base, private, host, new_private, new_host;
};

static void indexes_free(struct indexes *all)
{
    struct git_index *each[] = {&all->base, &all->private, &all->host, &all->new_private,
                                &all->new_host};
    for (size_t i = 0; i < COUNT_OF(each); i++)
        git_index_free(each[i]);
}

/* The host's lock is held only if there is something to write. */
static bool carry_to_host(struct judging *judging, struct indexes *all)
{
    const struct git_store *store = judging->store;
    AUTO_GIT_LOCK struct git_lock lock = {0};
    AUTO_GIT_INDEX struct git_index changed = {0};
    if ((git_index_merge(&changed, &all->base, &all->private, &all->base, list_objects, NULL) &&
         !git_lock(&lock, store->host, all->path, store->carry->owner)) ||
        !git_index_read(&all->host, store->host, all->path, store->id_bytes))
        return false;
    errno = ENOTSUP;
    return !all->host.partial &&
           (!git_index_merge(&all->new_host, &all->base, &all->private, &all->host, host_takes,
                             judging) ||
            git_index_write(&all->new_host, store->host, all->path, store->id_bytes));
}

static bool carry_to_sandbox(const struct git_store *store, struct indexes *all)
{
    if (!git_index_merge(&all->new_private, &all->base, &all->host, &all->private,
                         target_is_unchanged, NULL))
        return true;
    AUTO_GIT_LOCK struct git_lock lock = {0};
    AUTO_BUF struct buf now = {0};
    return git_lock(&lock, store->private, all->path, store->carry->owner) &&
           git_read_if_present(store->private, all->path, &now) &&
           slice_equal(buf_slice(&now), buf_slice(&all->private.bytes)) &&
           git_index_write(&all->new_private, store->private, all->path, store->id_bytes);
}

/* The new base has each path on which the sides agree, and the old base's entries for the rest. */
static bool write_base(const struct git_store *store, const struct indexes *all,
                       const struct git_index *private)
{
    AUTO_GIT_INDEX struct git_index base = {0};
    struct git_stages host = {all->new_host.entries, all->new_host.count};
    return !git_index_merge(&base, &all->base, private, &all->base, host_agrees, &host) ||
           git_index_write(&base, store->base, all->path, store->id_bytes);
}

void git_index_carry(const struct git_store *store, const struct git_checkout *checkout,
                     json_t *objects)
{
    CLEANUP(indexes_free) struct indexes all = {0};
    struct judging judging = {store, checkout, objects};
    git_join(all.path, checkout->directory, "index");
    bool live = store->carry->pass == GIT_PASS_LIVE;
    if (!live && !git_index_list_changes(store, checkout, NULL))
        return;
    /* The loss of the file does not mean that every path was unstaged. */
    if (!git_exists(store->private, all.path) && git_exists(store->base, all.path))
        return;
    bool read = git_index_read(&all.base, store->base, all.path, store->id_bytes) &&
                git_index_read(&all.private, store->private, all.path, store->id_bytes);
    if (read && (all.base.partial || all.private.partial)) {
        git_store_report(store, GIT_CARRIED,
                         "a split or sparse index is not carried; run `git reset` in %s",
                         checkout->work_tree);
        return;
    }
    if (!read || !carry_to_host(&judging, &all) ||
        !write_base(store, &all,
                    live && carry_to_sandbox(store, &all) ? &all.new_private : &all.private))
        git_store_report(store, GIT_FAILED, "cannot carry the %s: %s", all.path,
                         errno == EEXIST ? "another git holds its lock" : strerror(errno));
    if (judging.without_object)
        git_store_report(store, GIT_FAILED,
                         "%zu staged files are not carried, since the host lacks their content",
                         judging.without_object);
    if (judging.conflicts)
        git_store_report(store, GIT_CONFLICT,
                         "%zu files have been staged on the host too, and stay as they are there",
                         judging.conflicts);
}
