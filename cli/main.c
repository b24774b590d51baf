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

static void print_help(FILE *to)
{
    fputs("Usage: yett COMMAND [OPTIONS]\n\n"
          "yett lets untrusted code reach only the URLs that a policy allows, call APIs with\n"
          "keys that it never holds, and leave a full record.\n\n"
          "Commands:\n",
          to);
    for (size_t i = 0; commands[i]; i++)
        if (commands[i]->summary)
            fprintf(to, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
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
    for (size_t i = 0; commands[i]; i++) {
        if (strcmp(commands[i]->name, name) != 0)
            continue;
        CLEANUP(arguments_free) struct arguments arguments;
        int status = arguments_parse(commands[i], argv, &arguments);
        return status >= 0 ? status : commands[i]->run(&arguments);
    }
    say("there is no command \"%s\"; `yett --help` lists them", name);
    return EXIT_BAD_INPUT;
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
    /* Or a socket or a key file could become "standard error". */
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
