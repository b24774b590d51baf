#include "cli/command.h"
#include "gateway/confine.h"
#include "gateway/keeper/keeper.h"
#include "policy/policy.h"

#include <sys/stat.h>
#include <unistd.h>

static bool has_way_in(const struct gateway_spec *gateway)
{
    return gateway->listen.proxy.count || gateway->listen.transparent.count ||
           gateway->listen.dns.count || gateway->listen.control.path;
}

/* A closed standard output has become /dev/null by now. */
static bool output_is_discarded(void)
{
    struct stat output, nothing;
    return fstat(STDOUT_FILENO, &output) == 0 && stat("/dev/null", &nothing) == 0 &&
           S_ISCHR(output.st_mode) && output.st_rdev == nothing.st_rdev;
}

static int run(const struct arguments *arguments)
{
    const char *path = argument(arguments, "policy");
    if (!path || arguments->word_count)
        return usage_error(arguments->command, "name the policy with --policy FILE");

    struct problem problem;
    if (!confine_memory(&problem)) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    const struct policy *policy =
        policy_source_read(&source, path, &problem) ? policy_compile(&source, &problem) : NULL;
    if (!policy) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    if (!has_way_in(&policy->gateway)) {
        say("%s names no listener; add `gateway: {listen: {proxy: \"127.0.0.1:3128\"}}`", path);
        policy_release(policy);
        return EXIT_BAD_INPUT;
    }
    fprintf(stderr, "%.*s", SLICE_ARG(policy->warnings));
    if (!policy->gateway.audit.path && output_is_discarded())
        say("warning: standard output leads nowhere, so no event is kept; set `gateway.audit`");
    return keeper_serve(&source, policy);
}

const struct command command_serve = {
    .name = "serve",
    .summary = "Run a sidecar or central gateway",
    .usage = "--policy FILE",
    .details =
        "Serves the listeners under `gateway.listen`, in the foreground. Events go to\n"
        "`gateway.audit`, or else to standard output.\n"
        "\n"
        "SIGHUP reloads the policy, its secrets and the CA, and reopens the audit file; if any of\n"
        "that fails, the old policy stays. SIGTERM or SIGINT finishes the open requests and "
        "exits;\n"
        "a second one cuts them.\n"
        "\n"
        "Exits 0 after a drain, 2 if the policy or something that it names is unusable, and 125\n"
        "if the gateway itself failed.\n"
        "\n"
        "Examples:\n"
        "  yett serve --policy gateway.yaml\n"
        "  yett serve --policy gateway.yaml > audit.jsonl\n",
    .flags = (const struct flag[]){{"policy", "FILE", "The policy to serve", 'p'}, {0}},
    .run = run,
};
