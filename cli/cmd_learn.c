#include "base/file.h"
#include "cli/learn/draft.h"
#include "cli/record.h"

#include <unistd.h>

static void see(void *draft, const struct audit_event *event)
{
    draft_add(draft, event);
}

static int run(const struct arguments *arguments)
{
    AUTO_FREE char *path = record_path(arguments);
    if (!path)
        return EXIT_BAD_INPUT;

    CLEANUP(known_presets_free) struct known_presets presets;
    known_presets_load(&presets);
    struct draft *draft = draft_new(&presets);
    AUTO_BUF struct buf yaml = {0};
    struct problem problem;
    bool done =
        record_read(arguments, path, &(struct audit_reading){see, .owner = draft}, &problem);
    if (done)
        draft_write(draft, &yaml);
    draft_free(draft);
    if (!done) {
        say("%s", problem.text);
        return EXIT_BAD_INPUT;
    }
    if (fd_write_all(STDOUT_FILENO, buf_slice(&yaml)))
        return 0;
    say("cannot write to standard output");
    return EXIT_OWN_FAILURE;
}

const struct command command_learn = {
    .name = "learn",
    .summary = "Draft a policy from an audit record",
    .usage = "[FILE]",
    .details = "Prints the tightest sensible policy for what the record shows was allowed. It\n"
               "uses presets, folds similar paths, and lists what was refused as comments. With\n"
               "no FILE it reads the record of the latest run.\n"
               "\n"
               "Examples:\n"
               "  yett run --learn -- make && yett learn > policy.yaml\n"
               "  yett learn --sandbox build-7 audit.jsonl\n",
    .flags =
        (const struct flag[]){
            {"sandbox", "ID", "Only this sandbox's events"},
            RUN_FLAG,
            {0},
        },
    .run = run,
};
