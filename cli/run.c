#include "cli/run.h"

#include "cli/image_pull.h"
#include "cli/remote_gateway.h"
#include "gateway/keeper/keeper.h"
#include "policy/policy.h"
#include "sandbox/supervisor/launch.h"
#include "sandbox/toolchains.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KEEPER_EXIT_MS = 5000 };

struct gateway_choice {
    const char *socket_path; /* NULL for a gateway of the run's own. */
    struct keeper_run own;
    bool is_remote;
    pid_t keeper;
    struct problem last_problem; /* Of starting it again, so that it is said once. */
};

static int connect_gateway(void *owner, struct problem *problem)
{
    struct gateway_choice *choice = owner;
    return choice->socket_path ? keeper_connect(choice->socket_path, problem)
                               : keeper_fork(&choice->own, &choice->keeper, problem);
}

/* It has done its work by now. Waiting means that no process outlives `yett run`. */
static void reap(pid_t keeper)
{
    AUTO_CLOSE int process = pidfd_open(keeper, 0);
    if (process >= 0)
        poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, KEEPER_EXIT_MS);
    waitpid(keeper, NULL, WNOHANG);
}

/* A new keeper reads the policy's file again, as a reload does: the first one's copy may be older
 * than a reload that has since taken something away. */
static int reconnect_gateway(void *owner, const char *audit_path)
{
    struct gateway_choice *choice = owner;
    struct problem problem;
    if (choice->socket_path)
        return keeper_connect(choice->socket_path, &problem);
    if (choice->keeper > 0) {
        kill(choice->keeper, SIGKILL);
        waitpid(choice->keeper, NULL, 0);
        choice->keeper = 0;
    }
    struct keeper_run run = choice->own;
    run.audit = audit_path ? audit_path : run.audit;
    AUTO_POLICY const struct policy *current = NULL;
    if (!choice->is_remote && run.source->path) {
        if (policy_source_reread(run.source, &problem))
            run.policy = current = policy_compile(run.source, &problem);
        if (!current) {
            if (strcmp(problem.text, choice->last_problem.text) != 0)
                say("the gateway cannot start again: %s", problem.text);
            choice->last_problem = problem;
            return -1;
        }
    }
    return keeper_fork(&run, &choice->keeper, &problem);
}

static bool refuse_flags(const struct arguments *arguments, const char *const *names,
                         const char *why, struct problem *problem)
{
    for (; *names; names++)
        if (argument(arguments, *names))
            return problem_set(problem, "--%s %s", *names, why);
    return true;
}

static bool check_gateway_flags(const struct arguments *arguments, struct problem *problem)
{
    const char *gateway = argument(arguments, "gateway");
    if (!gateway)
        return refuse_flags(arguments, NAMES("as", "gateway-ca"), "needs --gateway", problem);
    if (!refuse_flags(arguments, NAMES("allow", "deny", "secret", "learn"),
                      "does not go with --gateway, whose own policy applies", problem))
        return false;
    if (remote_gateway_named(gateway))
        return refuse_flags(arguments, NAMES("as", "ask"),
                            "does not go with a URL, where the token names the policy", problem);
    return refuse_flags(arguments, NAMES("audit", "verbose", "gateway-ca"),
                        "does not go with a control socket, whose gateway keeps the record",
                        problem);
}

const struct policy *run_compile_policy(const struct arguments *arguments,
                                        struct policy_source *source, struct problem *problem)
{
    const char *path = argument(arguments, "policy");
    if (path && !policy_source_read(source, path, problem))
        return NULL;
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *given = &arguments->flags[i];
        if (strcmp(given->flag->name, "allow") == 0)
            policy_source_add(source, SOURCE_ALLOW, given->value);
        else if (strcmp(given->flag->name, "deny") == 0)
            policy_source_add(source, SOURCE_DENY, given->value);
        else if (strcmp(given->flag->name, "secret") == 0)
            policy_source_add(source, SOURCE_SECRET, given->value);
    }
    source->learn = argument(arguments, "learn") != NULL;
    return policy_compile(source, problem);
}

static bool add_flags(const struct arguments *arguments, struct reader *reader,
                      struct sandbox_spec *spec)
{
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct flag *flag = arguments->flags[i].flag;
        /* A copy, because the spec borrows it and the sandbox's init wipes the arguments. */
        struct slice value =
            arena_printf(reader->arena, "%s", flag->value ? arguments->flags[i].value : "true");
        if (sandbox_spec_has_flag(flag->name) &&
            !sandbox_spec_add_flag(reader, flag->name, must_have((void *)value.at), spec))
            return false;
    }
    return true;
}

/* The run's own gateway then only passes connections on. */
static bool use_remote(const struct arguments *arguments, struct remote_gateway *remote,
                       struct keeper_run *own, struct reader *reader, struct sandbox_spec *spec)
{
    if (!remote_gateway_open(remote, argument(arguments, "gateway"),
                             argument(arguments, "gateway-ca"), own->policy, reader->problem))
        return false;
    own->source = &remote->source;
    own->policy = remote->policy;
    own->also_trusted = remote->trusted;
    json_t *all = remote->placeholders;
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at)) {
        const char *value = json_string_value(json_object_iter_value(at));
        struct slice setting =
            arena_printf(reader->arena, "%s=%s", json_object_iter_key(at), value ? value : "");
        if (!sandbox_spec_add_flag(reader, "env", must_have((void *)setting.at), spec))
            return false;
    }
    return true;
}

static void warn(const struct arguments *arguments, const struct policy *policy)
{
    for (struct slice lines = policy->warnings; lines.len && !argument(arguments, "quiet");) {
        struct slice line = slice_take_item(&lines, '\n');
        say("%.*s", SLICE_ARG(line));
    }
    if (argument(arguments, "gateway") && argument(arguments, "policy") &&
        (policy->top->allow_count || policy->top->deny_count))
        say("the gateway's own rules apply to this run, and not those in %s",
            argument(arguments, "policy"));
    if (policy->learn)
        say("LEARNING: every public host is allowed for this run; `yett learn` then drafts a "
            "policy");
}

static int launch(const struct arguments *arguments, const struct policy *policy,
                  const struct sandbox_spec *spec, struct gateway_choice *gateway)
{
    char random_id[sizeof "run-0123456789ab"];
    uint64_t tag;
    random_fill(&tag, sizeof tag);
    snprintf(random_id, sizeof random_id, "run-%012llx", (unsigned long long)(tag >> 16));
    const char *as = argument(arguments, "as");
    gateway->own.id = spec->id ? spec->id : random_id;
    int status = launch_sandbox(&(struct launch){
        .spec = spec,
        .id = gateway->own.id,
        .command = arguments->words,
        .detached = argument(arguments, "detach") != NULL,
        .policy_name = as ? as : "",
        .policy_path = argument(arguments, "gateway") ? NULL : gateway->own.source->path,
        .private_files = policy->private_files,
        .private_file_count = policy->private_file_count,
        .connect = connect_gateway,
        .reconnect = reconnect_gateway,
        .owner = gateway,
    });
    gateway->own.id = NULL;
    if (gateway->keeper > 0)
        reap(gateway->keeper);
    return status;
}

static int run_under(const struct arguments *arguments, struct policy_source *source,
                     const struct policy *policy, struct run_hooks hooks)
{
    const char *named = argument(arguments, "gateway");
    bool is_remote = named && remote_gateway_named(named);
    struct gateway_choice gateway = {
        .socket_path = is_remote ? NULL : named,
        .is_remote = is_remote,
        .own = {.source = source,
                .policy = policy,
                .audit = argument(arguments, "audit"),
                .verbose = argument(arguments, "verbose"),
                .quiet = argument(arguments, "quiet")},
    };
    struct problem problem;
    AUTO_ARENA struct arena arena = {0};
    AUTO_FREE char *directory = getcwd(NULL, 0);
    CLEANUP(reader_release)
    struct reader reader = {&arena, &problem, directory ? directory : "/nonexistent",
                            getenv("HOME")};
    CLEANUP(remote_gateway_free) struct remote_gateway remote = {0};
    struct sandbox_spec spec = policy->sandbox ? *policy->sandbox : (struct sandbox_spec){0};
    if (!add_flags(arguments, &reader, &spec) ||
        (hooks.prepare && !hooks.prepare(hooks.owner, &reader, &spec)) ||
        (!spec.image && !toolchains_add(&reader, &spec)) ||
        (is_remote && !use_remote(arguments, &remote, &gateway.own, &reader, &spec))) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    if (spec.ask && policy->learn)
        return usage_error(arguments->command, "--learn lets through what --ask (or `sandbox.ask`) "
                                               "would hold; keep one");
    if (!arguments->word_count && !argument(arguments, "detach") && !spec.image)
        return usage_error(arguments->command, "name a command to run, after --");
    AUTO_FREE char *image_name = spec.image ? image_name_of_id(spec.image) : NULL;
    spec.image = image_name ? image_name : spec.image;
    if (spec.image &&
        !image_ensure_pulled(spec.image, policy, argument(arguments, "quiet") != NULL, &problem)) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    warn(arguments, policy);
    return launch(arguments, policy, &spec, &gateway);
}

int run_sandbox(const struct arguments *arguments, struct policy_source *source,
                struct run_hooks hooks)
{
    struct problem problem;
    if (argument(arguments, "detach") && argument(arguments, "verbose"))
        return usage_error(arguments->command,
                           "--verbose has no terminal with --detach; use `yett log` instead");
    if (!check_gateway_flags(arguments, &problem))
        return usage_error(arguments->command, "%s", problem.text);

    AUTO_POLICY const struct policy *policy = run_compile_policy(arguments, source, &problem);
    if (policy && hooks.extend) {
        hooks.extend(hooks.owner, policy, source);
        policy_release(policy);
        policy = policy_compile(source, &problem);
    }
    if (!policy) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    return run_under(arguments, source, policy, hooks);
}
