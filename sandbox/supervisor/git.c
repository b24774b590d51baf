/* Starts and finishes the git guard (sandbox/git/guard.h) for a sandbox. */
#include "base/file.h"
#include "base/remove_tree.h"
#include "sandbox/git/kept.h"
#include "sandbox/git/settings.h"
#include "sandbox/supervisor/state.h"

#include <fcntl.h>
#include <unistd.h>

bool supervisor_git_prepare(struct supervisor *s, struct problem *problem)
{
    git_settings_gather(&s->plan);
    bool needs_folder = git_guard_search(&s->git, &s->plan);
    if (needs_folder && !s->entry.path && !listing_create(s, problem))
        return problem_prefix(problem, "the sandbox's git directory has no place (with "
                                       "--writable-git it needs none)");
    AUTO_FREE char *changes = needs_folder ? path_join(s->entry.path, REGISTRY_CHANGES) : NULL;
    return git_guard_mount(&s->git, &s->plan, changes, s->entry.name, problem);
}

static bool is_out_the_workspace(const struct plan *plan)
{
    char path[PATH_MAX];
    return plan->spec->out && realpath(plan->spec->out, path) && !strcmp(path, plan->workspace);
}

/* False if something that --out asked for is only in the kept changes. */
static bool finish_copy(struct supervisor *s)
{
    CLEANUP(git_kept_free) struct git_kept kept;
    AUTO_BUF struct buf words = {0};
    if (!git_kept_open(&kept, s->git.changes))
        return false;
    bool carries = is_out_the_workspace(&s->plan);
    if (carries && git_kept_carry(&kept, false) == GIT_CARRIED)
        return true;
    git_kept_describe(&kept, &words);
    if (words.len && s->plan.spec->remove)
        say("--out does not take git's data (%s), and --rm drops it", buf_text(&words));
    else if (words.len)
        say("git's data is kept (%s); `yett apply %s` carries it to the repository",
            buf_text(&words), s->plan.id);
    return !carries;
}

static void discard(const char *changes)
{
    AUTO_FREE char *folder = path_join(changes, GIT_KEPT_FOLDER);
    if (remove_tree(AT_FDCWD, folder))
        rmdir(changes);
}

void supervisor_git_finish(struct supervisor *s)
{
    if (!s->log && !s->git_carrier) {
        if (s->git.changes)
            discard(s->git.changes);
        return;
    }
    s->git_outcome = git_carrier_finish(s->git_carrier, &s->git);
    bool whole = s->git_outcome != GIT_FAILED;
    if (s->git.has_copied && (s->plan.spec->out || !s->plan.spec->remove))
        whole &= finish_copy(s);
    if (!whole && s->status == 0)
        s->status = STATUS_OWN_FAILURE;
}
