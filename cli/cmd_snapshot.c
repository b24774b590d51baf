#include "cli/sandbox_request.h"

static int run(const struct arguments *arguments)
{
    if (arguments->word_count != 2)
        return usage_error(arguments->command, "name a sandbox, and the image to make");
    return request_of_sandbox(
        arguments->words[0], json_pack("{ss ss}", "type", "snapshot", "name", arguments->words[1]));
}

const struct command command_snapshot = {
    .name = "snapshot",
    .summary = "Make an image of a running sandbox's files",
    .usage = "ID NAME",
    .details =
        "The sandbox must have been started with --image, and is paused while its changes are\n"
        "copied. The new image replaces any that has the name. It has no process, no variable\n"
        "of the run, and nothing of the workspace or of other paths of the host. A sandbox that\n"
        "was handed a lease is refused.\n"
        "\n" REQUEST_STATUSES "\n"
        "Examples:\n"
        "  yett snapshot build tools:1\n"
        "  yett run --image tools:1 -- make\n",
    .run = run,
};
