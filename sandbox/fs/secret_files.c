#include "sandbox/fs/secret_files.h"

#include "base/file.h"

#include <dirent.h>

static bool is_secret(json_t *files, const char *path)
{
    char real[PATH_MAX], other[PATH_MAX];
    if (!realpath(path, real))
        return false;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        if (realpath(json_object_iter_key(at), other) && strcmp(real, other) == 0)
            return true;
    return false;
}

static bool holds_only_secrets(json_t *files, const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return false;
    bool only = true;
    for (struct dirent *entry; only && (entry = readdir(directory));) {
        const char *name = entry->d_name;
        AUTO_FREE char *child = path_join(path, name);
        only = strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
               strcmp(name, ".gitignore") == 0 || strcmp(name, ".gitkeep") == 0 ||
               is_secret(files, child);
    }
    closedir(directory);
    return only;
}

static const struct share *writable_share_of(const struct plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->share_count; i++)
        if (plan->shares[i].kind == SHARE_WRITABLE && path_beneath(path, plan->shares[i].source))
            return &plan->shares[i];
    return NULL;
}

static bool holds_a_share(const struct plan *plan, const char *directory)
{
    for (size_t i = 0; i < plan->share_count; i++)
        if (path_beneath(plan->shares[i].source, directory))
            return true;
    return false;
}

/* As a Kubernetes volume is, whose files are in a directory of the hidden one. */
static bool is_hidden_already(const struct buf *masks, const struct share *share,
                              const char *directory)
{
    AUTO_BUF struct buf path = {0};
    buf_add_text(&path, share->target);
    for (struct slice rest = slice_after(slice_of(path_beneath(directory, share->source)), 1);
         !masks_has(buf_slice(masks), MASK_HIDE, buf_slice(&path));) {
        if (!rest.len)
            return false;
        struct slice name = slice_take_item(&rest, '/');
        buf_printf(&path, "/%.*s", SLICE_ARG(name));
    }
    return true;
}

bool secret_files_hide(struct buf *masks, const struct plan *plan, json_t *files,
                       struct problem *problem)
{
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        const char *path = json_object_iter_key(at);
        char directory[PATH_MAX];
        if (!realpath(path, directory))
            continue;
        *strrchr(directory, '/') = '\0';
        const struct share *share = writable_share_of(plan, directory);
        if (!share || is_hidden_already(masks, share, directory))
            continue;
        if (!holds_a_share(plan, directory) && holds_only_secrets(files, directory))
            masks_hide(masks, plan, directory);
        else if (json_is_true(json_object_iter_value(at)))
            return problem_set(problem,
                               "the secret file %s has a `refresh`, and would be readable each "
                               "time that it is replaced; move it out of %s, or into a directory "
                               "that holds only secret files",
                               path, share->source);
    }
    return true;
}
