#include "sandbox/fs/git.h"

#include "base/file.h"
#include "sandbox/fs/git_config.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MODULE_DEPTH = 8 };

struct search {
    struct git_guard *guard;
    const struct plan *plan;
    struct git_config global;
    struct buf *masks;
    struct problem *problem;
};

static bool exists(const char *directory, const char *name, struct stat *status)
{
    AUTO_FREE char *path = path_join(directory, name);
    return lstat(path, status) == 0;
}

/* What would be moved aside is the first part that is missing, which the sandbox may make a link.
 * All above that is pinned, so the move cannot be led elsewhere. */
static void note_absent(struct search *search, const char *path)
{
    AUTO_FREE char *parent = must_have(strdup(path));
    struct stat status;
    int missing_len;
    do {
        missing_len = (int)strlen(parent);
        *strrchr(parent, '/') = '\0';
    } while (parent[0] && lstat(parent, &status) != 0);
    if (masks_add_if_writable(search->masks, MASK_PIN, search->plan, parent))
        buf_printf(&search->guard->absent, "%s%c%.*s%c", path, '\0', missing_len, path, '\0');
}

static void protect(struct search *search, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    char real[PATH_MAX];
    struct stat status;
    if (!masks_resolve(search->masks, search->plan, path, real) || !real[0])
        return;
    if (lstat(real, &status) == 0)
        masks_add_if_writable(search->masks, MASK_READ_ONLY, search->plan, real);
    else if (errno == ENOENT || errno == ENOTDIR)
        note_absent(search, real);
}

/* An earlier sandbox may have shut a directory to the search, for this one to open again. */
static void protect_if_shut(struct search *search, const char *path)
{
    struct stat status;
    if (access(path, R_OK | X_OK) != 0 && lstat(path, &status) == 0 && status.st_uid == geteuid())
        protect(search, "", path);
}

/* Appends the paths of a directory's entries of one type, each with a NUL. */
static void list_entries(const char *path, unsigned char type, struct buf *out)
{
    DIR *directory = opendir(path);
    if (!directory)
        return;
    for (struct dirent *entry; (entry = readdir(directory));) {
        const char *name = entry->d_name;
        struct stat status;
        if (entry->d_type == DT_UNKNOWN && exists(path, name, &status))
            entry->d_type = (unsigned char)IFTODT(status.st_mode);
        if (entry->d_type == type && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            strcmp(name, ".git") != 0 && strcmp(name, "node_modules") != 0)
            buf_printf(out, "%s/%s%c", path, name, '\0');
    }
    closedir(directory);
}

/* A hook is often a link to a script in the working tree. */
static void protect_hooks(struct search *search, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_BUF struct buf links = {0};
    /* Husky's hooks, in .husky/_, only run those of the same name in .husky. */
    if (slice_ends(slice_of(path), SLICE("/.husky/_")))
        *strrchr(path, '/') = '\0';
    protect(search, "", path);
    list_entries(path, DT_LNK, &links);
    search->masks->failed |= links.failed;
    for (struct slice rest = buf_slice(&links), link; slice_take_until(&rest, '\0', &link);)
        protect(search, "", link.at);
}

static void protect_config(struct search *search, const struct git_config *config)
{
    search->masks->failed |= config->files.failed || config->hooks.failed;
    for (struct slice rest = buf_slice(&config->files), file; slice_take_until(&rest, '\0', &file);)
        protect(search, "", file.at);
}

static void protect_hooks_named(struct search *search, const struct git_config *config,
                                const char *working_tree)
{
    for (struct slice rest = buf_slice(&config->hooks), path; slice_take_until(&rest, '\0', &path);)
        if (working_tree || path.at[0] == '/')
            protect_hooks(search, working_tree ? working_tree : "", path.at);
}

/* The git directory may be outside every share, and still name files that are inside one. */
static void protect_settings(struct search *search, const char *path, const char *working_tree)
{
    AUTO_FREE char *common = git_read_pointer(path, "commondir", SLICE(""));
    CLEANUP(git_config_free) struct git_config config = {0};
    protect(search, path, "commondir");
    git_config_read(&config, common ? common : path, "config");
    git_config_read(&config, path, "config.worktree");
    protect_config(search, &config);
    protect_hooks(search, common ? common : path, "hooks");
    protect_hooks_named(search, &config, working_tree);
    protect_hooks_named(search, &search->global, working_tree);
}

/* An empty directory of hooks is as good as none, and gives the mount its place. */
static bool make_hooks(struct search *search, const char *repository, const struct stat *owner)
{
    AUTO_FREE char *hooks = path_join(repository, "hooks");
    if (mkdir(hooks, 0755) != 0)
        return errno == EEXIST || errno == EACCES || errno == EROFS ||
               problem_errno(search->problem, "cannot make %s", hooks);
    return geteuid() != 0 || lchown(hooks, owner->st_uid, owner->st_gid) == 0 ||
           problem_errno(search->problem, "cannot give %s to its repository's owner", hooks);
}

static bool protect_repository(struct search *search, const char *path, const char *working_tree,
                               int depth);

static bool protect_those_in(struct search *search, const char *path, const char *name, int depth)
{
    AUTO_FREE char *parent = name ? path_join(path, name) : must_have(strdup(path));
    AUTO_BUF struct buf children = {0};
    struct stat status;
    protect_if_shut(search, parent);
    if (depth < MODULE_DEPTH && lstat(parent, &status) == 0 && S_ISDIR(status.st_mode))
        list_entries(parent, DT_DIR, &children);
    struct slice rest = buf_slice(&children), child;
    while (slice_take_until(&rest, '\0', &child))
        if (!protect_repository(search, child.at, NULL, depth + 1))
            return false;
    return !children.failed || problem_set(search->problem, "out of memory");
}

/* A git directory; or, under modules/, a directory that leads to some. */
static bool protect_repository(struct search *search, const char *path, const char *working_tree,
                               int depth)
{
    struct stat head, status;
    protect_if_shut(search, path);
    if (!exists(path, "config", &head) && !exists(path, "HEAD", &head))
        return protect_those_in(search, path, NULL, depth);
    if (!exists(path, "commondir", &status) && !make_hooks(search, path, &head))
        return false;
    protect_settings(search, path, working_tree);
    return protect_those_in(search, path, "modules", depth) &&
           protect_those_in(search, path, "worktrees", depth);
}

static bool is_git_directory(const char *path)
{
    struct stat status;
    return exists(path, "HEAD", &status) && exists(path, "objects", &status) &&
           exists(path, "refs", &status);
}

static bool protect_if_working_tree(struct search *search, const char *directory)
{
    struct stat status;
    if (!exists(directory, ".git", &status))
        return true;
    AUTO_FREE char *path = path_join(directory, ".git");
    if (S_ISDIR(status.st_mode))
        return protect_repository(search, path, directory, 0);
    /* A link, or a file that names the real directory, as in a submodule or a worktree. */
    AUTO_FREE char *named = git_read_pointer(directory, ".git", SLICE("gitdir:"));
    char real[PATH_MAX];
    if (named)
        protect(search, directory, ".git");
    if (masks_resolve(search->masks, search->plan, named ? named : path, real))
        protect_settings(search, real, directory);
    return true;
}

/* Level by level, so that the bound leaves out the deepest. */
static bool search_share(struct search *search, const struct share *share)
{
    AUTO_BUF struct buf level = {0};
    buf_printf(&level, "%s%c", share->source, '\0');
    size_t left = GIT_SEARCH_DIRECTORIES;
    int deepest = strcmp(share->target, SANDBOX_HOME) == 0 ? GIT_SEARCH_HOME_DEPTH : INT_MAX;
    for (int depth = 0; level.len && !level.failed; depth++) {
        AUTO_BUF struct buf current = level;
        level = (struct buf){0};
        for (struct slice rest = buf_slice(&current), path; slice_take_until(&rest, '\0', &path);) {
            if (left-- == 0) {
                say("%s has more than %d directories, so the hooks and config of a git repository "
                    "%d or more levels down may be writable",
                    share->source, GIT_SEARCH_DIRECTORIES, depth);
                return true;
            }
            protect_if_shut(search, path.at);
            bool bare = is_git_directory(path.at);
            if (!protect_if_working_tree(search, path.at) ||
                (bare && !protect_repository(search, path.at, path.at, 0)))
                return false;
            if (depth < deepest)
                list_entries(path.at, DT_DIR, &level);
        }
    }
    return !level.failed || problem_set(search->problem, "out of memory");
}

bool git_guard_begin(struct git_guard *guard, const struct plan *plan, struct buf *masks,
                     struct problem *problem)
{
    struct search search = {guard, plan, .masks = masks, .problem = problem};
    bool ok = true;
    for (size_t i = 0; ok && !plan->spec->writable_git && i < plan->share_count; i++) {
        if (plan->shares[i].kind != SHARE_WRITABLE)
            continue;
        if (!search.global.file_count) {
            git_config_read_global(&search.global);
            protect_config(&search, &search.global);
            protect_hooks_named(&search, &search.global, NULL);
        }
        ok = search_share(&search, &plan->shares[i]);
    }
    git_config_free(&search.global);
    return ok && (!guard->absent.failed || problem_set(problem, "out of memory"));
}

void git_guard_end(struct git_guard *guard)
{
    struct slice rest = buf_slice(&guard->absent), path, missing;
    while (slice_take_until(&rest, '\0', &path) && slice_take_until(&rest, '\0', &missing)) {
        struct stat status;
        if (lstat(path.at, &status) != 0 && (errno == ENOENT || errno == ENOTDIR))
            continue;
        /* A name that the sandbox cannot have put something in the way of. */
        char aside[PATH_MAX];
        uint32_t tag;
        random_fill(&tag, sizeof tag);
        snprintf(aside, sizeof aside, "%s.untrusted-%08x", missing.at, tag);
        if (rename(missing.at, aside) == 0)
            say("the sandbox made something that tells git what to run; it is now %s", aside);
        else
            say("the sandbox may have made %s, which tells git what to run: remove it before you "
                "use git there (%s)",
                path.at, strerror(errno));
    }
    buf_free(&guard->absent);
}
