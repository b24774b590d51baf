#include "cli/command.h"

#include "cli/policy_output.h"
#include "policy/review.h"

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static bool check_file(const char *path)
{
    struct problem problem;
    AUTO_POLICY const struct policy *policy = policy_load(path, &problem);
    if (!policy) {
        print_policy_lines(slice_of(problem.text));
        return false;
    }
    AUTO_BUF struct buf warnings = {0};
    buf_add(&warnings, policy->warnings);
    policy_review(policy, &warnings);
    print_policy_lines(buf_slice(&warnings));

    size_t rules = policy->top->allow_count + policy->top->deny_count, warning_count = 0;
    for (size_t i = 0; i < policy->named_count; i++)
        rules += policy->named[i]->allow_count + policy->named[i]->deny_count;
    for (struct slice rest = buf_slice(&warnings); rest.len; slice_take_item(&rest, '\n'))
        warning_count++;
    printf("%s: ok, %zu rule%s", path, rules, plural(rules));
    if (warning_count)
        printf(", %zu warning%s", warning_count, plural(warning_count));
    putchar('\n');
    return true;
}

static int run(const struct arguments *arguments)
{
    const char *named = argument(arguments, "policy");
    if (!named && !arguments->word_count)
        return usage_error(arguments->command, "name the policy file to check");
    bool valid = !named || check_file(named);
    for (size_t i = 0; i < arguments->word_count; i++)
        valid &= check_file(arguments->words[i]);
    return valid ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}

const struct command command_check = {
    .name = "check",
    .summary = "Validate a policy, and warn of shadowed and dangerous rules",
    .usage = "FILE...",
    .details =
        "Exits 0 if the policy is valid, with or without warnings. Otherwise it exits 2 and\n"
        "prints FILE:LINE:COLUMN: what is wrong, and the fix. It fetches no secret and opens\n"
        "none of the files that the policy names.\n"
        "\n"
        "Examples:\n"
        "  yett check policy.yaml\n",
    .flags = (const struct flag[]){{"policy", "FILE", "The same as naming FILE"}, {0}},
    .run = run,
};
