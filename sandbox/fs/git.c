#include "sandbox/fs/git.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MODULE_DEPTH = 8 };

struct search {
    struct git_guard *guard;
    const struct share *share;
    struct buf *covers;
    struct problem *problem;
};

static bool exists(const char *directory, const char *name, struct stat *status)
{
    AUTO_FREE char *path = path_join(directory, name);
    return lstat(path, status) == 0;
}

static void protect(struct search *search, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    char target[PATH_MAX];
    struct stat status;
    if (lstat(path, &status) != 0) {
        buf_printf(&search->guard->absent, "%s%c", path, '\0');
        return;
    }
    covers_add_beneath(search->covers, COVER_READ_ONLY, search->share, path);
    if (S_ISLNK(status.st_mode) && realpath(path, target) &&
        path_beneath(target, search->share->source))
        covers_add_beneath(search->covers, COVER_READ_ONLY, search->share, target);
}

/* Appends the paths of a directory's subdirectories, each with a NUL. Links are not followed. */
static void list_directories(const char *path, struct buf *out)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : must_have(fdopendir(fd));
    if (!directory)
        return;
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct stat status;
        bool is_directory = entry->d_type == DT_DIR ||
                            (entry->d_type == DT_UNKNOWN && exists(path, entry->d_name, &status) &&
                             S_ISDIR(status.st_mode));
        const char *name = entry->d_name;
        if (is_directory && strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            strcmp(name, ".git") != 0 && strcmp(name, "node_modules") != 0)
            buf_printf(out, "%s/%s%c", path, name, '\0');
    }
    closedir(directory);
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

static bool protect_repository(struct search *search, const char *path, int depth);

static bool protect_those_in(struct search *search, const char *path, const char *name, int depth)
{
    AUTO_FREE char *parent = name ? path_join(path, name) : NULL;
    AUTO_BUF struct buf children = {0};
    if (depth < MODULE_DEPTH)
        list_directories(parent ? parent : path, &children);
    struct slice rest = buf_slice(&children), child;
    while (slice_take_until(&rest, '\0', &child))
        if (!protect_repository(search, child.at, depth + 1))
            return false;
    return !children.failed || problem_set(search->problem, "out of memory");
}

/* A git directory; or, under modules/, a directory that leads to some. */
static bool protect_repository(struct search *search, const char *path, int depth)
{
    struct stat head, status;
    if (!exists(path, "config", &head) && !exists(path, "HEAD", &head))
        return protect_those_in(search, path, NULL, depth);
    bool is_worktree = exists(path, "commondir", &status) && !exists(path, "config", &status);
    protect(search, path, "commondir");
    protect(search, path, "config.worktree");
    if (!is_worktree) {
        if (!make_hooks(search, path, &head))
            return false;
        protect(search, path, "hooks");
        protect(search, path, "config");
    }
    return protect_those_in(search, path, "modules", depth) &&
           protect_those_in(search, path, "worktrees", depth);
}

static bool protect_if_repository(struct search *search, const char *directory)
{
    struct stat status;
    if (exists(directory, "HEAD", &status) && exists(directory, "objects", &status) &&
        exists(directory, "refs", &status))
        return protect_repository(search, directory, 0);
    if (!exists(directory, ".git", &status))
        return true;
    AUTO_FREE char *path = path_join(directory, ".git");
    if (S_ISDIR(status.st_mode))
        return protect_repository(search, path, 0);
    /* A file that names the real directory, as in a submodule. */
    covers_add_beneath(search->covers, COVER_READ_ONLY, search->share, path);
    return true;
}

/* Level by level, so that the bound leaves out the deepest. */
static bool search_share(struct search *search)
{
    AUTO_BUF struct buf level = {0};
    buf_printf(&level, "%s%c", search->share->source, '\0');
    size_t left = GIT_SEARCH_DIRECTORIES;
    for (int depth = 0; depth <= GIT_SEARCH_DEPTH; depth++) {
        AUTO_BUF struct buf current = level;
        level = (struct buf){0};
        if (current.failed)
            return problem_set(search->problem, "out of memory");
        struct slice rest = buf_slice(&current), path;
        for (; left && slice_take_until(&rest, '\0', &path); left--) {
            if (!protect_if_repository(search, path.at))
                return false;
            if (depth < GIT_SEARCH_DEPTH)
                list_directories(path.at, &level);
        }
    }
    return true;
}

bool git_guard_begin(struct git_guard *guard, const struct plan *plan, struct buf *covers,
                     struct problem *problem)
{
    for (size_t i = 0; !plan->spec->writable_git && i < plan->share_count; i++) {
        struct search search = {guard, &plan->shares[i], covers, problem};
        if (search.share->kind == SHARE_WRITABLE && !search_share(&search))
            return false;
    }
    return !guard->absent.failed || problem_set(problem, "out of memory");
}

void git_guard_end(struct git_guard *guard)
{
    struct slice rest = buf_slice(&guard->absent), path;
    while (slice_take_until(&rest, '\0', &path)) {
        struct stat status;
        if (lstat(path.at, &status) != 0 && errno == ENOENT)
            continue;
        /* A name that the sandbox cannot have put something in the way of. */
        char aside[PATH_MAX];
        uint32_t tag;
        random_fill(&tag, sizeof tag);
        snprintf(aside, sizeof aside, "%s.untrusted-%08x", path.at, tag);
        if (rename(path.at, aside) == 0)
            say("the sandbox made a file that tells git what to run; it is now %s", aside);
        else
            say("the sandbox may have made %s, which tells git what to run: remove it before you "
                "use git there (%s)",
                path.at, strerror(errno));
    }
    buf_free(&guard->absent);
}
