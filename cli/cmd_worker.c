#include "cli/command.h"
#include "gateway/worker/process.h"

static int run(UNUSED const struct arguments *arguments)
{
    return worker_process_run();
}

const struct command command_worker = {
    .name = "worker",
    .usage = "",
    .details = "The gateway's confined process. `yett serve` and `yett run` start it themselves.\n",
    .run = run,
};
