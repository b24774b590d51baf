#include "cli/sandbox_request.h"

static int resume_one(UNUSED const struct arguments *arguments, const char *id)
{
    return request_of_sandbox(id, json_pack("{ss}", "type", "resume"));
}

static int run(const struct arguments *arguments)
{
    return request_for_each(arguments, resume_one);
}

const struct command command_resume = {
    .name = "resume",
    .summary = "Let a paused sandbox go on",
    .usage = "ID...",
    .details = "It does nothing to a sandbox that is not paused.\n"
               "\n" REQUEST_STATUSES "\n"
               "Examples:\n"
               "  yett resume agent\n",
    .run = run,
};
