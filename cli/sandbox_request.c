#include "cli/sandbox_request.h"

#include "policy/quantity.h"

int request_status(enum sandbox_answer answer, const struct problem *problem)
{
    if (answer == SANDBOX_DONE)
        return EXIT_SUCCESS;
    say("%s", problem->text);
    return answer == SANDBOX_REFUSED ? EXIT_BAD_INPUT : EXIT_NO_SANDBOX;
}

int request_of_sandbox(const char *id, json_t *request)
{
    struct problem problem;
    enum sandbox_answer answer = sandbox_request(id, request, NULL, &problem);
    if (answer == SANDBOX_DONE && *problem.text)
        say("%s", problem.text);
    return request_status(answer, &problem);
}

int request_for_each(const struct arguments *arguments,
                     int (*act)(const struct arguments *, const char *id))
{
    if (!arguments->word_count)
        return usage_error(arguments->command, "name a sandbox by its id; `yett ps` lists them");
    int worst = EXIT_SUCCESS;
    for (char **id = arguments->words; *id; id++) {
        int status = act(arguments, *id);
        worst = GREATER(worst, status);
    }
    return worst;
}

bool request_duration(const struct arguments *arguments, const char *flag, int64_t *ms)
{
    const char *text = argument(arguments, flag);
    if (!text || duration_parse(slice_of(text), ms))
        return true;
    usage_error(arguments->command, "--%s takes a duration such as 30s or 10m, not \"%s\"", flag,
                text);
    return false;
}

int request_rule_change(const struct arguments *arguments)
{
    if (arguments->word_count != 2)
        return usage_error(arguments->command, "name a sandbox and one rule, in quotes if it has "
                                               "a space");
    int64_t for_ms = 0;
    if (!request_duration(arguments, "for", &for_ms))
        return EXIT_BAD_INPUT;
    if (!for_ms && argument(arguments, "for"))
        return usage_error(arguments->command, "--for must be above 0; leave it out for the whole "
                                               "run");
    return request_of_sandbox(arguments->words[0],
                              json_pack("{ss ss ss sI}", "type", "rules", "op",
                                        arguments->command->name, "rule", arguments->words[1],
                                        "for_ms", (json_int_t)for_ms));
}
