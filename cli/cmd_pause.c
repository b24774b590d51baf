#include "cli/sandbox_request.h"

static int pause_one(UNUSED const struct arguments *arguments, const char *id)
{
    return request_of_sandbox(id, json_pack("{ss}", "type", "pause"));
}

static int run(const struct arguments *arguments)
{
    return request_for_each(arguments, pause_one);
}

const struct command command_pause = {
    .name = "pause",
    .summary = "Stop every process of a sandbox until it is resumed",
    .usage = "ID...",
    .details = "The processes keep their memory, and the clock of --timeout goes on. yett uses the "
               "cgroup\n"
               "freezer. Where there is none it uses SIGSTOP, which a process can notice and can "
               "undo with\n"
               "a timer that it has set.\n"
               "\n" REQUEST_STATUSES "\n"
               "Examples:\n"
               "  yett pause agent\n",
    .run = run,
};
