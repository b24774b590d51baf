/* Finds the repositories beneath what a sandbox can change, and the files outside their git
 * directories that tell git what to run. It errs toward finding too much: every value of a setting
 * counts, not only the last, and so does every conditional include. */
#pragma once

#include "sandbox/fs/masks.h"
#include "sandbox/git/config.h"

enum {
    GIT_SEARCH_DIRECTORIES = 10000, /* In each share. Past it, the user is told. */
    GIT_SEARCH_HOME_DEPTH = 3,      /* Below that, a sandbox's home is its tools' caches. */
};

/* No path has a link in it. */
struct git_repository {
    const char *work_tree; /* NULL if it is bare. */
    const char *directory; /* Has its HEAD. */
    const char *common;    /* Has its objects and refs. */
    bool named_back;       /* The directory names the work tree, as the work tree names it. */
    struct git_repository *next;
};

enum git_search_purpose {
    GIT_SEARCH_TO_MOUNT, /* Makes an empty file or directory where a mask needs a place. */
    GIT_SEARCH_TO_LIST,  /* Changes nothing. Masks may be for paths that do not exist. */
    GIT_SEARCH_TO_COUNT, /* Only the repositories are wanted. Says nothing. */
};

/* Set the first three, and zero the rest. Lists are of paths, each with a NUL. */
struct git_search {
    const struct plan *plan;
    enum git_search_purpose purpose;
    struct buf *masks; /* Gets all but those of the git directories and of `empty_gitlinks`. */

    struct git_repository *repositories, *last; /* The workspace's first, and the nearest. */
    const char *around_workspace; /* The work tree that the workspace is only a part of, or NULL. */
    struct buf protected;
    struct buf empty_gitlinks; /* The directories of submodules that are not checked out. */
    struct buf husky;          /* The directories .husky/_ that Husky has generated. */
    struct buf global_hooks, global_commands;
    const char *own_data; /* Hidden from the sandbox, so not searched. */
    json_t *visited;
    struct arena arena;
};

void git_search_run(struct git_search *);
void git_search_free(struct git_search *);
/* Makes a path read-only in every writable share that holds it, or that it holds. */
void git_search_protect(struct git_search *, const char *path);

/* The innermost share that holds a path of the host's, or NULL. */
const struct share *git_share_of(const struct plan *, const char *path);

/* The masks that keep files which are copied into a plan's writable shares from git's own. */
void git_list_masks(const struct plan *, struct buf *masks);
