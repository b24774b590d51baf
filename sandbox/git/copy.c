#include "sandbox/git/copy.h"

#include "sandbox/git/settings.h"
#include "sandbox/git/values.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_REASON                                                                                \
    "it was there before the sandbox started, so yett lets only the host remove it\n"

bool git_store_can_be_copied(const char *path)
{
    AUTO_CLOSE int directory = git_open_directory(AT_FDCWD, path);
    AUTO_CLOSE int objects = git_open_directory(directory, "objects");
    AUTO_CLOSE int refs = git_open_directory(directory, "refs");
    AUTO_CLOSE int head = git_open_file(directory, "HEAD");
    AUTO_CLOSE int config = git_open_file(directory, "config");
    return objects >= 0 && refs >= 0 && head >= 0 && config >= 0 &&
           !git_exists(directory, "reftable") && !git_exists(directory, "commondir");
}

static bool copy_config(int from, int to, const char *name, bool filtered)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf kept = {0};
    if (!filtered)
        return git_copy(from, to, name, GIT_COPY_ALL);
    if (!git_read(from, name, &text))
        return true;
    git_settings_filter(buf_slice(&text), &kept);
    return !kept.failed && git_write(to, name, buf_slice(&kept));
}

/* HEAD, MERGE_MSG and their like, and the parts of a split index. */
static bool is_state_file(struct slice name)
{
    return strspn(name.at, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == name.len ||
           slice_starts(name, SLICE("sharedindex."));
}

/* Loose refs come before packed ones, so that none is missed while the host packs them. */
static bool copy_directory(int from, int to, bool filtered)
{
    static const char *const parts[] = {"refs",     "packed-refs", "logs",         "index",
                                        "info",     "hooks",       "shallow",      "description",
                                        "rr-cache", "sequencer",   "rebase-merge", "rebase-apply",
                                        "gitdir",   "commondir"};
    AUTO_BUF struct buf names = {0};
    if (!git_list_directory(from, "", DT_REG, &names))
        return false;
    EACH_TEXT (name, &names)
        if (is_state_file(name) && !git_copy(from, to, name.at, GIT_COPY_ALL))
            return false;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!git_copy(from, to, parts[i], GIT_COPY_NO_LOCKS))
            return false;
    return copy_config(from, to, "config", filtered) &&
           copy_config(from, to, "config.worktree", filtered);
}

/* Those that the sandbox cannot see are listed too, so that git keeps off their branches. */
static bool copy_worktree(const struct git_store *store, const char *path, bool filtered)
{
    AUTO_CLOSE int from = git_open_directory(store->host, path);
    AUTO_CLOSE int to = git_make_directory(store->private, path);
    bool shown = false;
    for (size_t i = 0; i < store->checkout_count; i++)
        shown |= strcmp(store->checkouts[i].directory, path) == 0;
    return from >= 0 && to >= 0 && git_write(to, "locked", SLICE(LOCK_REASON)) &&
           (shown ? copy_directory(from, to, filtered)
                  : git_copy(from, to, "HEAD", GIT_COPY_ALL) &&
                        git_copy(from, to, "gitdir", GIT_COPY_ALL) &&
                        git_copy(from, to, "commondir", GIT_COPY_ALL));
}

static bool copy_to_base(const struct git_store *store, const char *directory, const char *name)
{
    AUTO_CLOSE int from = git_open_directory(store->private, directory);
    AUTO_CLOSE int to = git_make_directory(store->base, directory);
    return from < 0 || (to >= 0 && git_copy(from, to, name, GIT_COPY_ALL));
}

bool git_store_copy(const struct git_store *store, const char *borrowed, bool filtered)
{
    AUTO_BUF struct buf worktrees = {0};
    AUTO_BUF struct buf line = {0};
    char path[PATH_MAX];
    buf_printf(&line, "%s\n", borrowed);
    AUTO_CLOSE int packs = git_make_directory(store->private, "objects/pack");
    UNUSED AUTO_CLOSE int hooks =
        git_exists(store->host, "hooks") ? -1 : git_make_directory(store->private, "hooks");
    if (packs < 0 || !copy_directory(store->host, store->private, filtered) ||
        !git_write(store->private, "objects/info/alternates", buf_slice(&line)))
        return false;
    git_list_directory(store->host, "worktrees", DT_DIR, &worktrees);
    EACH_TEXT (name, &worktrees)
        if (!copy_worktree(store, git_join(path, "worktrees", name.at), filtered))
            return false;
    for (size_t i = 0; i < store->checkout_count; i++) {
        const char *directory = store->checkouts[i].directory;
        if (!copy_to_base(store, directory, "index") ||
            !copy_to_base(store, git_join(path, directory, "logs"), "HEAD"))
            return false;
    }
    AUTO_JSON json_t *values = git_values_read(store, store->private);
    return values && copy_to_base(store, "", "config") && git_values_save_base(store, values);
}
