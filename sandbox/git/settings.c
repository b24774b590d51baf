#include "sandbox/git/settings.h"

#include "base/file.h"
#include "sandbox/git/config.h"
#include "sandbox/git/files.h"

#include <fcntl.h>
#include <fnmatch.h>

#define IGNORES_PATH SANDBOX_OWN_DIRECTORY "/gitignore"

static const char *const personal[] = {"user.name",
                                       "user.email",
                                       "author.*",
                                       "committer.*",
                                       "init.defaultbranch",
                                       "pull.rebase",
                                       "pull.ff",
                                       "push.default",
                                       "push.autosetupremote",
                                       "push.followtags",
                                       "fetch.prune",
                                       "merge.conflictstyle",
                                       "merge.ff",
                                       "rebase.autosquash",
                                       "rebase.autostash",
                                       "rebase.updaterefs",
                                       "rerere.enabled",
                                       "diff.algorithm",
                                       "diff.renames",
                                       "diff.colormoved",
                                       "branch.sort",
                                       "branch.autosetup*",
                                       "tag.sort",
                                       "commit.verbose",
                                       "core.autocrlf",
                                       "core.eol",
                                       "core.safecrlf",
                                       "core.quotepath",
                                       "core.whitespace",
                                       "core.abbrev",
                                       "core.commentchar",
                                       "color.*",
                                       "advice.*",
                                       "status.*",
                                       "log.date",
                                       "log.decorate",
                                       "submodule.recurse",
                                       NULL};

static const char *const of_a_repository[] = {"core.repositoryformatversion",
                                              "core.bare",
                                              "core.worktree",
                                              "core.filemode",
                                              "core.symlinks",
                                              "core.ignorecase",
                                              "core.logallrefupdates",
                                              "core.hookspath",
                                              "core.sparsecheckout*",
                                              "extensions.*",
                                              "branch.*",
                                              "remote.*.url",
                                              "remote.*.pushurl",
                                              "remote.*.fetch",
                                              "remote.*.promisor",
                                              "remote.*.partialclonefilter",
                                              "remote.pushdefault",
                                              "submodule.active",
                                              "submodule.*.url",
                                              "submodule.*.active",
                                              "filter.lfs.*",
                                              NULL};

static bool matches_any(const char *const *patterns, const char *key)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, key, 0) == 0)
            return true;
    return false;
}

/* One that starts with "!" is a shell command, and a URL or a header in one may hold a token. */
static bool is_plain_alias(const char *key, const char *value)
{
    return slice_starts(slice_of(key), SLICE("alias.")) && ascii_alnum(value[0]) &&
           !strstr(value, "://") && !strstr(value, "-c ");
}

struct gathered {
    struct buf settings;
    char *ignores;
};

static void gather(void *owner, const char *key, const char *value)
{
    struct gathered *gathered = owner;
    if (matches_any(personal, key) || is_plain_alias(key, value))
        git_config_add(&gathered->settings, key, value);
    if (strcmp(key, "core.excludesfile") == 0) {
        free(gathered->ignores);
        gathered->ignores = git_expand_home(value);
    }
}

void git_settings_gather(struct plan *plan)
{
    if (!plan->spec->workspace)
        return;
    char directory[PATH_MAX];
    const char *xdg = getenv("XDG_CONFIG_HOME");
    AUTO_FREE char *named = git_read_pointer(plan->workspace, ".git", SLICE("gitdir:"));
    struct gathered gathered = {.ignores = xdg && xdg[0] ? path_join(xdg, "git/ignore")
                                                         : git_expand_home("~/.config/git/ignore")};
    CLEANUP(git_config_free)
    struct git_config config = {gather, &gathered,
                                named ? named : git_join(directory, plan->workspace, ".git")};
    git_config_read_global(&config);
    AUTO_BUF struct buf settings = gathered.settings;
    AUTO_FREE char *ignores_path = gathered.ignores;
    AUTO_BUF struct buf ignores = {0};
    /* Without them, `git add -A` would commit what the user never does. */
    if (ignores_path[0] == '/' && git_read_host_file(ignores_path, &ignores) && ignores.len) {
        git_config_add(&settings, "core.excludesfile", IGNORES_PATH);
        plan->git_ignores = arena_copy(&plan->arena, buf_slice(&ignores));
    }
    if (settings.len)
        plan->git_settings = arena_printf(&plan->arena, "[include]\n\tpath = /etc/gitconfig\n%s",
                                          buf_text(&settings));
    must_have(settings.failed || plan->arena.failed ? NULL : plan);
}

static bool write_if_any(const char *path, struct slice text, struct problem *problem)
{
    AUTO_CLOSE int fd = text.len ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644) : -1;
    return !text.len || (fd >= 0 && fd_write_all(fd, text)) ||
           problem_errno(problem, "cannot write %s", path);
}

bool git_settings_write(const struct plan *plan, struct problem *problem)
{
    return write_if_any(SANDBOX_GIT_SETTINGS, plan->git_settings, problem) &&
           write_if_any(IGNORES_PATH, plan->git_ignores, problem);
}

static void filter(void *filtered, const char *key, const char *value)
{
    AUTO_FREE char *plain = git_url_without_login(value);
    if (matches_any(personal, key) || matches_any(of_a_repository, key) ||
        is_plain_alias(key, value))
        git_config_add(filtered, key, plain);
}

void git_settings_filter(struct slice config, struct buf *filtered)
{
    git_config_parse(config, filter, filtered);
}
