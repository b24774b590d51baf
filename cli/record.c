#include "cli/record.h"

#include "audit/write/runs.h"

#include <unistd.h>

char *record_path(const struct arguments *arguments)
{
    const char *run = argument(arguments, "run");
    if (arguments->word_count + (run != NULL) > 1) {
        usage_error(arguments->command, "name one audit file, or one run with --run");
        return NULL;
    }
    struct problem problem;
    if (arguments->word_count) {
        /* The other commands take a sandbox's id in this place. */
        const char *word = arguments->words[0];
        bool may_be_id = !strchr(word, '/') && strcmp(word, "-") != 0 && access(word, F_OK) != 0;
        char *of_run = may_be_id ? audit_run_find(word, &problem) : NULL;
        return of_run ? of_run : must_have(strdup(word));
    }
    char *path = audit_run_find(run, &problem);
    if (!path)
        say("%s", problem.text);
    return path;
}

struct selection {
    const char *sandbox; /* NULL for all. */
    bool found;
    const struct audit_reading *reading;
};

static void see_if_selected(void *owner, const struct audit_event *event)
{
    struct selection *selection = owner;
    if (selection->sandbox && !slice_equal(event->sandbox, slice_of(selection->sandbox)))
        return;
    selection->found = true;
    selection->reading->see(selection->reading->owner, event);
}

bool record_read(const struct arguments *arguments, const char *path,
                 const struct audit_reading *reading, struct problem *problem)
{
    struct selection selection = {argument(arguments, "sandbox"), .reading = reading};
    if (!audit_read(path, &(struct audit_reading){see_if_selected, .owner = &selection}, problem))
        return false;
    return selection.found || !selection.sandbox ||
           problem_set(problem, "%s has no event of the sandbox \"%s\"; `yett log` shows the ids",
                       path, selection.sandbox);
}
