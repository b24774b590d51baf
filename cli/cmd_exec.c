#include "cli/command.h"
#include "cli/recent_refusals.h"
#include "guest/host/relay.h"
#include "sandbox/control/client.h"
#include "sandbox/status.h"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const int passed_signals[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1,
                                     SIGUSR2, SIGALRM, SIGWINCH, SIGCONT};

struct session {
    struct loop *loop;
    struct guest_relay *relay;
    int signals;
    bool started;
    int status;
};

static void on_started(void *owner, UNUSED uint32_t pid)
{
    ((struct session *)owner)->started = true;
}

static void on_end(void *owner, const struct guest_result *result)
{
    struct session *session = owner;
    session->status = guest_exit_status(result);
    if (result->timed_out) {
        say("the sandbox timed out");
        session->status = STATUS_TIMEOUT;
    } else if (result->error) {
        say("%s", result->message);
    }
    loop_stop(session->loop);
}

static void on_signal(void *owner, UNUSED short ready)
{
    struct session *session = owner;
    struct signalfd_siginfo info;
    if (read(session->signals, &info, sizeof info) != sizeof info)
        return;
    int number = (int)info.ssi_signo;
    bool has_process = guest_relay_signal(session->relay, number) && session->started;
    if (!has_process && number != SIGWINCH && number != SIGCONT) {
        session->status = GUEST_STATUS_SIGNAL_BASE + number;
        loop_stop(session->loop);
    }
}

static int take_signals(sigset_t *caller_mask)
{
    sigset_t set;
    sigemptyset(&set);
    /* One that the caller ignores, as nohup does, is not for the command either. */
    for (size_t i = 0; i < COUNT_OF(passed_signals); i++) {
        struct sigaction action;
        if (sigaction(passed_signals[i], NULL, &action) != 0 || action.sa_handler != SIG_IGN)
            sigaddset(&set, passed_signals[i]);
    }
    sigprocmask(SIG_BLOCK, &set, caller_mask);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* Whoever reads the output then sees its end when the relay closes its own copy. */
static void give_up_input_and_output(void)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
}

static int execute(int connection, struct guest_request spawn)
{
    static const struct guest_relay_events events = {.on_started = on_started, .on_end = on_end};
    sigset_t caller_mask;
    AUTO_CLOSE int signals = take_signals(&caller_mask);
    spawn.blocked_signals = guest_signal_bits(&caller_mask);
    struct session session = {must_have(loop_new()), .signals = signals,
                              .status = EXIT_OWN_FAILURE};
    struct guest *guest =
        guest_open(session.loop, connection, connection, SANDBOX_ANSWER_MS, NULL, NULL);
    struct watch watch;
    struct problem problem;
    watch_init(&watch, session.loop, signals, on_signal, &session);
    if (signals < 0 || !watch_want(&watch, EV_READ))
        problem_errno(&problem, "cannot watch for signals");
    else
        session.relay =
            guest_relay_start(guest, spawn, (int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO},
                              &events, &session, &problem);
    if (session.relay) {
        give_up_input_and_output();
        loop_run(session.loop);
    } else {
        say("%s", problem.text);
    }
    watch_want(&watch, 0);
    guest_relay_free(session.relay);
    guest_close(guest);
    loop_free(session.loop);
    return session.status;
}

/* A name alone takes the caller's value, if it has one. */
static void add_variable(struct buf *list, const char *given)
{
    const char *value = getenv(given);
    if (strchr(given, '=')) {
        guest_list_add(list, given);
    } else if (value) {
        buf_printf(list, "%s=", given);
        guest_list_add(list, value);
    }
}

static int run(const struct arguments *arguments)
{
    char **words = arguments->words + LESSER(arguments->word_count, 1);
    if (*words && strcmp(*words, "--") == 0)
        words++;
    else if (*words && **words == '-')
        return usage_error(arguments->command, "put %s before the sandbox's id", *words);
    if (!*words)
        return usage_error(arguments->command, "name a sandbox and a command");

    AUTO_BUF struct buf command = {0};
    AUTO_BUF struct buf variables = {.sensitive = true};
    for (; *words; words++)
        guest_list_add(&command, *words);
    if (isatty(STDOUT_FILENO))
        add_variable(&variables, "TERM");
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *given = &arguments->flags[i];
        if (strcmp(given->flag->name, "env") != 0)
            continue;
        if (!given->value[0] || given->value[0] == '=')
            return usage_error(arguments->command, "--env needs NAME or NAME=VALUE");
        add_variable(&variables, given->value);
    }
    must_have(command.failed || variables.failed ? NULL : &command);

    struct problem problem;
    int connection = sandbox_open_guest(arguments->words[0], &problem);
    if (connection < 0) {
        say("%s", problem.text);
        return EXIT_OWN_FAILURE;
    }
    CLEANUP(recent_refusals_free) struct recent_refusals recent;
    recent_refusals_start(&recent, arguments->words[0]);
    int status =
        execute(connection, (struct guest_request){.user = argument(arguments, "user"),
                                                   .directory = argument(arguments, "workdir"),
                                                   .environment = buf_slice(&variables),
                                                   .arguments = buf_slice(&command)});
    if (status != EXIT_SUCCESS)
        recent_refusals_print(&recent);
    return status;
}

const struct command command_exec = {
    .name = "exec",
    .summary = "Run another command in a running sandbox",
    .usage = "[OPTIONS] ID -- COMMAND [ARGUMENTS]",
    .details = "The command is confined as the sandbox's first one is, and has the same variables\n"
               "and working directory. It gets a terminal if yett's input and outputs are one.\n"
               "Signals are passed on, and what it leaves in the background goes on.\n"
               "If it fails on a terminal, yett lists what the sandbox was refused meanwhile.\n"
               "\n"
               "Exits with the command's status, or as `yett run` does: 125 if there is no such\n"
               "sandbox, 126 if the command cannot run, and 127 if it is not found.\n"
               "\n"
               "Examples:\n"
               "  yett run --detach --id box\n"
               "  yett exec box -- bash\n"
               "  yett exec --workdir /tmp --env DEBUG=1 box -- ls -l\n",
    .flags =
        (const struct flag[]){
            {"user", "USER[:GROUP]", "Run as this user, by name or number", 'u'},
            {"env", "NAME[=VALUE]", "Set a variable, or pass on your own", 'e', true},
            {"workdir", "DIR", "Start in this directory", 'w'},
            {0},
        },
    .wraps_command = true,
    .run = run,
};
