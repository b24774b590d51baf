#include "sandbox/git/search.h"

#include "base/file.h"
#include "base/user_directory.h"
#include "sandbox/git/files.h"
#include "sandbox/git/index.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum placeholder { PLACEHOLDER_FILE, PLACEHOLDER_DIRECTORY };

const struct share *git_share_of(const struct plan *plan, const char *path)
{
    const struct share *nearest = NULL;
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        if (path_beneath(path, share->source) &&
            (!nearest || strlen(share->source) > strlen(nearest->source)))
            nearest = share;
    }
    return nearest;
}

static bool can_change(const struct git_search *search, const char *path)
{
    const struct share *share = git_share_of(search->plan, path);
    return share && share->kind != SHARE_READ_ONLY;
}

static bool exists(const char *directory, const char *name, struct stat *status)
{
    char path[PATH_MAX];
    return lstat(git_join(path, directory, name), status) == 0;
}

void git_search_protect(struct git_search *search, const char *path)
{
    masks_add_if_writable(search->masks, MASK_READ_ONLY, search->plan, path);
    for (size_t i = 0; i < search->plan->share_count; i++) {
        const struct share *share = &search->plan->shares[i];
        const char *rest = path_beneath(share->source, path);
        if (share->kind == SHARE_WRITABLE && rest && rest[0])
            masks_add(search->masks, MASK_READ_ONLY, share->target);
    }
}

/* A mount needs a place. It stays afterwards, since another sandbox may have its mask there. If it
 * cannot be made, `path` is cut back to the part that exists. */
static void make_placeholder(const struct git_search *search, char *path, enum placeholder kind)
{
    const struct share *share = git_share_of(search->plan, path);
    struct stat status;
    if (search->purpose != GIT_SEARCH_TO_MOUNT || !share || share->kind != SHARE_WRITABLE ||
        lstat(path, &status) == 0)
        return;
    AUTO_CLOSE int root = git_open_directory(AT_FDCWD, share->source);
    const char *rest = path + strlen(share->source) + 1;
    AUTO_CLOSE int made = kind == PLACEHOLDER_DIRECTORY ? git_make_directory(root, rest) : -1;
    if (made >= 0 || (kind == PLACEHOLDER_FILE && git_append(root, rest, SLICE(""))))
        return;
    while (path[0] && lstat(path, &status) != 0)
        *strrchr(path, '/') = '\0';
}

/* What is in the repository's own git directory needs no mask of its own. */
static void protect(struct git_search *search, const struct git_repository *repository,
                    const char *path, enum placeholder kind)
{
    char real[PATH_MAX];
    if (!masks_resolve(search->masks, search->plan, path, real) || !real[0] ||
        (repository &&
         (path_beneath(real, repository->common) || path_beneath(real, repository->directory))))
        return;
    if (can_change(search, real))
        git_list_add(&search->protected, real);
    make_placeholder(search, real, kind);
    git_search_protect(search, real);
}

/* An earlier sandbox may have made a directory unreadable to escape the search, and this one could
 * make it readable again. */
static void protect_if_shut(struct git_search *search, const char *path)
{
    struct stat status;
    if (access(path, R_OK | X_OK) != 0 && lstat(path, &status) == 0 && status.st_uid == geteuid())
        protect(search, NULL, path, PLACEHOLDER_DIRECTORY);
}

static void protect_link_targets(struct git_search *search, const struct git_repository *repository,
                                 const char *directory)
{
    AUTO_BUF struct buf links = {0};
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char path[PATH_MAX];
    git_list_directory(fd, "", DT_LNK, &links);
    EACH_TEXT (link, &links)
        protect(search, repository, git_join(path, directory, link.at),
                strcmp(link.at, "hooks") == 0 ? PLACEHOLDER_DIRECTORY : PLACEHOLDER_FILE);
}

/* A hook is often a link to a script in the work tree. */
static void protect_hooks(struct git_search *search, const struct git_repository *repository,
                          const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    struct stat status;
    char real[PATH_MAX];
    while (path[0] && path[1] && slice_ends(slice_of(path), SLICE("/")))
        *strrchr(path, '/') = '\0';
    /* Husky's hooks, in .husky/_, only run those of the same name in .husky. */
    if (slice_ends(slice_of(path), SLICE("/.husky/_"))) {
        if (exists(path, ".gitignore", &status) && realpath(path, real) && !strcmp(real, path) &&
            can_change(search, path) && !git_list_has(&search->husky, path))
            git_list_add(&search->husky, path);
        protect_link_targets(search, repository, path);
        *strrchr(path, '/') = '\0';
    }
    protect(search, repository, path, PLACEHOLDER_DIRECTORY);
    protect_link_targets(search, repository, path);
}

struct settings {
    struct buf *hooks, *commands;
    bool sha256;
    char *work_tree;
};

static bool names_a_command(const char *key)
{
    static const char *const names[] = {
        "fsmonitor", "sshcommand", "editor",     "pager",      "askpass",    "external", "helper",
        "program",   "clean",      "smudge",     "process",    "textconv",   "command",  "driver",
        "cmd",       "gitproxy",   "difffilter", "uploadpack", "receivepack"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(strrchr(key, '.') + 1, names[i]) == 0)
            return true;
    return slice_starts(slice_of(key), SLICE("pager."));
}

static void note_setting(void *owner, const char *key, const char *value)
{
    struct settings *settings = owner;
    bool is_alias = slice_starts(slice_of(key), SLICE("alias.")) && value[0] == '!';
    if (strcmp(key, "extensions.objectformat") == 0)
        settings->sha256 = strcmp(value, "sha256") == 0;
    if (strcmp(key, "core.worktree") == 0) {
        free(settings->work_tree);
        settings->work_tree = must_have(strdup(value));
    }
    if (strcmp(key, "core.hookspath") == 0 && value[0]) {
        AUTO_FREE char *path = git_expand_home(value);
        git_list_add(settings->hooks, path);
    }
    while ((is_alias || names_a_command(key)) && value[0]) {
        size_t len = strcspn(value, " \t\n\"'!;&|()<>");
        AUTO_FREE char *word = must_have(strndup(value, len));
        AUTO_FREE char *path = git_expand_home(word);
        if (len && (!is_alias || strchr(word, '/')))
            git_list_add(settings->commands, path);
        value += len + (value[len] != '\0');
    }
}

/* Relative paths start at the work tree, or in a bare repository at the git directory. */
static void protect_named(struct git_search *search, const struct git_repository *repository,
                          const struct buf *hooks, const struct buf *commands, bool only_relative)
{
    const char *start = !repository             ? ""
                        : repository->work_tree ? repository->work_tree
                                                : repository->directory;
    EACH_TEXT (path, hooks)
        if (!only_relative || path.at[0] != '/')
            protect_hooks(search, repository, start, path.at);
    EACH_TEXT (word, commands) {
        AUTO_FREE char *path = path_join(start, word.at);
        struct stat status;
        if ((!only_relative || word.at[0] != '/') && stat(path, &status) == 0 &&
            S_ISREG(status.st_mode))
            protect(search, repository, path, PLACEHOLDER_FILE);
    }
}

static void visit_work_tree(struct git_search *search, const char *path, int depth);

/* `git status` runs git in the directory of each gitlink that has a `.git`. */
static void visit_gitlink(struct git_search *search, const char *work_tree, const char *name,
                          int depth)
{
    char path[PATH_MAX], real[PATH_MAX];
    struct stat status;
    if (!masks_resolve(search->masks, search->plan, git_join(path, work_tree, name), real) ||
        !can_change(search, real))
        return;
    if (exists(real, ".git", &status)) {
        visit_work_tree(search, real, depth + 1);
    } else if (search->purpose == GIT_SEARCH_TO_MOUNT) {
        git_join(path, real, "");
        make_placeholder(search, real, PLACEHOLDER_DIRECTORY);
        if (strcmp(path, real) != 0)
            git_search_protect(search, real);
        else if (!git_list_has(&search->empty_gitlinks, real))
            git_list_add(&search->empty_gitlinks, real);
    } else {
        git_search_protect(search, git_join(path, real, ".git"));
    }
}

static void visit_index(struct git_search *search, const struct git_repository *repository,
                        const char *name, size_t id_bytes, int depth)
{
    AUTO_GIT_INDEX struct git_index index = {0};
    AUTO_CLOSE int directory = git_open_directory(AT_FDCWD, repository->directory);
    if (directory < 0 || !git_index_read(&index, directory, name, id_bytes))
        return;
    bool sparse = false;
    for (size_t i = 0; i < index.count; i++) {
        const struct git_entry *entry = &index.entries[i];
        sparse |= entry->mode == S_IFDIR;
        if (entry->mode == GIT_MODE_GITLINK && git_path_is_safe(entry->path))
            visit_gitlink(search, repository->work_tree, entry->path.at, depth);
    }
    if (sparse && search->purpose == GIT_SEARCH_TO_MOUNT)
        say("%s has a sparse index, so submodules outside its cone are not protected; `git "
            "sparse-checkout reapply --no-sparse-index` changes that",
            repository->work_tree);
    AUTO_BUF struct buf names = {0};
    if (index.partial && strcmp(name, "index") == 0)
        git_list_directory(directory, "", DT_REG, &names);
    EACH_TEXT (other, &names)
        if (slice_starts(other, SLICE("sharedindex.")))
            visit_index(search, repository, other.at, id_bytes, depth);
}

static bool leads_to(const char *path, const char *wanted)
{
    char real[PATH_MAX];
    return path && realpath(path, real) && strcmp(real, wanted) == 0;
}

static const char *keep(struct git_search *search, const char *text)
{
    return text ? must_have((void *)arena_printf(&search->arena, "%s", text).at) : NULL;
}

static struct git_repository *add_repository(struct git_search *search, const char *work_tree,
                                             const char *directory)
{
    AUTO_FREE char *named = git_read_pointer(directory, "commondir", SLICE(""));
    char common[PATH_MAX];
    bool linked = named && masks_resolve(search->masks, search->plan, named, common);
    struct git_repository *repository =
        must_have(ARENA_NEW(&search->arena, struct git_repository, 1));
    *repository = (struct git_repository){keep(search, work_tree), keep(search, directory),
                                          keep(search, linked ? common : directory)};
    *(search->last ? &search->last->next : &search->repositories) = repository;
    return search->last = repository;
}

static void visit_repository(struct git_search *search, const char *work_tree,
                             const char *directory, int depth)
{
    struct git_repository *repository = add_repository(search, work_tree, directory);
    if (search->purpose == GIT_SEARCH_TO_COUNT)
        return;
    AUTO_BUF struct buf hooks = {0};
    AUTO_BUF struct buf commands = {0};
    struct settings settings = {&hooks, &commands};
    CLEANUP(git_config_free) struct git_config config = {note_setting, &settings};
    git_config_read(&config, repository->common, "config");
    git_config_read(&config, directory, "config.worktree");
    AUTO_FREE char *value = settings.work_tree;
    EACH_TEXT (file, &config.files)
        protect(search, repository, file.at, PLACEHOLDER_FILE);
    protect_link_targets(search, repository, repository->common);
    protect_hooks(search, repository, repository->common, "hooks");
    protect_named(search, repository, &hooks, &commands, false);
    protect_named(search, repository, &search->global_hooks, &search->global_commands, true);
    if (!work_tree)
        return;
    char own[PATH_MAX];
    AUTO_FREE char *named = value ? path_join(directory, value) : NULL;
    AUTO_FREE char *back = git_read_pointer(directory, "gitdir", SLICE(""));
    repository->named_back =
        leads_to(named, work_tree) || leads_to(back, git_join(own, work_tree, ".git"));
    visit_index(search, repository, "index", settings.sha256 ? GIT_SHA256_BYTES : GIT_SHA1_BYTES,
                depth);
}

static void visit_work_tree(struct git_search *search, const char *path, int depth)
{
    char own[PATH_MAX], real[PATH_MAX];
    struct stat status;
    if (lstat(git_join(own, path, ".git"), &status) != 0 || json_object_get(search->visited, path))
        return;
    git_map_set(search->visited, path, "");
    if (depth > GIT_MAX_DEPTH) {
        protect(search, NULL, path, PLACEHOLDER_DIRECTORY);
        return;
    }
    /* A file names the real directory, as in a submodule or a worktree. */
    AUTO_FREE char *named = git_read_pointer(path, ".git", SLICE("gitdir:"));
    if (stat(own, &status) != 0 || !S_ISDIR(status.st_mode))
        protect(search, NULL, own, PLACEHOLDER_FILE);
    if (!masks_resolve(search->masks, search->plan, named ? named : own, real) || !real[0])
        return;
    if (access(real, F_OK) == 0)
        visit_repository(search, path, real, depth);
    else
        protect(search, NULL, real, PLACEHOLDER_DIRECTORY);
}

static bool is_git_directory(const char *path)
{
    struct stat status;
    return exists(path, "HEAD", &status) &&
           (exists(path, "commondir", &status) ||
            (exists(path, "objects", &status) && exists(path, "refs", &status)));
}

/* The repository that a share is only a part of has hooks and gitlinks that may be in it. */
static void visit_enclosing(struct git_search *search, const struct share *share)
{
    char path[PATH_MAX];
    struct stat status;
    bool is_own = exists(share->source, ".git", &status) || is_git_directory(share->source);
    git_join(path, share->source, "");
    for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
        *slash = '\0';
        if (!exists(path, ".git", &status))
            continue;
        if (!is_own && share->target == search->plan->workspace && !search->around_workspace &&
            !git_share_of(search->plan, path))
            search->around_workspace = keep(search, path);
        visit_work_tree(search, path, 0);
    }
}

static void list_subdirectories(const char *path, struct buf *paths)
{
    AUTO_BUF struct buf names = {0};
    git_list_directory(AT_FDCWD, path, DT_DIR, &names);
    EACH_TEXT (name, &names)
        if (strcmp(name.at, ".git") != 0 && strcmp(name.at, "node_modules") != 0)
            buf_printf(paths, "%s/%s%c", path, name.at, '\0');
    must_have(paths->failed ? NULL : paths);
}

/* Level by level, so that the bound leaves out the deepest. */
static void search_share(struct git_search *search, const struct share *share)
{
    AUTO_BUF struct buf level = {0};
    git_list_add(&level, share->source);
    size_t left = GIT_SEARCH_DIRECTORIES;
    int deepest = strcmp(share->target, SANDBOX_HOME) == 0 ? GIT_SEARCH_HOME_DEPTH : INT_MAX;
    for (int depth = 0; level.len; depth++) {
        AUTO_BUF struct buf current = level;
        level = (struct buf){0};
        EACH_TEXT (path, &current) {
            if (left-- == 0) {
                if (search->purpose != GIT_SEARCH_TO_COUNT && share->kind == SHARE_WRITABLE)
                    say("%s has more than %d directories, so the hooks and config of a git "
                        "repository %d or more levels down may be writable",
                        share->source, GIT_SEARCH_DIRECTORIES, depth);
                return;
            }
            if (search->own_data && strcmp(path.at, search->own_data) == 0)
                continue;
            protect_if_shut(search, path.at);
            visit_work_tree(search, path.at, 0);
            struct stat status;
            bool bare = is_git_directory(path.at);
            if (bare)
                visit_repository(search, NULL, path.at, 0);
            if (depth < deepest && (!bare || exists(path.at, ".git", &status)))
                list_subdirectories(path.at, &level);
        }
    }
}

static void read_global(struct git_search *search)
{
    struct settings settings = {&search->global_hooks, &search->global_commands};
    CLEANUP(git_config_free) struct git_config config = {note_setting, &settings};
    git_config_read(&config, "/etc", "gitconfig");
    git_config_read_global(&config);
    free(settings.work_tree);
    EACH_TEXT (file, &config.files)
        protect(search, NULL, file.at, PLACEHOLDER_FILE);
    protect_named(search, NULL, &search->global_hooks, &search->global_commands, false);
}

void git_search_run(struct git_search *search)
{
    const struct plan *plan = search->plan;
    struct problem ignored;
    AUTO_FREE char *data = user_data_directory(&ignored);
    char real[PATH_MAX];
    search->own_data = data && realpath(data, real) ? keep(search, real) : NULL;
    search->visited = must_have(json_object());
    read_global(search);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < plan->share_count; i++) {
            const struct share *share = &plan->shares[i];
            if (share->kind == SHARE_READ_ONLY || (share->target == plan->workspace) != !round)
                continue;
            search_share(search, share);
            visit_enclosing(search, share);
        }
    }
}

void git_search_free(struct git_search *search)
{
    struct buf *lists[] = {&search->protected, &search->empty_gitlinks, &search->husky,
                           &search->global_hooks, &search->global_commands};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        buf_free(lists[i]);
    json_decref(search->visited);
    arena_free(&search->arena);
}

void git_list_masks(const struct plan *plan, struct buf *masks)
{
    if (plan->spec->writable_git)
        return;
    CLEANUP(git_search_free) struct git_search search = {plan, GIT_SEARCH_TO_LIST, masks};
    git_search_run(&search);
    for (const struct git_repository *each = search.repositories; each; each = each->next) {
        git_search_protect(&search, each->common);
        if (!path_beneath(each->directory, each->common))
            git_search_protect(&search, each->directory);
    }
}
