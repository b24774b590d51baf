#include "base/problem.h"
#include "cli/command.h"
#include "version.h"

#include <fcntl.h>

#define COMMAND(name) extern const struct command command_##name;
#include "commands.inc"
#undef COMMAND

static const struct command *const commands[] = {
#define COMMAND(name) &command_##name,
#include "commands.inc"
#undef COMMAND
    NULL};

enum { GROUP_MOST_COMMANDS = 16 };

static const struct group {
    const char *title;
    const char *names[GROUP_MOST_COMMANDS + 1]; /* Ends with NULL. */
} groups[] = {
    {"Start a sandbox", {"run", "agent", "api"}},
    {"Work with a running sandbox",
     {"ps", "watch", "attach", "exec", "cp", "allow", "deny", "publish", "pause", "resume",
      "stop"}},
    {"Keep or drop its changes", {"diff", "apply", "rm", "snapshot"}},
    {"Read the record", {"log", "report"}},
    {"Write a policy", {"check", "explain", "presets", "learn", "reload"}},
    {"Run a gateway for a fleet", {"serve", "token", "env", "ca"}},
    {"Prepare this host", {"doctor", "image"}},
};

static const struct command *find_command(const char *name)
{
    const struct command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    return *command;
}

static bool is_in_a_group(const struct command *command)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const char *const *name = groups[i].names; *name; name++)
            if (strcmp(*name, command->name) == 0)
                return true;
    return false;
}

static void print_summary(FILE *to, const struct command *command)
{
    INVARIANT(command && command->summary);
    fprintf(to, "  %-9s %s\n", command->name, command->summary);
}

static void print_commands(FILE *to)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        fprintf(to, "\n%s:\n", groups[i].title);
        for (const char *const *name = groups[i].names; *name; name++)
            print_summary(to, find_command(*name));
    }
    /* A command that `groups` lacks is still listed, under a title that a test refuses. */
    const char *title = "\nOther commands:\n";
    for (size_t i = 0; commands[i]; i++) {
        if (!commands[i]->summary || is_in_a_group(commands[i]))
            continue;
        fputs(title, to);
        title = "";
        print_summary(to, commands[i]);
    }
}

static void print_help(FILE *to)
{
    fputs("Usage: yett COMMAND [OPTIONS]\n\n"
          "yett lets untrusted code reach only the URLs that a policy allows, call APIs with\n"
          "keys that it never holds, and leave a full record.\n",
          to);
    print_commands(to);
    fputs("\nOptions:\n"
          "  -h, --help              Show this help; `yett COMMAND --help` shows a command's\n"
          "  --version               Show the version\n\n"
          "Examples:\n"
          "  yett agent claude\n"
          "  yett run --allow pypi --secret OPENAI_API_KEY@api.openai.com -- python3 agent.py\n"
          "  yett log\n"
          "  yett serve --policy policy.yaml\n",
          to);
}

static int run_command(const char *name, char **argv)
{
    const struct command *command = find_command(name);
    if (!command) {
        say("there is no command \"%s\"; `yett --help` lists them", name);
        return EXIT_BAD_INPUT;
    }
    CLEANUP(arguments_free) struct arguments arguments;
    int status = arguments_parse(command, argv, &arguments);
    return status >= 0 ? status : command->run(&arguments);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_BAD_INPUT;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("yett " YETT_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--help") != 0 && strcmp(argv[1], "-h") != 0 &&
        strcmp(argv[1], "help") != 0)
        return run_command(argv[1], argv + 2);
    if (argc > 2)
        return run_command(argv[2], (char *[]){"--help", NULL});
    print_help(stdout);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    /* If one of these stayed closed, a socket or a key file could take its number. */
    for (int fd = 0; fd <= 2; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_OWN_FAILURE;
    int status = dispatch(argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        say("cannot write to standard output");
        return EXIT_OWN_FAILURE;
    }
    return status;
}
