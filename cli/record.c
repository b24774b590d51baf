#include "cli/record.h"

#include "audit/runs.h"

char *record_path(const struct arguments *arguments)
{
    const char *run = argument(arguments, "run");
    if (arguments->word_count + (run != NULL) > 1) {
        usage_error(arguments->command, "name one audit file, or one run with --run");
        return NULL;
    }
    if (arguments->word_count)
        return must_have(strdup(arguments->words[0]));
    struct problem problem;
    char *path = audit_run_find(run, &problem);
    if (!path)
        say("%s", problem.text);
    return path;
}
