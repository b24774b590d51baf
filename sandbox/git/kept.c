#include "sandbox/git/kept.h"

#include "base/file.h"
#include "base/remove_tree.h"
#include "sandbox/git/adopt.h"
#include "sandbox/git/carry.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_about(struct git_kept *kept)
{
    struct slice rest = buf_slice(&kept->about), format, id, owner, record;
    if (!slice_take_until(&rest, '\0', &format) || !slice_equal(format, SLICE(GIT_KEPT_FORMAT)) ||
        !slice_take_until(&rest, '\0', &id) || !slice_take_until(&rest, '\0', &owner))
        return false;
    kept->carry = (struct git_carry){id.at, owner.at, GIT_PASS_FINAL,
                                     .scratch = path_join(kept->path, "scratch")};
    while (slice_take_until(&rest, '\0', &record) && record.len)
        git_list_add(record.at[0] == RECORD_WORK_TREE ? &kept->carry.work_trees
                                                      : &kept->carry.protected,
                     record.at + 1);
    return true;
}

static void read_item(struct git_kept *kept, const char *name)
{
    struct git_item *item = &kept->items[kept->count];
    struct git_store *store = &item->store;
    char path[PATH_MAX];
    if (!slice_to_text(slice_of(name), item->name, sizeof item->name) ||
        !git_read(kept->folder, git_join(path, name, "about"), &item->about))
        return;
    kept->count++;
    *store = (struct git_store){&kept->carry, ""};
    for (struct slice rest = buf_slice(&item->about), record, work_tree;
         slice_take_until(&rest, '\0', &record);) {
        item->live |= record.at[0] == RECORD_LIVE;
        item->is_tree |= record.at[0] == RECORD_TREE;
        if (record.at[0] == RECORD_STORE || record.at[0] == RECORD_TREE)
            store->path = record.at + 1;
        if (record.at[0] == RECORD_CHECKOUT && store->checkout_count < GIT_MAX_CHECKOUTS &&
            slice_take_until(&rest, '\0', &work_tree))
            store->checkouts[store->checkout_count++] =
                (struct git_checkout){record.at + 1, work_tree.at};
    }
    store->host = store->path[0] == '/' ? git_open_directory(AT_FDCWD, store->path) : -1;
    UNUSED int opened = fchmodat(kept->folder, git_join(path, name, "private"), S_IRWXU, 0);
    store->private = git_open_directory(kept->folder, path);
    store->base = git_open_directory(kept->folder, git_join(path, name, "base"));
    git_store_read_format(store);
}

bool git_kept_open(struct git_kept *kept, const char *changes)
{
    *kept = (struct git_kept){.path = path_join(changes, GIT_KEPT_FOLDER)};
    kept->folder = open(kept->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (kept->folder < 0 || flock(kept->folder, LOCK_EX) != 0 ||
        !git_read(kept->folder, "about", &kept->about)) {
        if (errno == ENOENT)
            return true;
        say("cannot read %s: %s", kept->path, strerror(errno));
        return false;
    }
    AUTO_BUF struct buf names = {0};
    if (!read_about(kept) || !git_list_directory(kept->folder, "", DT_DIR, &names)) {
        say("%s is damaged, or was written by a later yett", kept->path);
        return false;
    }
    kept->items = must_calloc(names.len / 2 + 1, sizeof *kept->items);
    EACH_TEXT (name, &names)
        read_item(kept, name.at);
    return true;
}

void git_kept_free(struct git_kept *kept)
{
    for (size_t i = 0; i < kept->count; i++) {
        git_store_close(&kept->items[i].store);
        buf_free(&kept->items[i].about);
    }
    if (kept->path)
        close_descriptor(&kept->folder);
    buf_free(&kept->about);
    buf_free(&kept->carry.work_trees);
    buf_free(&kept->carry.protected);
    free(kept->carry.scratch);
    free(kept->items);
    free(kept->path);
}

/* Without its `about` an item is gone, so one that is half removed is never read. */
static void remove_item(struct git_kept *kept, struct git_item *item)
{
    char path[PATH_MAX];
    item->removed = unlinkat(kept->folder, git_join(path, item->name, "about"), 0) == 0;
    if (!item->removed || !remove_tree(kept->folder, item->name))
        say("cannot remove %s/%s: %s", kept->path, item->name, strerror(errno));
}

static void remove_items(struct git_kept *kept, bool live)
{
    bool empty = kept->folder >= 0;
    for (size_t i = 0; i < kept->count; i++) {
        if (kept->items[i].live == live && !kept->items[i].removed)
            remove_item(kept, &kept->items[i]);
        empty &= kept->items[i].removed;
    }
    if (empty && remove_tree(AT_FDCWD, kept->path)) {
        AUTO_FREE char *changes = must_have(strdup(kept->path));
        *strrchr(changes, '/') = '\0';
        rmdir(changes);
    }
}

static bool has_files(int directory)
{
    AUTO_BUF struct buf names = {0};
    return !git_list_directory(directory, "", DT_UNKNOWN, &names) || names.len;
}

/* All but its `.git`, which adopt.h writes if the sandbox used `git submodule`. */
static void carry_tree(struct git_kept *kept, struct git_item *item)
{
    struct git_store *tree = &item->store;
    AUTO_BUF struct buf names = {0};
    bool copied = git_list_directory(tree->private, "", DT_UNKNOWN, &names);
    if (copied && !names.len)
        return;
    if (tree->host < 0 || git_exists(tree->host, ".git")) {
        git_store_report(
            tree, GIT_CONFLICT,
            "the host has changed this submodule too; the sandbox's is in %s/%s/private",
            kept->path, item->name);
        return;
    }
    EACH_TEXT (name, &names)
        copied = copied && (slice_equal_nocase(name, SLICE(".git")) ||
                            git_copy(tree->private, tree->host, name.at, GIT_COPY_ALL));
    AUTO_CLOSE int own = copied ? git_open_directory(tree->private, ".git") : -1;
    if (!copied)
        git_store_report(tree, GIT_FAILED, "cannot copy the sandbox's files: %s", strerror(errno));
    else if (own >= 0)
        git_store_report(tree, GIT_FAILED,
                         "the repository that the sandbox made here stays in %s/%s/private, since "
                         "`git status` would obey its config",
                         kept->path, item->name);
    else
        remove_item(kept, item);
}

enum git_outcome git_kept_carry(struct git_kept *kept, bool live)
{
    kept->carry.pass = GIT_PASS_FINAL;
    kept->carry.outcome = GIT_CARRIED;
    for (size_t i = 0; i < kept->count; i++)
        if (kept->items[i].live == live && kept->items[i].is_tree && !kept->items[i].removed)
            carry_tree(kept, &kept->items[i]);
    for (size_t i = 0; i < kept->count; i++) {
        struct git_item *item = &kept->items[i];
        if (item->live != live || item->is_tree || item->removed)
            continue;
        fchmod(item->store.private, S_IRWXU); /* The sandbox may have taken away its permissions. */
        git_store_finish(&item->store);
        git_store_name_uncarried(&item->store);
    }
    /* The kept copy goes only once the host's is on disk. */
    for (size_t i = 0; i < kept->count && !live; i++)
        if (!kept->items[i].is_tree && syncfs(kept->items[i].store.host) != 0)
            git_store_report(&kept->items[i].store, GIT_FAILED, "cannot write: %s",
                             strerror(errno));
    if (kept->carry.outcome == GIT_CARRIED)
        remove_items(kept, live);
    return kept->carry.outcome;
}

void git_kept_describe(struct git_kept *kept, struct buf *words)
{
    struct git_news news = {0};
    bool any = false;
    for (size_t i = 0; i < kept->count; i++) {
        const struct git_item *item = &kept->items[i];
        if (item->live || item->removed)
            continue;
        any = true;
        news.other |= item->is_tree ? has_files(item->store.private)
                                    : git_store_has_new_checkouts(&item->store);
        if (!item->is_tree)
            git_store_count(&item->store, &news);
    }
    if (news.commits)
        buf_printf(words, "%" PRIu64 " new commit%s", news.commits, news.commits == 1 ? "" : "s");
    if (news.refs)
        buf_printf(words, "%s%" PRIu64 " changed ref%s", words->len ? ", " : "", news.refs,
                   news.refs == 1 ? "" : "s");
    if (news.other && !words->len)
        buf_add_text(words, "changes to the index, HEAD or settings");
    for (size_t i = 0; i < kept->count && !words->len; i++)
        if (!kept->items[i].live && !kept->items[i].is_tree && !kept->items[i].removed)
            git_store_name_uncarried(&kept->items[i].store);
    if (any && !words->len)
        remove_items(kept, false);
}

bool git_kept_exists(const char *changes)
{
    AUTO_FREE char *path = path_join(changes, GIT_KEPT_FOLDER);
    return access(path, F_OK) == 0;
}

enum git_outcome git_kept_apply(const char *changes)
{
    CLEANUP(git_kept_free) struct git_kept kept;
    if (!git_kept_open(&kept, changes))
        return GIT_FAILED;
    enum git_outcome first = git_kept_carry(&kept, true), second = git_kept_carry(&kept, false);
    return GREATER(first, second);
}
