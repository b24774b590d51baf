#include "cli/sandbox_request.h"

#include <errno.h>

enum { DEFAULT_GRACE_MS = 10 * 1000 };

static int stop_one(const struct arguments *arguments, const char *id)
{
    int64_t grace_ms = DEFAULT_GRACE_MS;
    if (!request_duration(arguments, "grace", &grace_ms))
        return EXIT_BAD_INPUT;
    struct problem problem;
    CLEANUP(registry_entry_free) struct registry_entry entry;
    if (!registry_find(&entry, id, &problem))
        return request_status(SANDBOX_UNREACHABLE, &problem);
    AUTO_CLOSE int connection = sandbox_connect(&entry, &problem);
    /* With no listener, it has ended or is writing its last state. */
    bool ending = connection < 0 && (!entry.alive || errno == ECONNREFUSED);
    enum sandbox_answer answer = ending ? SANDBOX_DONE : SANDBOX_UNREACHABLE;
    if (connection >= 0)
        answer = sandbox_ask(connection,
                             json_pack("{ss sI}", "type", "stop", "grace_ms", (json_int_t)grace_ms),
                             NULL, &problem);
    if (answer == SANDBOX_DONE)
        registry_await_end(&entry);
    if (registry_refresh(&entry) && entry.alive)
        return request_status(answer, &problem);
    /* A run in the foreground has said so itself. */
    if (json_is_true(json_object_get(entry.state, "detached")) && registry_has_changes(&entry))
        say("its changes are kept; `yett diff %s` shows and `yett apply %s` applies them", id, id);
    return EXIT_SUCCESS;
}

static int run(const struct arguments *arguments)
{
    return request_for_each(arguments, stop_one);
}

const struct command command_stop = {
    .name = "stop",
    .summary = "End a sandbox",
    .usage = "[--grace DURATION] ID...",
    .details =
        "Sends SIGTERM to the sandbox's command, kills what is left once that has ended or the\n"
        "time is up, and returns when nothing of the sandbox runs any more.\n"
        "\n" REQUEST_STATUSES "\n"
        "Examples:\n"
        "  yett stop agent\n"
        "  yett stop --grace 0 agent\n",
    .flags = (const struct flag[]){{"grace", "DURATION", "How long the command has (default: 10s)"},
                                   {0}},
    .run = run,
};
