#include "cli/command.h"
#include "cli/watch/terminal.h"
#include "cli/watch/web.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

static int catch_signals(bool resizes)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaddset(&set, endings[i]);
    if (resizes)
        sigaddset(&set, SIGWINCH);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

static int run(const struct arguments *arguments)
{
    const struct command *command = arguments->command;
    const char *address = argument(arguments, "listen");
    bool web = argument(arguments, "web");
    struct endpoint at;
    if (arguments->word_count > 1)
        return usage_error(command, "name one sandbox, or none for all");
    if (address && !web)
        return usage_error(command, "--listen needs --web");
    if (!endpoint_parse(slice_of(address ? address : "127.0.0.1:0"), &at) ||
        !address_is_loopback(&at.address))
        return usage_error(command, "--listen takes a loopback address and a port, such as "
                                    "127.0.0.1:8080; from another machine, use ssh -L");
    if (!web && (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) ||
                 slice_equal(slice_of(getenv("TERM")), SLICE("dumb"))))
        return usage_error(command, "this needs a terminal; use --web, or `yett log --follow`");

    struct problem problem;
    CLEANUP(watched_close) struct watched watched;
    if (!watched_open(&watched, arguments->words[0], &problem)) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    AUTO_CLOSE int signals = catch_signals(!web);
    if (signals < 0)
        problem_errno(&problem, "cannot catch signals");
    else if (web ? watch_on_web(&watched, &at, signals, &problem)
                 : watch_on_terminal(&watched, signals, &problem))
        return EXIT_SUCCESS;
    say("%s", problem.text);
    return EXIT_OWN_FAILURE;
}

const struct command command_watch = {
    .name = "watch",
    .summary = "Watch sandboxes live, and answer their questions",
    .usage = "[ID] [--web [--listen ADDRESS:PORT]]",
    .details = "Shows events as they happen, totals, and the requests that wait for an answer.\n"
               "With no ID it follows all of your sandboxes, those that start later too.\n"
               "\n"
               "Keys: y allows once, r for the run, a always, and n refuses. j and k choose\n"
               "another question, and q quits.\n"
               "\n"
               "Examples:\n"
               "  yett watch\n"
               "  yett watch build-7 --web\n",
    .flags =
        (const struct flag[]){
            {"web", NULL, "Serve a live page, and print its secret address"},
            {"listen", "ADDRESS:PORT", "Where on loopback (default: a free port of 127.0.0.1)"},
            {0},
        },
    .run = run,
};
