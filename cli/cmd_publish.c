#include "cli/sandbox_request.h"
#include "policy/spec/sandbox.h"

static int run(const struct arguments *arguments)
{
    if (arguments->word_count != 2)
        return usage_error(arguments->command, "name a sandbox and one port");
    struct problem problem;
    AUTO_ARENA struct arena arena = {0};
    CLEANUP(reader_release) struct reader reader = {&arena, &problem, "/"};
    struct sandbox_spec spec = {0};
    if (!sandbox_spec_add_flag(&reader, "publish", arguments->words[1], &spec))
        return request_status(SANDBOX_REFUSED, &problem);
    return request_of_sandbox(arguments->words[0],
                              json_pack("{ss si si}", "type", "publish", "host", spec.ports->host,
                                        "inside", spec.ports->inside));
}

const struct command command_publish = {
    .name = "publish",
    .summary = "Expose a port of a running sandbox on the host's loopback",
    .usage = "ID [HOST:]PORT",
    .details =
        "HOST is the port on the host, if that differs. It stays open until the sandbox ends.\n"
        "\n" REQUEST_STATUSES "\n"
        "Examples:\n"
        "  yett publish agent 3000\n"
        "  yett publish agent 8080:80\n",
    .run = run,
};
