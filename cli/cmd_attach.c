#include "cli/command.h"
#include "sandbox/control/output.h"

static int run(const struct arguments *arguments)
{
    if (arguments->word_count != 1)
        return usage_error(arguments->command, "name one sandbox by its id; `yett ps` lists them");
    struct problem problem;
    CLEANUP(registry_entry_free) struct registry_entry entry;
    bool found = registry_find(&entry, arguments->words[0], &problem);
    if (found && !json_is_true(json_object_get(entry.state, "detached")))
        say("%s was not detached, so its output goes where it was started; this waits for its "
            "status",
            registry_text(&entry, "id"));
    if (!found || !output_follow(&entry, &problem)) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    output_show_messages(&entry);
    json_t *status = json_object_get(entry.state, "status");
    if (json_is_integer(status))
        return (int)json_integer_value(status);
    say("the supervisor of %s was killed, and the sandbox with it, so it has no status",
        registry_text(&entry, "id"));
    return EXIT_OWN_FAILURE;
}

const struct command command_attach = {
    .name = "attach",
    .summary = "Follow a detached command's output, and exit with its status",
    .usage = "ID",
    .details =
        "Shows the output so far, and the rest as it comes. It also works once the command has\n"
        "ended. Ctrl-C leaves the sandbox running. For a shell, use `yett exec`.\n"
        "\n"
        "The exit status is as for `yett run`, and 125 if there is no such sandbox.\n"
        "\n"
        "Examples:\n"
        "  id=$(yett run --detach -- make test)\n"
        "  yett attach $id\n",
    .wraps_command = true,
    .run = run,
};
