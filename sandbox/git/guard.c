#include "sandbox/git/guard.h"

#include "base/file.h"
#include "sandbox/git/copy.h"
#include "sandbox/git/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define BORROWED SANDBOX_OWN_DIRECTORY "/git"

enum { SHARES_A_STORE = 3, MOST_NAMED = 8 };

struct mounting {
    struct git_guard *guard;
    struct plan *plan;
    char path[PATH_MAX]; /* Of the folder, with no link in it. */
    int folder;
    unsigned item_count, store_count, tree_count;
    size_t read_only_count;
    json_t *done;          /* The git directories that have been dealt with; "private" or "". */
    struct buf work_trees; /* Records for the folder's `about`. */
    struct problem *problem;
};

static const struct share *share_of(const struct git_guard *guard, const char *path)
{
    return git_share_of(&guard->before, path);
}

static const struct share *share_of_repository(const struct git_guard *guard,
                                               const struct git_repository *repository)
{
    const struct share *share =
        share_of(guard, repository->work_tree ? repository->work_tree : repository->common);
    return share && share->kind != SHARE_READ_ONLY ? share : NULL;
}

/* "" or worktrees/NAME; NULL for any other layout. */
static const char *checkout_directory(const struct git_repository *repository)
{
    const char *rest = path_beneath(repository->directory, repository->common);
    if (!rest || !rest[0])
        return rest;
    const char *name = path_beneath(rest, "/worktrees");
    return name && name[0] && !strchr(name + 1, '/') ? rest + 1 : NULL;
}

/* A `.git` file may be an earlier sandbox's work, so it alone never shows another repository. */
static bool may_be_private(const struct git_guard *guard, const struct git_repository *repository)
{
    const struct share *own = share_of_repository(guard, repository),
                       *common = share_of(guard, repository->common);
    if (!own || !checkout_directory(repository))
        return false;
    if (!common)
        return repository->named_back;
    bool is_whole_copy =
        common->kind == SHARE_COPY_ON_WRITE && strcmp(common->source, repository->common) == 0;
    return common->kind != SHARE_READ_ONLY && !is_whole_copy &&
           (common->kind == own->kind || own->kind == SHARE_COPY_ON_WRITE);
}

bool git_guard_search(struct git_guard *guard, const struct plan *plan)
{
    bool changeable = false;
    for (size_t i = 0; i < plan->share_count; i++)
        changeable |= plan->shares[i].kind != SHARE_READ_ONLY;
    if (!changeable || plan->spec->writable_git)
        return false;
    guard->before = *plan;
    guard->search = (struct git_search){&guard->before, GIT_SEARCH_TO_MOUNT, &guard->masks};
    git_search_run(&guard->search);
    for (const struct git_repository *each = guard->search.repositories; each; each = each->next)
        if (may_be_private(guard, each))
            return true;
    return guard->search.empty_gitlinks.len || guard->search.husky.len;
}

static bool has_room(const struct mounting *mounting, size_t shares)
{
    return mounting->plan->share_count + shares <= SANDBOX_MAX_PATHS;
}

/* Wherever the sandbox sees a path of the host's; or at that path, if it does not see it. */
static void mount_over(struct mounting *mounting, const char *source, const char *path,
                       enum share_kind kind)
{
    const struct plan *before = &mounting->guard->before;
    const struct share *nearest = git_share_of(before, path);
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s%s", nearest ? nearest->target : "",
             nearest ? path_beneath(path, nearest->source) : path);
    plan_add_share(mounting->plan, source, target, kind);
    masks_add_if_writable(&mounting->guard->masks, MASK_PIN, before, path);
    for (size_t i = 0; i < before->share_count; i++) {
        const struct share *other = &before->shares[i];
        const char *inside = path_beneath(other->source, path),
                   *rest = path_beneath(path, other->source);
        char shown[PATH_MAX];
        snprintf(shown, sizeof shown, "%s%s", other->target, rest ? rest : "");
        if (other->kind == SHARE_WRITABLE && (rest || inside) && strcmp(shown, target) != 0)
            masks_add(&mounting->guard->masks, MASK_READ_ONLY, shown);
    }
}

/* Makes N/private, opens it, and returns N in `name`. */
static int make_item(struct mounting *mounting, char name[NAME_MAX], char private[PATH_MAX])
{
    char path[PATH_MAX];
    const struct host_user *user = &mounting->plan->user;
    snprintf(name, NAME_MAX, "%u", mounting->item_count++);
    git_join(private, mounting->path, git_join(path, name, "private"));
    int fd = git_make_directory(mounting->folder, path);
    if (fd >= 0 && user->borrowed && fchown(fd, user->uid, user->gid) != 0)
        close_descriptor(&fd);
    return fd;
}

static bool describe_item(struct mounting *mounting, const char *name, enum git_record kind,
                          const struct git_store *store, const struct share *share)
{
    AUTO_BUF struct buf about = {0};
    char path[PATH_MAX];
    bool live = share->kind == SHARE_WRITABLE;
    buf_printf(&about, "%c%s%c", kind, store->path, '\0');
    if (live)
        buf_printf(&about, "%c%c", RECORD_LIVE, '\0');
    for (size_t i = 0; i < store->checkout_count; i++)
        buf_printf(&about, "%c%s%c%s%c", RECORD_CHECKOUT, store->checkouts[i].directory, '\0',
                   store->checkouts[i].work_tree, '\0');
    mounting->guard->has_live |= live;
    mounting->guard->has_copied |= !live;
    return !about.failed &&
           git_write(mounting->folder, git_join(path, name, "about"), buf_slice(&about));
}

static void list_checkouts(const struct git_guard *guard, const struct git_repository *first,
                           struct git_store *store)
{
    enum share_kind kind = share_of_repository(guard, first)->kind;
    for (const struct git_repository *each = first;
         each && store->checkout_count < GIT_MAX_CHECKOUTS; each = each->next) {
        const char *directory = checkout_directory(each);
        if (!each->work_tree || !directory || strcmp(each->common, first->common) != 0 ||
            !may_be_private(guard, each) || share_of_repository(guard, each)->kind != kind)
            continue;
        bool known = false;
        for (size_t i = 0; i < store->checkout_count; i++)
            known |= strcmp(store->checkouts[i].directory, directory) == 0;
        if (!known)
            store->checkouts[store->checkout_count++] =
                (struct git_checkout){directory, each->work_tree};
    }
}

static bool mount_store(struct mounting *mounting, const struct git_repository *first)
{
    struct git_guard *guard = mounting->guard;
    char name[NAME_MAX], private[PATH_MAX], path[PATH_MAX], borrowed[PATH_MAX];
    CLEANUP(git_store_close)
    struct git_store store = {.path = first->common,
                              .host = git_open_directory(AT_FDCWD, first->common),
                              .private = make_item(mounting, name, private)};
    store.base = git_make_directory(mounting->folder, git_join(path, name, "base"));
    git_store_read_format(&store);
    list_checkouts(guard, first, &store);
    snprintf(borrowed, sizeof borrowed, BORROWED "/%s/objects", name);
    if (store.private < 0 || store.base < 0 ||
        !git_store_copy(&store, borrowed, !share_of(guard, first->common)) ||
        !describe_item(mounting, name, RECORD_STORE, &store, share_of_repository(guard, first)))
        return problem_errno(mounting->problem,
                             "cannot copy %s to %s for the sandbox (--writable-git needs no copy)",
                             first->common, private);
    mount_over(mounting, private, first->common, SHARE_WRITABLE);
    plan_add_share(mounting->plan, git_join(path, first->common, "objects"), borrowed,
                   SHARE_READ_ONLY);
    /* Git LFS looks beside the borrowed objects. */
    AUTO_CLOSE int large = git_open_directory(store.host, "lfs/objects");
    snprintf(borrowed, sizeof borrowed, BORROWED "/%s/lfs/objects", name);
    if (large >= 0)
        plan_add_share(mounting->plan, git_join(path, first->common, "lfs/objects"), borrowed,
                       SHARE_READ_ONLY);
    return true;
}

/* A submodule's git directory is otherwise hidden by the private one of its parent. */
static bool is_beneath_private(const struct mounting *mounting, const char *directory)
{
    char path[PATH_MAX];
    git_join(path, directory, "");
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (slice_of(git_map_get(mounting->done, path)).len)
            return true;
    }
    return false;
}

static bool mount_repository(struct mounting *mounting, const struct git_repository *repository)
{
    struct git_guard *guard = mounting->guard;
    const char *common = repository->common;
    if (!path_beneath(repository->directory, common))
        git_search_protect(&guard->search, repository->directory);
    if (repository->work_tree)
        buf_printf(&mounting->work_trees, "%c%s%c", RECORD_WORK_TREE, repository->work_tree, '\0');
    if (json_object_get(mounting->done, common))
        return true;
    bool wanted = may_be_private(guard, repository);
    bool fits =
        mounting->store_count < GIT_MAX_PRIVATE_STORES && has_room(mounting, SHARES_A_STORE);
    if (wanted && fits && git_store_can_be_copied(common)) {
        git_map_set(mounting->done, common, "private");
        mounting->store_count++;
        return mount_store(mounting, repository);
    }
    git_map_set(mounting->done, common, "");
    if (wanted && has_room(mounting, 1) && is_beneath_private(mounting, common))
        mount_over(mounting, common, common, SHARE_READ_ONLY);
    else
        git_search_protect(&guard->search, common);
    mounting->read_only_count += wanted && !fits;
    bool is_workspace =
        repository->work_tree && strcmp(repository->work_tree, guard->before.workspace) == 0;
    if (is_workspace && !share_of(guard, common) && !wanted)
        say("git will not work in the sandbox, which does not see %s; add --rw %s", common, common);
    else if (is_workspace && wanted && git_exists(AT_FDCWD, common))
        say("%s is read-only, since yett cannot carry commits to a git directory of its layout; "
            "--writable-git lifts that",
            common);
    return true;
}

static bool mount_tree(struct mounting *mounting, const char *path)
{
    AUTO_BUF struct buf names = {0};
    const struct share *share = share_of(mounting->guard, path);
    if ((!git_list_directory(AT_FDCWD, path, DT_UNKNOWN, &names) && errno != ENOENT) || names.len ||
        strcmp(share->source, path) == 0 || mounting->tree_count++ >= GIT_MAX_PRIVATE_TREES ||
        !has_room(mounting, 1)) {
        git_search_protect(&mounting->guard->search, path);
        return true;
    }
    char name[NAME_MAX], private[PATH_MAX];
    AUTO_CLOSE int made = make_item(mounting, name, private);
    if (made < 0 ||
        !describe_item(mounting, name, RECORD_TREE, &(struct git_store){.path = path}, share))
        return problem_errno(mounting->problem, "cannot make %s", private);
    mount_over(mounting, private, path, SHARE_WRITABLE);
    return true;
}

/* `npm install` writes Husky's generated hooks again, so it gets a copy that goes nowhere. Their
 * parent is mounted here, since its mask would make the copy read-only too. */
static bool mount_husky(struct mounting *mounting, const char *path)
{
    char name[NAME_MAX], private[PATH_MAX], copy[PATH_MAX], parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(strrchr(path, '/') - path), path);
    const struct share *share = share_of(mounting->guard, path);
    if (!has_room(mounting, 2) || path_beneath(share->source, parent))
        return true;
    AUTO_CLOSE int from = git_open_directory(AT_FDCWD, parent);
    AUTO_CLOSE int to = make_item(mounting, name, private);
    if (from < 0 || to < 0 || !git_copy(from, to, "_", GIT_COPY_ALL))
        return problem_errno(mounting->problem, "cannot copy %s to %s", path, private);
    if (share->kind == SHARE_WRITABLE)
        mount_over(mounting, parent, parent, SHARE_READ_ONLY);
    mount_over(mounting, git_join(copy, private, "_"), path, SHARE_WRITABLE);
    return true;
}

static bool make_folder(struct mounting *mounting, const char *changes)
{
    AUTO_FREE char *path = path_join(changes, GIT_KEPT_FOLDER);
    mounting->guard->changes = must_have(strdup(changes));
    return ((mkdir(changes, 0700) == 0 || errno == EEXIST) && mkdir(path, 0700) == 0 &&
            realpath(path, mounting->path) &&
            (mounting->folder = git_open_directory(AT_FDCWD, mounting->path)) >= 0) ||
           problem_errno(mounting->problem, "cannot make %s", path);
}

static bool describe_folder(struct mounting *mounting, const char *name)
{
    AUTO_BUF struct buf about = {0};
    buf_printf(&about, GIT_KEPT_FORMAT "%c%s%cyett-%s%c", '\0', mounting->plan->id, '\0', name,
               '\0');
    buf_add(&about, buf_slice(&mounting->work_trees));
    EACH_TEXT (path, &mounting->guard->search.protected)
        buf_printf(&about, "%c%s%c", RECORD_PROTECTED, path.at, '\0');
    return (!about.failed && git_write(mounting->folder, "about", buf_slice(&about))) ||
           problem_errno(mounting->problem, "cannot write in %s", mounting->path);
}

static void mounting_free(struct mounting *mounting)
{
    close_descriptor(&mounting->folder);
    json_decref(mounting->done);
    buf_free(&mounting->work_trees);
}

bool git_guard_mount(struct git_guard *guard, struct plan *plan, const char *changes,
                     const char *name, struct problem *problem)
{
    const struct git_search *search = &guard->search;
    CLEANUP(mounting_free)
    struct mounting mounting = {guard, plan, .folder = -1, .done = must_have(json_object()),
                                .problem = problem};
    if (changes && !make_folder(&mounting, changes))
        return false;
    for (const struct git_repository *each = search->repositories; each; each = each->next)
        if (!mount_repository(&mounting, each))
            return false;
    EACH_TEXT (path, &search->empty_gitlinks)
        if (!mount_tree(&mounting, path.at))
            return false;
    EACH_TEXT (path, &search->husky)
        if (!mount_husky(&mounting, path.at))
            return false;
    if (mounting.read_only_count)
        say("git can write to the nearest %u repositories only, and not to %zu more; name one as "
            "the workspace, or add --writable-git",
            mounting.store_count, mounting.read_only_count);
    if (search->around_workspace)
        say("the workspace is only a part of the repository %s, so git will not work in the "
            "sandbox; for that, use --workspace %s%s",
            search->around_workspace, search->around_workspace,
            plan->spec->write_through ? ":rw" : "");
    return (!changes || describe_folder(&mounting, name)) &&
           (!guard->masks.failed || problem_set(problem, "out of memory"));
}

static const char *place_of(const struct git_repository *repository)
{
    return repository->work_tree ? repository->work_tree : repository->directory;
}

/* yett wrote its git directory, inside one that the host had. */
static bool is_adopted_submodule(const struct git_guard *guard,
                                 const struct git_repository *repository)
{
    for (const struct git_repository *old = guard->search.repositories; old; old = old->next) {
        const char *rest = path_beneath(repository->common, old->common);
        if (rest && rest[0])
            return true;
    }
    return false;
}

void git_guard_name_new(const struct git_guard *guard)
{
    struct plan written = guard->before;
    AUTO_FREE struct share *shares = must_calloc(written.share_count + 1, sizeof *shares);
    written.shares = shares;
    written.share_count = 0;
    for (size_t i = 0; i < guard->before.share_count; i++) {
        const struct share *share = &guard->before.shares[i];
        if (share->kind == SHARE_WRITABLE && strcmp(share->target, SANDBOX_HOME) != 0)
            shares[written.share_count++] = *share;
    }
    if (!written.share_count)
        return;
    AUTO_BUF struct buf unused = {0};
    AUTO_BUF struct buf names = {0};
    AUTO_JSON json_t *known = must_have(json_object());
    for (const struct git_repository *old = guard->search.repositories; old; old = old->next)
        git_map_set(known, old->directory, place_of(old));
    CLEANUP(git_search_free) struct git_search now = {&written, GIT_SEARCH_TO_COUNT, &unused};
    git_search_run(&now);
    size_t count = 0;
    for (const struct git_repository *each = now.repositories; each; each = each->next) {
        bool is_known =
            json_object_get(known, each->directory) &&
            (!each->work_tree || json_object_get(guard->search.visited, each->work_tree));
        if (!is_known && !is_adopted_submodule(guard, each) && count++ < MOST_NAMED)
            buf_printf(&names, "%s%s", names.len ? ", " : "", place_of(each));
    }
    if (count > MOST_NAMED)
        buf_printf(&names, " and %zu more", count - MOST_NAMED);
    if (count)
        say("git obeys the config and hooks of a new repository, so read them before you use git "
            "in %s",
            buf_text(&names));
}

void git_guard_free(struct git_guard *guard)
{
    git_search_free(&guard->search);
    buf_free(&guard->masks);
    free(guard->changes);
}
