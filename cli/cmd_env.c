#include "base/file.h"
#include "ca/truststore/trust.h"
#include "cli/command.h"
#include "gateway/confine.h"
#include "gateway/keeper/loaded_config.h"
#include "policy/spec/inject.h"

/* Without quotes, since `docker run --env-file` would keep them. */
static void add_variable(void *lines, const char *name, const char *value)
{
    buf_printf(lines, "%s=%s\n", name, value);
}

static bool write_own_url(const struct listen_spec *listener, struct buf *url,
                          struct problem *problem)
{
    struct endpoint at = listener->endpoint;
    if (at.port == 0)
        return problem_set(problem, "the proxy listener's port is 0; name it with --proxy URL");
    char text[ADDRESS_TEXT_BYTES];
    if (address_is_unspecified(&at.address)) {
        at.address = address_from_v4(0x7f000001);
        say("the proxy listens on every address, so loopback is named; --proxy URL names another");
    }
    buf_printf(url, "%s://%s", listener->cert ? "https" : "http", endpoint_format(&at, text));
    return true;
}

static bool add_proxy(const struct policy *policy, const char *given, struct buf *lines,
                      struct problem *problem)
{
    const struct listen_specs *listeners = &policy->gateway.listen.proxy;
    AUTO_BUF struct buf url = {0};
    if (given)
        buf_add_text(&url, given);
    else if (!listeners->count)
        return true;
    else if (!write_own_url(&listeners->items[0], &url, problem))
        return false;

    /* Clients disagree on the letter case. Node reads these only when it is told to. */
    static const char *const names[] = {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        add_variable(lines, names[i], buf_text(&url));
    add_variable(lines, "NO_PROXY", "localhost,127.0.0.1,::1");
    add_variable(lines, "no_proxy", "localhost,127.0.0.1,::1");
    add_variable(lines, "NODE_USE_ENV_PROXY", "1");
    return true;
}

/* Absolute, and for free(); NULL on failure. */
static char *make_trust_directory(const struct gateway_spec *gateway, const char *given,
                                  struct problem *problem)
{
    AUTO_FREE char *state = given ? NULL : loaded_config_state_directory(gateway, problem);
    if (!given && !state)
        return NULL;
    AUTO_FREE char *path = given ? must_have(strdup(given)) : path_join(state, "trust");
    if (!directory_make(path, 0755, problem))
        return NULL;
    char *absolute = realpath(path, NULL);
    if (!absolute)
        problem_errno(problem, "cannot find %s", path);
    return absolute;
}

static bool add_trust(const struct policy *policy, const struct arguments *arguments,
                      struct buf *lines, struct problem *problem)
{
    AUTO_BUF struct buf own = {0}, roots = {0};
    if (!loaded_config_read_public_trust(&policy->gateway, &own, problem) ||
        !trust_read_system(&roots, problem))
        return false;
    AUTO_FREE char *directory =
        make_trust_directory(&policy->gateway, argument(arguments, "dir"), problem);
    if (!directory || !trust_write(directory, buf_slice(&roots), buf_slice(&own), problem))
        return false;
    const char *mount = argument(arguments, "mount");
    trust_each_variable(mount ? mount : directory, add_variable, lines);
    return true;
}

static bool add_all(const struct arguments *arguments, struct buf *lines, struct problem *problem)
{
    AUTO_POLICY const struct policy *policy = policy_load(argument(arguments, "policy"), problem);
    if (!policy)
        return false;
    const char *name = argument(arguments, "as");
    const struct ruleset *ruleset = policy_ruleset(policy, slice_of(name));
    if (!ruleset)
        return problem_set(problem, "there is no policy \"%s\"; name one of `policies:`", name);
    if (!add_proxy(policy, argument(arguments, "proxy"), lines, problem) ||
        !add_trust(policy, arguments, lines, problem))
        return false;
    ruleset_placeholders(ruleset, add_variable, lines);
    return !lines->failed || problem_set(problem, "out of memory");
}

static int run(const struct arguments *arguments)
{
    const struct command *command = arguments->command;
    if (!argument(arguments, "policy") || arguments->word_count)
        return usage_error(command, "name the policy with --policy FILE");
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (strpbrk(arguments->flags[i].value, "\r\n"))
            return usage_error(command, "--%s holds a line break", arguments->flags[i].flag->name);
    const char *mount = argument(arguments, "mount"), *proxy = argument(arguments, "proxy");
    if (mount && mount[0] != '/')
        return usage_error(command, "--mount takes an absolute path, such as /etc/yett");
    if (proxy && !slice_starts_nocase(slice_of(proxy), SLICE("http://")) &&
        !slice_starts_nocase(slice_of(proxy), SLICE("https://")))
        return usage_error(command, "--proxy takes a URL, such as http://gateway:3128");

    struct problem problem;
    AUTO_BUF struct buf lines = {0};
    if (!confine_memory(&problem) || !add_all(arguments, &lines, &problem)) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    fputs(buf_text(&lines), stdout);
    return 0;
}

const struct command command_env = {
    .name = "env",
    .summary = "Print the variables that a container needs to use a gateway",
    .usage = "--policy FILE [--dir DIR] [--mount PATH] [--proxy URL] [--as POLICY]",
    .details =
        "Writes the trust files, and prints NAME=VALUE lines: the proxy, the variables that name\n"
        "those files, and the placeholders of the policy's secrets. It reads no secret, and makes\n"
        "the gateway's CA if there is none yet.\n"
        "\n"
        "Examples:\n"
        "  yett env --policy gateway.yaml --dir trust --mount /etc/yett > agent.env\n"
        "  podman run --network host --env-file agent.env -v ./trust:/etc/yett:ro agent\n",
    .flags =
        (const struct flag[]){
            {"policy", "FILE", "The gateway's policy", 'p'},
            {"dir", "DIR",
             "Where to write the trust files (default: trust in the state directory)"},
            {"mount", "PATH", "Where the container sees that folder (default: the same path)"},
            {"proxy", "URL", "How the container reaches the proxy (default: its listener)"},
            {"as", "POLICY", "Give the placeholders of this one of `policies:`"},
            {NULL},
        },
    .run = run,
};
