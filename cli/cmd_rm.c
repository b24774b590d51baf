#include "cli/kept_changes.h"
#include "cli/sandbox_request.h"

static int remove_one(UNUSED const struct arguments *arguments, const char *id)
{
    struct problem problem;
    CLEANUP(registry_entry_free) struct registry_entry entry;
    if (!registry_find(&entry, id, &problem))
        return request_status(SANDBOX_UNREACHABLE, &problem);
    kept_changes_reclaim(&entry);
    return request_status(registry_remove(&entry, &problem) ? SANDBOX_DONE : SANDBOX_REFUSED,
                          &problem);
}

static int run(const struct arguments *arguments)
{
    return request_for_each(arguments, remove_one);
}

const struct command command_rm = {
    .name = "rm",
    .summary = "Drop what is kept of a sandbox that has ended",
    .usage = "ID...",
    .details =
        "Removes its kept changes, its output and its line in `yett ps --all`. Its record stays.\n"
        "\n" REQUEST_STATUSES "\n"
        "Examples:\n"
        "  yett rm agent\n",
    .run = run,
};
