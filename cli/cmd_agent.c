#include "base/encoding.h"
#include "base/user_directory.h"
#include "cli/agent/agent.h"
#include "cli/run.h"
#include "sandbox/plan.h"

#include <limits.h>
#include <openssl/sha.h>
#include <pwd.h>
#include <unistd.h>

#define HOMES_FOLDER "agent-homes/1"
#define SETUP_VARIABLE "YETT_AGENT_SETUP"

enum { WORDS_BEFORE_ARGUMENTS = 4, HOME_NAME_BYTES = 64, HOME_DIGEST_BYTES = 12 };

struct agent_run {
    struct agent agent;
    const struct arguments *given;
    char **words; /* The command. It has room for all, and is filled in by `prepare`. */
};

static bool holds(const char *folder, const char *path)
{
    char real[PATH_MAX];
    return path && realpath(path, real) && path_beneath(real, folder);
}

static bool check_workspace(const char *workspace, struct problem *problem)
{
    const struct passwd *user = getpwuid(getuid());
    if (strcmp(workspace, "/") != 0 && !holds(workspace, getenv("HOME")) &&
        !holds(workspace, user ? user->pw_dir : NULL))
        return true;
    return problem_set(problem,
                       "%s holds your whole home, keys and all, so it cannot be an agent's "
                       "workspace; change to a project's folder",
                       workspace);
}

/* One for each agent and project, so that neither reads what another has kept. */
static bool choose_home(const struct agent *agent, const char *workspace, struct sandbox_spec *spec)
{
    AUTO_FREE char *data = user_data_directory(agent->reader->problem);
    if (!data)
        return false;
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)workspace, strlen(workspace), digest);
    AUTO_BUF struct buf path = {0};
    buf_printf(&path, "%s/" HOMES_FOLDER "/%s/%.*s-", data, agent->name, HOME_NAME_BYTES,
               strrchr(workspace, '/') + 1);
    hex_encode(&path, (struct slice){(const char *)digest, HOME_DIGEST_BYTES});
    spec->home = must_have((void *)arena_copy(agent->reader->arena, buf_slice(&path)).at);
    return true;
}

/* The script runs in the sandbox, since the host must not write into a home that the sandbox could
 * have filled with links. A variable carries it, to keep the recorded command short. */
static bool write_command(struct agent_run *run, const char *program, struct sandbox_spec *spec)
{
    const struct agent_spec *definition = &run->agent.spec;
    struct reader *reader = run->agent.reader;
    char **word = run->words;
    if (definition->setup) {
        struct slice setting = arena_printf(
            reader->arena, SETUP_VARIABLE "=unset " SETUP_VARIABLE "\n%s\nexec \"$0\" \"$@\"",
            definition->setup);
        if (!sandbox_spec_add_flag(reader, "env", must_have((void *)setting.at), spec))
            return false;
        *word++ = "/bin/sh";
        *word++ = "-ec";
        *word++ = "eval \"$" SETUP_VARIABLE "\"";
    }
    *word++ = (char *)program;
    for (size_t i = 0; i < definition->argument_count; i++)
        *word++ = (char *)definition->arguments[i].at;
    for (size_t i = 1; i < run->given->word_count; i++)
        *word++ = run->given->words[i];
    return true;
}

static bool prepare(void *owner, struct reader *outer, struct sandbox_spec *spec)
{
    struct agent_run *run = owner;
    struct agent *agent = &run->agent;
    struct reader *reader = agent->reader;
    reader->problem = outer->problem;
    if (!spec->workspace &&
        !sandbox_spec_add_flag(reader, "workspace", spec->out ? "." : ".:rw", spec))
        return false;
    char workspace[PATH_MAX];
    if (!realpath(spec->workspace, workspace))
        return problem_errno(reader->problem, "--workspace %s", spec->workspace);
    if (!check_workspace(workspace, reader->problem) ||
        (!spec->home && !choose_home(agent, workspace, spec)) ||
        !agent_add_logins_to_spec(agent, spec) ||
        (agent->file && !sandbox_spec_add_flag(reader, "hide", agent->file, spec)))
        return false;
    /* An image rules it out because an agent's home is always written through. */
    if (spec->nested && !argument(run->given, "nested") &&
        (spec->profile == PROFILE_STRICT || spec->programs || spec->image)) {
        say("--nested is off under %s, so %s's own sandbox cannot start",
            spec->image ? "--image" : "--profile strict and --program", agent->name);
        spec->nested = false;
    }
    const char *program = agent_show_program(agent, spec);
    return program && write_command(run, program, spec);
}

static void extend(void *owner, const struct policy *own, struct policy_source *source)
{
    struct agent_run *run = owner;
    agent_add_to_source(&run->agent, argument(run->given, "gateway") ? NULL : own, source);
}

static int run(const struct arguments *arguments)
{
    if (!arguments->word_count)
        return usage_error(
            arguments->command,
            "name an agent: claude, codex, gemini, opencode, or a definition's file");
    struct problem problem;
    AUTO_ARENA struct arena arena = {0};
    AUTO_FREE char *directory = getcwd(NULL, 0);
    const char *home = getenv("HOME");
    CLEANUP(reader_release)
    struct reader reader = {&arena, &problem, directory ? directory : "/nonexistent",
                            home && home[0] == '/' ? home : NULL};
    struct agent_run run = {.agent.reader = &reader, .given = arguments};
    if (!agent_load(&run.agent, arguments->words[0])) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    size_t most = WORDS_BEFORE_ARGUMENTS + run.agent.spec.argument_count + arguments->word_count;
    struct arguments launch = *arguments;
    launch.words = run.words = must_have(ARENA_NEW(&arena, char *, most));
    AUTO_POLICY_SOURCE struct policy_source source = {0};
    int status = run_sandbox(&launch, &source, (struct run_hooks){extend, prepare, &run});
    buf_free(&run.agent.passed);
    return status;
}

const struct command command_agent = {
    .name = "agent",
    .summary = "Run a coding agent on this project, without giving it your key",
    .usage = "NAME [OPTIONS] [-- ARGUMENT...]",
    .details =
        "NAME is claude, codex, gemini or opencode, a definition in ~/.config/yett/agents, or a\n"
        "definition's file. The agent edits this folder, and has a home that persists for this\n"
        "project. It reaches its model, package registries, and GitHub for reading. It uses the "
        "key\n"
        "in your environment, or the login that it has on the host, and holds only a "
        "placeholder.\n\n"
        "The options are those of `yett run`, and add to the definition.\n\n"
        "Examples:\n"
        "  yett agent claude\n"
        "  yett agent codex --hide .env --allow docs.rs -- exec 'fix the tests'\n",
    .flags = run_flags,
    .wraps_command = true,
    .leading_words = 1,
    .run = run,
};
