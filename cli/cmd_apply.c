#include "cli/kept_changes.h"
#include "sandbox/changes/notable.h"
#include "sandbox/git/kept.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum { EXIT_INCOMPLETE = 1 };

/* The kept copy goes only once the host's is on disk. */
static void drop_applied(struct kept *kept)
{
    if (syncfs(kept->host.root) != 0 || !kept_remove(kept->path))
        say("the kept changes stay in %s: %s", kept->path, strerror(errno));
}

static bool apply_git(const struct chosen_changes *chosen)
{
    const char *id = registry_text(&chosen->entry, "id");
    bool carried = git_kept_apply(chosen->git_changes) == GIT_CARRIED;
    if (carried)
        say("carried the git data of %s to the repository", id);
    else
        say("some git data could not be carried; all stays kept until `yett rm %s`", id);
    return carried;
}

static int apply(struct chosen_changes *chosen)
{
    const char *id = registry_text(&chosen->entry, "id");
    struct apply_result result = changes_apply(&chosen->kept, chosen->selection, id);
    say("applied %" PRIu64 " change%s of %s to %s", result.applied, result.applied == 1 ? "" : "s",
        id, chosen->kept.workspace);
    if (result.applied)
        notable_report(&chosen->kept.list);
    /* Commits go with all of the files, and not with a selection. */
    bool git_waits = chosen->git_changes && (chosen->selection.count || result.failures);
    bool git_failed = chosen->git_changes && !git_waits && !apply_git(chosen);
    if (result.conflicts || result.failures) {
        say("%" PRIu64 " could not be applied; all stay kept until `yett rm %s`",
            result.conflicts + result.failures, id);
        return EXIT_INCOMPLETE;
    }
    if (!result.left && !git_waits && !git_failed)
        drop_applied(&chosen->kept);
    return git_failed ? EXIT_INCOMPLETE : EXIT_SUCCESS;
}

static int run(const struct arguments *arguments)
{
    struct problem problem;
    CLEANUP(chosen_changes_free) struct chosen_changes chosen;
    if (!chosen_changes_open(&chosen, arguments, &problem)) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    if (!chosen.kept.opened && !chosen.git_changes)
        return EXIT_SUCCESS;
    if (!chosen.entry.alive && !chosen.kept.opened)
        return apply_git(&chosen) ? EXIT_SUCCESS : EXIT_INCOMPLETE;
    if (!chosen.entry.alive)
        return apply(&chosen);
    const char *id = registry_text(&chosen.entry, "id");
    say("%s is still running; end it first, with `yett stop %s`", id, id);
    return EXIT_BAD_INPUT;
}

const struct command command_apply = {
    .name = "apply",
    .summary = "Carry a sandbox's changes over to its workspace",
    .usage = "[ID] [PATH]...",
    .details =
        "Applies edits, deletions, renames, modes and commits, or only what is beneath the PATHs.\n"
        "Without an ID, it takes the latest run whose workspace holds this folder. Once all is\n"
        "applied, the kept changes are dropped. It is safe to interrupt, and to run again.\n"
        "\n"
        "A file that has changed on the host meanwhile stays as it is, and the sandbox's is "
        "written\n"
        "beside it, as NAME.yett-ID. Exits 1 then, or if something could not be written.\n"
        "\n"
        "Examples:\n"
        "  yett apply\n"
        "  yett apply agent src/main.c docs\n",
    .run = run,
};
