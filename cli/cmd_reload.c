#include "base/dispatch.h"
#include "cli/command.h"
#include "gateway/keeper/keeper.h"

/* Reading the secrets afresh may wait for every backend in turn. */
enum { RELOAD_WAIT_MS = 5 * 60 * 1000, EXIT_NOT_APPLIED = 1 };

static void on_reloaded(void *status, struct message *answer)
{
    fprintf(stderr, "%.*s", SLICE_ARG(answer->bytes));
    *(int *)status = 0;
}

static void on_refused(void *status, struct message *answer)
{
    say("the old policy stays: %s", message_text(answer, "why"));
    *(int *)status = EXIT_BAD_INPUT;
}

static const struct message_row answers[] = {
    {"reloaded", ANY_PHASE, on_reloaded},
    {"refused", ANY_PHASE, on_refused, {{"why", MEMBER_TEXT}}},
    {0},
};

static int run(const struct arguments *arguments)
{
    const char *socket_path = argument(arguments, "gateway");
    if (arguments->word_count != (socket_path ? 0 : 1))
        return usage_error(arguments->command, "name one run by its id, or use --gateway SOCKET");

    struct problem problem;
    AUTO_CLOSE int control = socket_path ? keeper_connect(socket_path, &problem)
                                         : keeper_connect_run(arguments->words[0], &problem);
    if (control < 0) {
        say("%s", problem.text);
        return EXIT_NOT_APPLIED;
    }
    /* A gateway that refuses this user hangs up first, and its reason can still be read. */
    UNUSED bool sent = message_send(control, (struct message){json_pack("{ss}", "type", "reload")});
    AUTO_BUF struct buf storage = {0};
    struct message answer;
    if (!message_receive(control, RELOAD_WAIT_MS, &storage, &answer)) {
        say("the gateway did not answer; its audit file says whether it reloaded");
        return EXIT_NOT_APPLIED;
    }
    int status = EXIT_NOT_APPLIED;
    if (message_dispatch(answers, 0, &status, &answer, &problem) != DISPATCH_HANDLED)
        say("cannot read the gateway's answer: %s", problem.text);
    message_release(&answer);
    return status;
}

const struct command command_reload = {
    .name = "reload",
    .summary = "Apply an edited policy to a run or a gateway",
    .usage = "ID | --gateway SOCKET",
    .details =
        "Has a run's gateway, or `yett serve`, read its policy file and its secrets again, and\n"
        "waits for the outcome. Streams that the new policy forbids are closed, and the others go\n"
        "on. A run keeps its flags, its CA and its `sandbox:` settings.\n"
        "\n"
        "Exits 0 once the new policy is in force, 2 if it was refused and the old one stays, and "
        "1\n"
        "if the gateway could not be reached.\n"
        "\n"
        "Examples:\n"
        "  yett run --id agent --policy p.yaml -- python3 agent.py\n"
        "  yett reload agent\n"
        "  yett reload --gateway /run/yett/yett.sock\n",
    .flags =
        (const struct flag[]){{"gateway", "SOCKET", "The control socket of `yett serve`"}, {0}},
    .run = run,
};
