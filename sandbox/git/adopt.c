#include "sandbox/git/adopt.h"

#include "base/file.h"
#include "sandbox/git/carry.h"
#include "sandbox/git/index.h"
#include "sandbox/git/values.h"
#include "sandbox/plan.h"

#include <errno.h>
#include <fcntl.h>

enum { MODULE_DEPTH = 8 };

/* By its text alone. */
static void resolve(char out[PATH_MAX], const char *directory, struct slice path)
{
    git_join(out, slice_starts(path, SLICE("/")) ? "" : directory, "");
    while (path.len) {
        struct slice name = slice_take_item(&path, '/');
        size_t len = strlen(out);
        if (slice_equal(name, SLICE("..")) && len)
            *strrchr(out, '/') = '\0';
        else if (name.len && !slice_equal(name, SLICE(".")) && !slice_equal(name, SLICE("..")))
            snprintf(out + len, PATH_MAX - len, "/%.*s", SLICE_ARG(name));
    }
}

static void add_relative(struct buf *out, const char *from, const char *to)
{
    char start[PATH_MAX];
    git_join(start, from, "");
    for (; !path_beneath(to, start); *strrchr(start, '/') = '\0')
        buf_add_text(out, "../");
    buf_add(out, slice_after(slice_of(to), strlen(start) + 1));
}

/* Whether a path is strictly beneath one of the store's work trees, and in no protected place. */
static bool is_free_place(const struct git_store *store, const char *path)
{
    EACH_TEXT (protected, &store->carry->protected)
        if (path_beneath(path, protected.at))
            return false;
    for (size_t i = 0; i < store->checkout_count; i++) {
        const char *rest = path_beneath(path, store->checkouts[i].work_tree);
        if (rest && rest[0] && git_path_is_safe(slice_of(rest + 1)) && !strchr(rest, '\n'))
            return true;
    }
    return false;
}

static bool points_to(int directory, const char *work_tree, const char *git_directory)
{
    AUTO_BUF struct buf text = {0};
    char target[PATH_MAX];
    struct slice rest = git_read(directory, ".git", &text) ? buf_slice(&text) : SLICE("");
    if (!slice_take_prefix(&rest, SLICE("gitdir: ")) || slice_has_byte(rest, '\0'))
        return false;
    while (slice_ends(rest, SLICE("\n")))
        rest.len--;
    resolve(target, work_tree, rest);
    return strcmp(target, git_directory) == 0;
}

/* Written again, since a path that has the right text could pass through the sandbox's links. */
static bool write_pointer(int directory, struct slice git_directory)
{
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "gitdir: %.*s\n", SLICE_ARG(git_directory));
    return !text.failed && git_write(directory, ".git", buf_slice(&text));
}

static void adopt_worktree(struct git_store *store, const char *name, struct arena *arena)
{
    char directory[PATH_MAX], path[PATH_MAX], whole[PATH_MAX], work_tree[PATH_MAX];
    AUTO_BUF struct buf text = {0};
    git_join(directory, "worktrees", name);
    git_join(whole, store->path, directory);
    if (store->checkout_count == GIT_MAX_CHECKOUTS || strchr(name, '\n') ||
        !git_read(store->private, git_join(path, directory, "gitdir"), &text))
        return;
    resolve(path, whole, slice_trim(buf_slice(&text)));
    resolve(work_tree, path, SLICE(".."));
    AUTO_CLOSE int files = git_open_directory(AT_FDCWD, work_tree);
    if (files < 0 || !is_free_place(store, work_tree) || !points_to(files, work_tree, whole) ||
        git_list_has(&store->carry->work_trees, work_tree))
        return;
    AUTO_BUF struct buf back = {0};
    AUTO_BUF struct buf old = {0};
    buf_printf(&back, "%s/.git\n", work_tree);
    AUTO_CLOSE int host = git_make_directory(store->host, directory);
    errno = EEXIST;
    if (host < 0 || !git_read_if_present(host, "gitdir", &old) ||
        (old.len && !slice_equal(buf_slice(&old), buf_slice(&back))) ||
        !git_write(host, "gitdir", buf_slice(&back)) ||
        !git_write(host, "commondir", SLICE("../..\n")) || !write_pointer(files, slice_of(whole))) {
        git_store_report(store, GIT_FAILED, "cannot add the worktree %s: %s", work_tree,
                         strerror(errno));
        return;
    }
    store->checkouts[store->checkout_count++] =
        (struct git_checkout){must_have((void *)arena_printf(arena, "%s", directory).at),
                              must_have((void *)arena_printf(arena, "%s", work_tree).at)};
}

static void note_relative_hooks(void *found, const char *key, const char *value)
{
    *(bool *)found |= strcmp(key, "core.hookspath") == 0 && value[0] != '/' && value[0] != '~';
}

static bool copy_shallow(const struct git_store *module)
{
    AUTO_BUF struct buf text = {0};
    if (!git_read(module->private, "shallow", &text))
        return true;
    for (struct slice rest = buf_slice(&text); rest.len;)
        if (!git_is_id(module, slice_take_item(&rest, '\n')))
            return true;
    return git_write(module->host, "shallow", buf_slice(&text));
}

/* The config is written last: with it, the directory counts as made. */
static bool make_module(struct git_store *module, json_t *own_config)
{
    AUTO_BUF struct buf config = {0};
    AUTO_BUF struct buf work_tree = {0};
    char hooks[PATH_MAX];
    bool relative_hooks = false;
    CLEANUP(git_config_free) struct git_config global = {note_relative_hooks, &relative_hooks};
    git_config_read(&global, "/etc", "gitconfig");
    git_config_read_global(&global);
    bool sha256 = git_values_equal(git_map_get(own_config, "extensions.objectformat"), "sha256");
    module->id_bytes = sha256 ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;
    add_relative(&work_tree, module->path, module->checkouts[0].work_tree);
    git_config_edit(&config, "core.repositoryformatversion", sha256 ? "1" : "0");
    git_config_edit(&config, "core.filemode", "true");
    git_config_edit(&config, "core.bare", "false");
    git_config_edit(&config, "core.logallrefupdates", "true");
    git_config_edit(&config, "core.worktree", buf_text(&work_tree));
    git_config_edit(&config, "extensions.objectformat", sha256 ? "sha256" : NULL);
    /* The caller's would lead to files that the sandbox wrote. */
    git_config_edit(&config, "core.hookspath",
                    relative_hooks ? git_join(hooks, module->path, "hooks") : NULL);
    AUTO_CLOSE int objects = git_make_directory(module->host, "objects");
    AUTO_CLOSE int refs = git_make_directory(module->host, "refs");
    return objects >= 0 && refs >= 0 && copy_shallow(module) &&
           git_write(module->host, "config", buf_slice(&config));
}

/* The host may have the git directory from an earlier checkout. Its branches then count as changed,
 * and its HEAD and index, which describe no files, do not. */
static bool make_base(const struct git_store *module)
{
    if (git_exists(module->base, "values"))
        return true;
    AUTO_JSON json_t *hosts = git_values_read(module, module->host);
    AUTO_JSON json_t *base = must_have(json_object());
    git_map_set(base, "HEAD", git_map_get(hosts, "HEAD"));
    return hosts && git_copy(module->host, module->base, "index", GIT_COPY_ALL) &&
           git_copy(module->private, module->base, "config", GIT_COPY_ALL) &&
           git_values_save_base(module, base);
}

/* Whether the host's directory is this submodule's or nobody's, and is not inside another's. */
static bool is_free_name(const struct git_store *store, const char *directory, const char *whole,
                         const char *work_tree)
{
    char path[PATH_MAX], file[PATH_MAX];
    AUTO_JSON json_t *config = git_config_load(store->host, git_join(file, directory, "config"));
    const char *named = git_map_get(config, "core.worktree");
    resolve(path, whole, slice_of(named));
    if (named && strcmp(path, work_tree) != 0)
        return false;
    git_join(path, directory, "");
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (git_exists(store->host, git_join(file, path, "config")))
            return false;
    }
    return !strchr(directory, '\n');
}

static void finish(struct git_store *store, int depth);

static void adopt_module(const struct git_store *store, const char *directory, int depth)
{
    char whole[PATH_MAX], work_tree[PATH_MAX], path[PATH_MAX];
    AUTO_JSON json_t *config = git_config_load(store->private, git_join(path, directory, "config"));
    const char *named = git_map_get(config, "core.worktree");
    resolve(work_tree, git_join(whole, store->path, directory), slice_of(named));
    AUTO_CLOSE int files = named ? git_open_directory(AT_FDCWD, work_tree) : -1;
    if (files < 0 || !is_free_place(store, work_tree) ||
        (git_exists(files, ".git") && !points_to(files, work_tree, whole)) ||
        !is_free_name(store, directory, whole, work_tree)) {
        git_store_report(store, GIT_FAILED, "the sandbox's %s has no place on the host", directory);
        return;
    }
    CLEANUP(git_store_close)
    struct git_store module = {store->carry,
                               whole,
                               git_make_directory(store->host, directory),
                               git_open_directory(store->private, directory),
                               git_make_directory(store->base, directory),
                               .checkouts = {{"", work_tree}},
                               .checkout_count = 1};
    git_store_read_format(&module);
    AUTO_BUF struct buf pointer = {0};
    add_relative(&pointer, work_tree, whole);
    bool made = module.host >= 0 &&
                (git_exists(module.host, "config") || make_module(&module, config)) &&
                make_base(&module);
    if (made)
        finish(&module, depth + 1);
    if (made && git_exists(module.host, "HEAD") && write_pointer(files, buf_slice(&pointer)))
        git_list_add(&store->carry->work_trees, work_tree);
    else
        git_store_report(store, GIT_FAILED, "cannot add the submodule %s", work_tree);
}

/* A submodule that the host has is only an empty mount point here. */
static void list_modules(const struct git_store *store, const char *directory, int depth,
                         struct buf *found)
{
    char path[PATH_MAX];
    AUTO_BUF struct buf names = {0};
    if (depth && git_exists(store->private, git_join(path, directory, "config")))
        git_list_add(found, directory);
    else if (depth < MODULE_DEPTH)
        git_list_directory(store->private, directory, DT_DIR, &names);
    EACH_TEXT (name, &names)
        list_modules(store, git_join(path, directory, name.at), depth + 1, found);
}

static void list_new_modules(const struct git_store *store, struct buf *found)
{
    char path[PATH_MAX];
    for (size_t i = 0; i < store->checkout_count; i++)
        list_modules(store, git_join(path, store->checkouts[i].directory, "modules"), 0, found);
}

static void finish(struct git_store *store, int depth)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUF struct buf worktrees = {0};
    AUTO_BUF struct buf modules = {0};
    size_t checkout_count = store->checkout_count;
    git_list_directory(store->private, "worktrees", DT_DIR, &worktrees);
    EACH_TEXT (name, &worktrees)
        adopt_worktree(store, name.at, &arena);
    if (depth < MODULE_DEPTH)
        list_new_modules(store, &modules);
    EACH_TEXT (directory, &modules)
        adopt_module(store, directory.at, depth);
    git_store_carry(store);
    store->checkout_count = checkout_count;
}

void git_store_finish(struct git_store *store)
{
    finish(store, 0);
}

bool git_store_has_new_checkouts(const struct git_store *store)
{
    AUTO_BUF struct buf modules = {0};
    AUTO_BUF struct buf worktrees = {0};
    char path[PATH_MAX];
    list_new_modules(store, &modules);
    git_list_directory(store->private, "worktrees", DT_DIR, &worktrees);
    EACH_TEXT (name, &worktrees)
        if (!git_exists(store->host, git_join(path, "worktrees", name.at)))
            return true;
    return modules.len > 0;
}
