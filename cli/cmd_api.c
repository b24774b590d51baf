#include "api/process/service.h"
#include "base/problem.h"
#include "cli/image_pull.h"
#include "cli/run.h"
#include "policy/spec/api.h"

static const struct flag flags[] = {
    {"policy", "FILE", "The policy, with `api:` and `templates:`", 'p'},
    {"listen", "ADDRESS:PORT", "In place of `api.listen` (default: 127.0.0.1:3000)"},
    {"allow", "RULE", "Allow a URL, a host or a preset", .repeats = true},
    {"deny", "RULE", "Deny it, whatever allows it", .repeats = true},
    {"secret", "VAR@RULE", "Allow RULE, and use $VAR there; sandboxes get a placeholder",
     .repeats = true},
    {0},
};

static bool pull_images(const struct policy *policy, struct problem *problem)
{
    for (size_t i = 0; i < policy->api->template_count; i++) {
        const struct template_spec *template = &policy->api->templates[i];
        const char *image = template->sandbox.image;
        if (image && !image_ensure_pulled(image, policy, false, problem))
            return problem_prefix(problem, "the template %s", template->name);
    }
    return true;
}

static int run(const struct arguments *arguments)
{
    const char *listen = argument(arguments, "listen");
    struct endpoint endpoint;
    if (arguments->word_count)
        return usage_error(arguments->command, "name the policy with --policy FILE");
    if (listen && !endpoint_parse(slice_of(listen), &endpoint))
        return usage_error(arguments->command,
                           "--listen takes ADDRESS:PORT, such as 127.0.0.1:3000");

    struct problem problem;
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    const struct policy *policy = run_compile_policy(arguments, &source, &problem);
    if (!policy || !pull_images(policy, &problem)) {
        say("%s", problem.text);
        policy_release(policy);
        return EXIT_BAD_INPUT;
    }
    fprintf(stderr, "%.*s", SLICE_ARG(policy->warnings));
    return api_service_run(&source, policy, listen ? endpoint : policy->api->listen.endpoint);
}

const struct command command_api = {
    .name = "api",
    .summary = "Serve sandboxes to programs, through the E2B SDK",
    .usage = "[OPTIONS]",
    .details =
        "Runs the sandbox service in the foreground, and prints the variables that the SDK needs.\n"
        "With no policy it listens on loopback, makes a key, and gives sandboxes this host's\n"
        "programs and no network.\n"
        "\n"
        "Sandboxes outlive the service, until their timeouts. SIGHUP reloads the rules and\n"
        "secrets; a change to `api:` or `templates:` needs a restart.\n"
        "\n"
        "With `api.fleet` it is one of several nodes. SIGTERM then drains it first, and SIGINT\n"
        "does not.\n"
        "\n"
        "Exits 0 on SIGTERM or SIGINT, 2 if the policy or something that it names is unusable,\n"
        "and 125 if the service itself failed.\n"
        "\n"
        "Examples:\n"
        "  yett api\n"
        "  yett api --allow pypi --secret OPENAI_API_KEY@api.openai.com\n"
        "  yett api --policy service.yaml\n",
    .flags = flags,
    .run = run,
};
