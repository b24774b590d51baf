#include "cli/command.h"
#include "policy/policy.h"
#include "sandbox/doctor/doctor.h"

static void print_finding(void *owner, const char *feature, enum support support,
                          const char *detail)
{
    static const char *const words[] = {
        [SUPPORT_MISSING] = "MISSING", [SUPPORT_LIMITED] = "limited", [SUPPORT_FULL] = "ok"};
    enum support *worst = owner;
    *worst = LESSER(*worst, support);
    printf("%-8s %-11s %s\n", words[support], feature, detail);
    fflush(stdout);
}

static int run(const struct arguments *arguments)
{
    if (arguments->word_count)
        return usage_error(arguments->command, "it takes no arguments");
    const char *path = argument(arguments, "policy");
    struct problem problem;
    AUTO_POLICY const struct policy *policy = path ? policy_load(path, &problem) : NULL;
    if (path && !policy) {
        say("%s", problem.text);
        return EXIT_FAILURE;
    }
    enum support worst = SUPPORT_FULL;
    doctor_check_host(policy ? policy->sandbox->microvm : (struct microvm_spec){0}, print_finding,
                      &worst);
    puts(worst == SUPPORT_MISSING
             ? "\n`yett run` will not work here until what is MISSING is mended."
             : "\n`yett run` works here, for this user.");
    return worst == SUPPORT_MISSING ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Say what this host supports, and how to mend what it lacks",
    .usage = "[--policy FILE]",
    .details =
        "Tries each part of a sandbox as the calling user. What is `limited` rules out only\n"
        "the options that its line names. Exits 0 if `yett run` works, and 1 if not.\n\n"
        "Examples:\n"
        "  yett doctor\n"
        "  sudo yett doctor\n",
    .flags =
        (const struct flag[]){
            {"policy", "FILE", "Check the microVM's kernel that its gateway.microvm names"},
            {NULL},
        },
    .run = run,
};
