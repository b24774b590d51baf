#include "cli/kept_changes.h"
#include "sandbox/changes/patch.h"

static int run(const struct arguments *arguments)
{
    struct problem problem;
    CLEANUP(chosen_changes_free) struct chosen_changes chosen;
    if (!chosen_changes_open(&chosen, arguments, &problem) ||
        (chosen.kept.opened && !patch_print(&chosen.kept, chosen.selection, &problem))) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    /* An empty patch would suggest that there is nothing to lose. */
    if (chosen.git_changes && !chosen.kept.opened && !chosen.entry.alive)
        say("no file's change is kept, but git's data is, which a patch cannot show; "
            "`yett apply %s` carries it to the repository",
            registry_text(&chosen.entry, "id"));
    return EXIT_SUCCESS;
}

const struct command command_diff = {
    .name = "diff",
    .summary = "Show a sandbox's changes to its workspace, as a patch",
    .usage = "[ID] [PATH]...",
    .details =
        "Without an ID, it takes the latest run whose workspace holds this folder. The sandbox\n"
        "may still be running. `git apply` takes the patch, and git must be installed.\n"
        "\n"
        "Examples:\n"
        "  yett run --workspace . -- make format\n"
        "  yett diff\n"
        "  yett diff agent src | git apply --stat\n",
    .run = run,
};
